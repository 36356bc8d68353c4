//! The directory `/run/vroom`, which holds the journal, the block device servers' records and the
//! lock files. A reboot clears the directory, and also ends all bindings.
//!
//! `/run` is a tmpfs, so its files can be swapped out, even to a block device that we serve.
//! Reading such a file would then wait for that device, so a dead server could never be replaced.
//! The target of a short symbolic link, however, stays in the kernel's memory. So from the first
//! `serve` on, each file has an *unswappable copy*: a directory of short symbolic links, whose
//! targets are the pieces of the file's content.

use std::{
    ffi::OsStr,
    fs::{self, File, Metadata, Permissions},
    io::{self, Read, Write},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use vroom_dma::{Context, Host};
use vroom_error::Result;

use crate::replacement::Replacement;

pub(crate) const DIRECTORY: &str = "/run/vroom";
const COPIES: &str = "/run/vroom/unswappable";
/// The longest symbolic link target that tmpfs keeps out of the page cache: `SHORT_SYMLINK_LEN`,
/// minus one for the NUL.
const PIECE_BYTES: usize = 127;
/// The most that we read of a file, far above any journal's size. Some files belong to users, who
/// could make them arbitrarily large.
const MAX_FILE_BYTES: u64 = 1 << 20;

fn path_of(host: &Host, name: &str) -> PathBuf {
    host.path(DIRECTORY).join(name)
}

/// Makes a directory that every user can read, whatever the umask.
fn create_directory(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

/// An empty file that only root can open, so that no other user can hold its lock.
pub(super) fn open_lock_file(host: &Host, name: &str) -> Result<File> {
    let open = || {
        create_directory(&host.path(DIRECTORY))?;
        File::options().append(true).create(true).mode(0o600).open(path_of(host, name))
    };
    Ok(open().context(format!("open {DIRECTORY}/{name}"))?)
}

/// Reads the file `name` in `/run/vroom`. If the file has an up-to-date copy that is kept out of
/// swap, reads that copy instead.
pub(crate) fn read(host: &Host, name: &str) -> io::Result<Vec<u8>> {
    let file = File::open(path_of(host, name))?;
    if let Some(content) = read_copy(host, name, &file.metadata()?) {
        return Ok(content);
    }
    let mut content = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut content)?;
    Ok(content)
}

/// Atomically replaces a file's content, and makes the file readable by every user.
pub(crate) fn replace(host: &Host, name: &str, content: &[u8]) -> io::Result<()> {
    let mut draft = Replacement::new(&path_of(host, name))?;
    draft.set_mode(0o644)?;
    draft.write_all(content)?;
    draft.commit()?;
    // Failing to update the unswappable copy is harmless: the file itself is complete, and the next
    // server tries to copy it again.
    let _ = update_copy(host, name);
    Ok(())
}

/// Removes the file `name` in `/run/vroom`, and its copy that is kept out of swap. A missing file
/// is not an error.
pub(crate) fn remove(host: &Host, name: &str) -> io::Result<()> {
    let _ = fs::remove_dir_all(host.path(COPIES).join(name));
    match fs::remove_file(path_of(host, name)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Gives each file in `/run/vroom` a copy that cannot be swapped out. From then on, replacing a
/// file also updates its copy.
pub fn keep_out_of_swap(host: &Host) -> Result<()> {
    let copy_all = || {
        create_directory(&host.path(COPIES))?;
        host.list(DIRECTORY).iter().try_for_each(|name| match update_copy(host, name) {
            // Another process has replaced or removed the file meanwhile.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            updated => updated,
        })
    };
    Ok(copy_all().context(format!("copy the files of {DIRECTORY} to {COPIES}"))?)
}

/// The path of a file's unswappable copy. It includes the file's inode and modification time, so
/// that an outdated copy is never found.
fn copy_of(host: &Host, name: &str, file: &Metadata) -> PathBuf {
    let version = format!("{}-{}.{}", file.ino(), file.mtime(), file.mtime_nsec());
    host.path(COPIES).join(name).join(version)
}

/// Reads the unswappable copy of the file `name`. Returns `None` if the copy is incomplete, as when
/// another process is making or removing it.
fn read_copy(host: &Host, name: &str, file: &Metadata) -> Option<Vec<u8>> {
    let copy = copy_of(host, name, file);
    let pieces = (0..).map_while(|index: u32| fs::read_link(copy.join(index.to_string())).ok());
    let content: Vec<u8> = pieces.flat_map(|piece| piece.into_os_string().into_vec()).collect();
    (content.len() as u64 == file.len()).then_some(content)
}

/// Brings a file's unswappable copy up to date. Does nothing before the first [`keep_out_of_swap`].
pub(crate) fn update_copy(host: &Host, name: &str) -> io::Result<()> {
    let file = path_of(host, name).symlink_metadata()?;
    if !host.exists(COPIES) || !file.is_file() || read_copy(host, name, &file).is_some() {
        return Ok(());
    }
    let content = read(host, name)?;
    // A link's target cannot contain a NUL. Our JSON files never contain one, so a file with a NUL
    // is not valid and needs no copy.
    if content.contains(&0) {
        return Ok(());
    }
    let versions = host.path(COPIES).join(name);
    let _ = fs::remove_dir_all(&versions);
    create_directory(&versions)?;
    let copy = copy_of(host, name, &file);
    create_directory(&copy)?;
    for (index, piece) in content.chunks(PIECE_BYTES).enumerate() {
        match symlink(OsStr::from_bytes(piece), copy.join(index.to_string())) {
            // Another server is making the same copy.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            linked => linked?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::made_up::machine;

    /// Overwrites part of a file without changing its size or modification time. The file's
    /// unswappable copy then still counts as up to date, but has the old content.
    fn scribble_unseen(host: &Host, name: &str) {
        let file = File::options().write(true).open(path_of(host, name)).unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        (&file).write_all(b"?").unwrap();
        file.set_modified(modified).unwrap();
    }

    #[test]
    fn a_file_is_read_from_its_copy() {
        let content = "{\"a\": \"//./\"}".repeat(30);
        let (_root, host) = machine(&[("run/vroom/earlier", &content)]);
        keep_out_of_swap(&host).unwrap();
        replace(&host, "later", content.as_bytes()).unwrap();
        for name in ["earlier", "later"] {
            scribble_unseen(&host, name);
            assert_eq!(read(&host, name).unwrap(), content.as_bytes(), "{name}");
        }
    }

    #[test]
    fn a_copy_does_not_hide_a_change_by_another_program() {
        let (_root, host) = machine(&[("run/vroom/file", "old")]);
        keep_out_of_swap(&host).unwrap();
        fs::write(path_of(&host, "file"), "newer").unwrap();
        assert_eq!(read(&host, "file").unwrap(), b"newer");
    }
}
