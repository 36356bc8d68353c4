//! The files that data comes from and goes to.

use std::{
    fs::File,
    io::{self, IsTerminal},
    os::{fd::AsFd, unix::fs::FileTypeExt},
    path::Path,
};

use vroom::{Error, Result};

fn is_standard(path: Option<&Path>) -> bool {
    path.is_none_or(|path| path == Path::new("-"))
}

fn cannot(action: &str, path: Option<&Path>, error: io::Error) -> Error {
    Error::invalid(
        format!("cannot {action} {:?}: {error}", path.unwrap_or("-".as_ref())),
        "check the file's name",
    )
}

/// A file, or else standard input.
pub fn input(path: Option<&Path>) -> Result<File> {
    let opened = match path.filter(|_| !is_standard(path)) {
        Some(path) => File::open(path),
        None if io::stdin().is_terminal() => {
            return Err(Error::invalid(
                "there is no data to write",
                "name an input file, or pipe the data in",
            ));
        }
        None => io::stdin().as_fd().try_clone_to_owned().map(File::from),
    };
    let is_directory = |file: File| match file.metadata()?.is_dir() {
        true => Err(io::ErrorKind::IsADirectory.into()),
        false => Ok(file),
    };
    opened.and_then(is_directory).map_err(|error| cannot("read", path, error))
}

/// An emptied file, or none for standard output. It is never a disk, nor an image that is open.
pub fn output(path: Option<&Path>) -> Result<Option<File>> {
    let Some(name) = path.filter(|_| !is_standard(path)) else { return Ok(None) };
    if name.metadata().is_ok_and(|existing| existing.file_type().is_block_device()) {
        let cause =
            format!("{name:?} is a disk, and this command takes no consent to overwrite one");
        return Err(Error::not_ready(cause, "name a file, or use `vroomctl copy`"));
    }
    let failed = |error| cannot("write", path, error);
    let file =
        File::options().write(true).create(true).truncate(false).open(name).map_err(failed)?;
    if file.metadata().map_err(failed)?.is_file() {
        if matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            return Err(Error::not_ready(
                format!("{name:?} is in use, perhaps as this drive's image"),
                "name another file",
            ));
        }
        file.set_len(0).map_err(failed)?;
    }
    Ok(Some(file))
}
