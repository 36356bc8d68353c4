//! Finds the files under some directories, and reads them on every CPU.

use std::{
    collections::{HashSet, VecDeque},
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
};

use serde::Serialize;
use vroom::{Error, Result};

use super::outline;
use crate::{
    import::{FIO_MARK, parse_any},
    results::{
        file::{Unreadable, read_text},
        run::Results,
    },
};

const MAX_THREADS: usize = 8;
/// What fio prints before its JSON, such as its report in words, fits in this.
const HEAD_BYTES: u64 = 256 << 10;

/// A file, a run or a case that does not count.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct LeftOut {
    pub path: String,
    pub reason: String,
}

impl LeftOut {
    pub fn new(path: &Path, reason: impl ToString) -> Self {
        Self { path: path.display().to_string(), reason: reason.to_string() }
    }
}

/// The files under `roots`, each once. Links come last, so that a run goes by its own name and not
/// by `latest`.
pub fn files(roots: &[PathBuf], left_out: &mut Vec<LeftOut>) -> Result<Vec<PathBuf>> {
    for root in roots {
        root.metadata().map_err(|error| {
            Error::invalid(format!("cannot read {root:?}: {error}"), "name a directory of results")
        })?;
    }
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    let (mut pending, mut links) = (VecDeque::from(roots.to_vec()), VecDeque::new());
    while let Some(path) = pending.pop_front().or_else(|| links.pop_front()) {
        let mut visit = || {
            let kind = path.metadata()?;
            if !seen.insert((kind.dev(), kind.ino())) {
                return Ok(());
            }
            if kind.is_file() {
                files.push(path.clone());
            } else if !kind.is_dir() {
                return Err(io::Error::other("it is not a file"));
            } else if path.ends_with(".git") {
                return Err(io::Error::other("it is git's own"));
            } else {
                let mut entries = fs::read_dir(&path)?.collect::<io::Result<Vec<_>>>()?;
                entries.sort_by_cached_key(fs::DirEntry::file_name);
                for entry in entries {
                    let is_link = entry.file_type()?.is_symlink();
                    if is_link { &mut links } else { &mut pending }.push_back(entry.path());
                }
            }
            Ok(())
        };
        if let Err(error) = visit() {
            left_out.push(LeftOut::new(&path, error));
        }
    }
    Ok(files)
}

/// Hands `take` what `digest` makes of each file, with the file's index, in any order.
pub fn read_all<T: Send>(
    files: &[PathBuf],
    digest: fn(&Results) -> Result<T, Unreadable>,
    mut take: impl FnMut(usize, Result<T, Unreadable>),
) {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let (next, (sender, receiver)) = (&AtomicUsize::new(0), mpsc::sync_channel(64));
    thread::scope(|scope| {
        for sender in vec![sender; threads] {
            scope.spawn(move || {
                loop {
                    let index = next.fetch_add(1, Ordering::Relaxed);
                    let Some(file) = files.get(index) else { return };
                    let outcome = read(file).and_then(|results| digest(&results));
                    sender.send((index, outcome)).expect("the receiver waits for all");
                }
            });
        }
        receiver.into_iter().for_each(|(index, outcome)| take(index, outcome));
    });
}

fn read(file: &Path) -> Result<Results, Unreadable> {
    // A tree may hold images and logs of any size.
    if file.extension().is_none_or(|extension| extension != "json") {
        let mut head = Vec::new();
        File::open(file)?.take(HEAD_BYTES).read_to_end(&mut head)?;
        let head = String::from_utf8_lossy(&head);
        if !head.trim_start_matches(['\u{feff}', ' ', '\n']).starts_with('{')
            && !head.contains(FIO_MARK)
        {
            return Err(Unreadable::Foreign);
        }
    }
    let text = read_text(file)?;
    outline::parse(&text).map_or_else(|| parse_any(&text, file), Ok)
}
