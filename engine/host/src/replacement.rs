//! The one way to replace a regular file.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use rustix::fs::{Access, access};
use tempfile::NamedTempFile;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// New content for a regular file, which takes the file's place only once it is whole.
///
/// Symbolic links are followed, and an existing file keeps its owner and mode. Dropping this
/// without [`commit`](Self::commit) leaves the file as it was.
pub struct Replacement {
    draft: NamedTempFile,
    destination: PathBuf,
}

impl Replacement {
    /// Starts an empty draft beside the file, which need not exist yet.
    pub fn new(path: &Path) -> io::Result<Self> {
        let destination = follow_links(path)?;
        let old = destination.metadata().ok();
        if let Some(old) = &old {
            if !old.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            // Renaming would replace even a file that is write-protected.
            access(&destination, Access::WRITE_OK)?;
        }
        let mode = if old.is_some() { 0o600 } else { 0o666 };
        let draft = tempfile::Builder::new()
            .prefix("vroom-partial-")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(destination.parent().ok_or(io::ErrorKind::IsADirectory)?)?;
        if let Some(old) = old {
            fchown(&draft, Some(old.uid()), Some(old.gid()))?;
            draft.as_file().set_permissions(old.permissions())?;
        }
        Ok(Self { draft, destination })
    }

    /// Gives the file these permission bits, whatever it had.
    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.draft.as_file().set_permissions(Permissions::from_mode(mode))
    }

    /// Puts what was written in the file's place.
    pub fn commit(self) -> io::Result<()> {
        // Otherwise a power cut could leave the new name with none of the content.
        self.draft.as_file().sync_all()?;
        self.draft.persist(self.destination)?;
        Ok(())
    }

    /// Replaces a file with `content`.
    pub fn write_whole(path: &Path, content: &[u8]) -> io::Result<()> {
        let mut replacement = Self::new(path)?;
        replacement.write_all(content)?;
        replacement.commit()
    }
}

impl Write for Replacement {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.draft.as_file().write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(rustix::io::Errno::LOOP.into())
}
