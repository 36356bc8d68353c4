//! Paths and files in an output directory, handled so that no file is ever lost.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result};
use vroom::{Error, Replacement};
use vroom_results::Results;

pub fn replace(directory: &Path, name: &str, content: &str) -> Result<()> {
    let file = directory.join(name);
    fs::create_dir_all(directory)
        .and_then(|()| Replacement::write_whole(&file, content.as_bytes()))
        .with_context(|| format!("cannot write {file:?}"))
}

pub fn copy_with_mode(from: &Path, to: &Path) -> io::Result<()> {
    let (mut original, mut copy) = (File::open(from)?, Replacement::new(to)?);
    copy.set_mode(original.metadata()?.mode())?;
    io::copy(&mut original, &mut copy)?;
    copy.commit()
}

pub fn refusal(cause: String) -> anyhow::Error {
    Error::not_ready(cause, "name another directory with --out").into()
}

/// Returns the path of the input that is the same file as `output`, if there is one.
pub fn input_at(output: &Path, inputs: &[&Path]) -> Option<PathBuf> {
    let identity = |file: &Path| file.metadata().ok().map(|file| (file.dev(), file.ino()));
    let output = identity(output)?;
    let is_output = |file: &PathBuf| identity(file) == Some(output);
    inputs.iter().map(|input| Results::path(input)).find(is_output)
}

pub fn ensure_replaceable(
    file: &Path,
    inputs: &[&Path],
    is_ours: impl Fn(&Path) -> bool,
) -> Result<()> {
    if let Some(input) = input_at(file, inputs) {
        return Err(refusal(format!("writing {file:?} would overwrite {input:?}")));
    }
    if file.exists() && !(file.is_file() && is_ours(file)) {
        return Err(refusal(format!(
            "{file:?} was edited or not made by vroomctl, and would be replaced"
        )));
    }
    Ok(())
}

/// Returns the canonical path that `directory` will have once its missing components are created.
/// The kernel cannot resolve a path such as `new/../old` while `new` does not exist.
pub fn resolved(directory: &Path) -> Result<PathBuf> {
    let mut real = PathBuf::new();
    for part in std::path::absolute(directory)?.components() {
        if part == Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
            real = real.canonicalize().unwrap_or(real);
        }
    }
    Ok(real)
}

/// Turns any text into a safe part of a directory's name.
pub fn plain(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.chars().take(40).map(|c| if is_plain(c) { c } else { '-' }).collect()
}

/// Makes a directory `NAME-TIME` in `parent`. If that name is taken, a number is appended to it.
pub fn create_for_run(parent: &Path, name: &str, time: &str) -> Result<PathBuf> {
    let stem = format!("{}-{}", plain(name), plain(&time.replace([':', '-'], "")));
    let create = || {
        fs::create_dir_all(parent)?;
        let mut path = parent.join(&stem);
        for number in 2.. {
            match fs::create_dir(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    path = parent.join(format!("{stem}-{number}"));
                }
                created => return created.map(|()| path),
            }
        }
        unreachable!("some name is free")
    };
    create().with_context(|| format!("cannot make a directory in {parent:?}"))
}

/// The folder in which an output directory's earlier results and reports are kept.
pub const EARLIER: &str = "earlier";
