use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use rustix::fs::{Access, access};

use crate::{Context, Result};

/// Access to the machine's `/sys`, `/proc`, `/dev` and `/run`. All paths are under a root
/// directory, which tests can point at a fake tree.
#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
}

impl Host {
    /// The machine that we run on.
    pub fn live() -> Self {
        Self::at("/")
    }

    /// A machine whose files are under `root`.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// Returns the absolute `path` with this host's root directory put in front of it.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Whether `path` exists.
    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).exists()
    }

    /// Whether this user may open `path` for reading and writing.
    pub fn may_open(&self, path: impl AsRef<Path>) -> bool {
        access(self.path(path), Access::READ_OK | Access::WRITE_OK).is_ok()
    }

    /// The kernel's release, as `uname -r` shows it. It is empty if it cannot be read.
    pub fn kernel_release(&self) -> String {
        self.read("/proc/sys/kernel/osrelease").unwrap_or_default()
    }

    /// The version numbers at the start of the kernel's release string, such as `[6, 12, 9]`.
    pub fn kernel_version(&self) -> Vec<u32> {
        self.kernel_release().split(['.', '-']).map_while(|part| part.parse().ok()).collect()
    }

    /// The trimmed text of the file at `path`, or `None` if the file cannot be read.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        let bytes = fs::read(self.path(path)).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    /// Reads the file at `path` as a decimal number.
    pub fn read_number(&self, path: impl AsRef<Path>) -> Option<u64> {
        self.read(path)?.parse().ok()
    }

    /// How many bytes of memory programs can still get without swapping.
    pub fn available_memory(&self) -> Option<u64> {
        let meminfo = self.read("/proc/meminfo")?;
        let kib = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
        Some(kib.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
    }

    /// Writes `value` and a newline to the file at `path`, such as a sysfs attribute. The file must
    /// exist.
    pub fn write(&self, path: impl AsRef<Path>, value: &str) -> Result<()> {
        let path = path.as_ref();
        let file = fs::File::options().write(true).truncate(true).open(self.path(path));
        file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()))
            .context(format!("write {value:?} to {}", path.display()))
    }

    /// The last part of a symbolic link's target.
    pub fn link_name(&self, path: impl AsRef<Path>) -> Option<String> {
        Some(fs::read_link(self.path(path)).ok()?.file_name()?.to_string_lossy().into_owned())
    }

    /// The sorted names in a directory. The list is empty if the directory is missing.
    pub fn list(&self, path: impl AsRef<Path>) -> Vec<String> {
        let entries = fs::read_dir(self.path(path)).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        names
    }
}
