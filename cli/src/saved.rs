//! Loads saved results. They can come through a pipe whose writer stalls, or be a large tree, so a
//! signal can abandon the wait.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use vroom::Result;
use vroom_experiment::{
    Results,
    history::{Record, is_history},
    load_any,
};
use vroom_report::is_report;

use crate::{interrupt, output};

/// The results of `run`, `bench` or fio.
pub fn results(path: &Path) -> Result<Results> {
    let path = path.to_owned();
    interrupt::wait_for(move || load_any(&path))?
}

/// Names all that it leaves out.
pub fn history(roots: &[PathBuf]) -> Result<Record> {
    let roots = roots.to_vec();
    let record = interrupt::wait_for(move || Record::read(&roots, is_report))??;
    let lines = record
        .left_out
        .iter()
        .map(|it| vroom::units::printable(&format!("Left out {}: {}", it.path, it.reason)));
    if !record.left_out.is_empty() {
        output::diagnostic(&lines.collect::<Vec<_>>().join("\n"));
    }
    Ok(record)
}

/// What a baseline is loaded for.
pub struct Subject<'a> {
    /// None for fio and `bench`, whose runs need not have the same cases.
    pub profile: Option<&'a str>,
    pub cases: HashSet<String>,
    /// If it has been measured already.
    pub results: Option<&'a Results>,
}

/// One run, or the accepted levels of a history.
pub fn baseline(path: &Path, subject: &Subject) -> Result<Results> {
    if !is_history(path) {
        return results(path);
    }
    history(&[path.into()])?.baseline(path, subject.profile, &subject.cases, subject.results)
}
