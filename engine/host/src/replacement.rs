//! Replaces a regular file's content by first writing the new content to a temporary file, called
//! the draft.

use std::{
    collections::BTreeMap,
    fs::{self, File, Metadata, Permissions},
    io::{self, Seek, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{FallocateFlags, Mode, fallocate, fgetxattr, flistxattr},
    io::Errno,
};
use tempfile::NamedTempFile;

/// The kernel's MAXSYMLINKS.
const MAX_LINKS: usize = 40;
/// The kernel's XATTR_SIZE_MAX and XATTR_LIST_MAX.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// New content for a regular file. The content is written to a temporary file, called the draft,
/// and replaces the old content only once it is complete.
///
/// Symbolic links are followed. The draft is renamed over the file, unless the file would then lose
/// its owner, mode, ACL, hard links or bind mount. In that case the draft's content is copied into
/// the file. Dropping a `Replacement` without [`commit`](Self::commit) leaves the file as it was.
pub struct Replacement {
    draft: NamedTempFile,
    destination: PathBuf,
    /// The existing file, open for writing.
    old: Option<File>,
    can_rename: bool,
}

impl Replacement {
    /// Creates an empty temporary file for the new content of `path`. The file at `path` need not
    /// exist yet.
    pub fn new(path: &Path) -> io::Result<Self> {
        let destination = Self::destination_of(path)?;
        // Open the given path, so that the kernel checks our permission to write. A rename alone
        // would bypass that check.
        let old = match File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            opened => Some(opened?),
        };
        let directory = destination.parent().ok_or(io::ErrorKind::IsADirectory)?;
        let Some(old) = old else {
            let draft = draft_in(directory, 0o666)?;
            return Ok(Self { draft, destination, old: None, can_rename: true });
        };

        let metadata = old.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let (draft, can_rename) = match draft_in(directory, 0o600) {
            Ok(draft) => {
                let can_rename = is_only_name(&destination, &metadata)
                    && imitate(draft.as_file(), &old).unwrap_or(false);
                (draft, can_rename)
            }
            Err(error) if is_read_only(&error) => (draft_in(&std::env::temp_dir(), 0o600)?, false),
            Err(error) => return Err(error),
        };
        Ok(Self { draft, destination, old: Some(old), can_rename })
    }

    /// The path of the file that a write to `path` would reach. Symbolic links are followed, even a
    /// link to a file that does not exist yet.
    ///
    /// Fails for a file or link that another user has put in a directory like /tmp, whether or not
    /// `fs.protected_symlinks` and `fs.protected_regular` are on. Also fails for a path in /dev
    /// that does not exist or is a regular file, because the user must have meant a device whose
    /// name is mistyped or has vanished.
    pub fn destination_of(path: &Path) -> io::Result<PathBuf> {
        let mut path = std::path::absolute(path)?;
        for _ in 0..MAX_LINKS {
            let entry = match path.symlink_metadata() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                found => Some(found?),
            };
            let Some(directory) = path.parent() else { return Ok(path) };
            if let Some(entry) = &entry
                && is_planted(entry, &directory.metadata()?)
            {
                let cause = format!("{path:?} belongs to another user, in a sticky directory");
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
            }
            match entry {
                Some(entry) if entry.is_symlink() => path = directory.join(fs::read_link(&path)?),
                Some(entry) if !entry.is_file() => return Ok(path),
                _ if is_in_dev(directory) => {
                    return Err(io::Error::other("there is no such device"));
                }
                _ => return Ok(path),
            }
        }
        Err(Errno::LOOP.into())
    }

    /// Sets the permission bits of the temporary file. The destination gets these bits if it is
    /// new, or if the temporary file is renamed over it.
    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.draft.as_file().set_permissions(Permissions::from_mode(mode))
    }

    /// Replaces the destination file's content with the data that was written to this
    /// `Replacement`.
    pub fn commit(self) -> io::Result<()> {
        let Self { draft, destination, old, can_rename } = self;
        // Sync before renaming, or a power cut could leave the file empty.
        draft.as_file().sync_all()?;
        match old {
            Some(old) if !can_rename => copy_into(old, draft),
            old => match (draft.persist(destination), old) {
                // A bind-mounted file cannot be renamed over.
                (Err(failed), Some(old)) if failed.error.kind() == io::ErrorKind::ResourceBusy => {
                    copy_into(old, failed.file)
                }
                (renamed, _) => Ok(renamed.map(drop)?),
            },
        }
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

fn draft_in(directory: &Path, mode: u32) -> io::Result<NamedTempFile> {
    let permissions = Permissions::from_mode(mode);
    tempfile::Builder::new()
        .prefix("vroom-partial-")
        .permissions(permissions)
        .tempfile_in(directory)
}

fn is_read_only(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem)
}

/// Whether `entry` is in a shared sticky directory, and belongs neither to us nor to the
/// directory's owner.
fn is_planted(entry: &Metadata, directory: &Metadata) -> bool {
    let mode = Mode::from_raw_mode(directory.mode());
    mode.contains(Mode::SVTX)
        && mode.intersects(Mode::WGRP | Mode::WOTH)
        && ![directory.uid(), rustix::process::geteuid().as_raw()].contains(&entry.uid())
}

/// Whether `directory` is on /dev's own file system. Mounts below it, such as /dev/shm, do not
/// count.
fn is_in_dev(directory: &Path) -> bool {
    let file_system = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
    directory.canonicalize().is_ok_and(|real| real.starts_with("/dev"))
        && file_system(directory) == file_system("/dev".as_ref())
}

fn is_only_name(path: &Path, file: &Metadata) -> bool {
    let is_same = |named: Metadata| (named.dev(), named.ino()) == (file.dev(), file.ino());
    file.nlink() == 1 && path.symlink_metadata().is_ok_and(is_same)
}

/// Gives `draft` the owner and mode of `old`. Returns whether the two files also have the same
/// extended attributes, such as ACLs and security labels.
fn imitate(draft: &File, old: &File) -> io::Result<bool> {
    let metadata = old.metadata()?;
    fchown(draft, Some(metadata.uid()), Some(metadata.gid()))?;
    draft.set_permissions(metadata.permissions())?;
    let is_alike = extended_attributes(draft)? == extended_attributes(old)?;
    if !is_alike {
        // If the old file has an ACL, the group bits of its mode are the ACL's mask. On a file
        // without that ACL, the same bits could grant more access than the old file does, so make
        // `draft` private.
        draft.set_permissions(Permissions::from_mode(0o600))?;
    }
    Ok(is_alike)
}

fn extended_attributes(file: &File) -> io::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
    let mut names = vec![0; MAX_ATTRIBUTE_BYTES];
    let length = match flistxattr(file, &mut names[..]) {
        Err(Errno::NOTSUP) => 0,
        listed => listed?,
    };
    let with_value = |name: &[u8]| {
        let mut value = vec![0; MAX_ATTRIBUTE_BYTES];
        let length = fgetxattr(file, name, &mut value[..])?;
        Ok((name.to_vec(), value[..length].to_vec()))
    };
    names[..length]
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty())
        .map(with_value)
        .collect()
}

/// Copies the content of the temporary file `draft` into `file`. If the copy fails halfway, `draft`
/// is kept, and the error gives its path.
fn copy_into(mut file: File, mut draft: NamedTempFile) -> io::Result<()> {
    let bytes = draft.as_file().metadata()?.len();
    // Reserve the space first where the file system can, so that a full disk fails before the old
    // content is touched.
    if let Err(error @ (Errno::NOSPC | Errno::DQUOT)) =
        fallocate(&file, FallocateFlags::KEEP_SIZE, 0, bytes)
    {
        return Err(error.into());
    }
    draft.rewind()?;
    let copied = io::copy(draft.as_file_mut(), &mut file);
    copied.and_then(|_| file.set_len(bytes)).and_then(|()| file.sync_all()).map_err(|error| {
        draft.disable_cleanup(true);
        io::Error::new(error.kind(), format!("{error}; the new content is in {:?}", draft.path()))
    })
}
