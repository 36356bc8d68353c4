//! The runs in a tree of results, in their order, and each case's way through them.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use vroom::Result;

use super::{
    accepted::{self, Accepted},
    digest::{Digest, Facts, Key, Measurement, digest, measurement},
    tree::{self, LeftOut},
};
use crate::results::run::FILE_NAME;

pub struct Run {
    pub file: PathBuf,
    pub started: SystemTime,
    pub profile: String,
    pub facts: Arc<Facts>,
    pub(super) fingerprint: u64,
}

impl Run {
    /// Its folder, or its file if that is not a results.json.
    pub fn path(&self) -> &Path {
        let folder = self.file.parent().filter(|it| !it.as_os_str().is_empty());
        folder.filter(|_| self.file.ends_with(FILE_NAME)).unwrap_or(&self.file)
    }

    pub fn name(&self) -> String {
        self.path().display().to_string()
    }

    pub fn date(&self) -> String {
        humantime::format_rfc3339_seconds(self.started).to_string()
    }
}

/// One case, with the same settings and on the same drives, through the runs.
pub struct Track {
    pub key: Key,
    /// Each with the index of its run.
    pub points: Vec<(usize, Measurement)>,
    pub accepted: Option<Accepted>,
}

pub struct Record {
    pub runs: Vec<Run>,
    pub(super) tracks: Vec<Track>,
    pub left_out: Vec<LeftOut>,
}

/// Keeps one copy of what most runs have in common.
#[derive(Default)]
struct Shared {
    keys: HashMap<Key, usize>,
    facts: HashSet<Arc<Facts>>,
}

impl Shared {
    fn key(&mut self, key: Key) -> usize {
        let next = self.keys.len();
        *self.keys.entry(key).or_insert(next)
    }

    fn facts(&mut self, facts: Arc<Facts>) -> Arc<Facts> {
        self.facts.get(&facts).cloned().unwrap_or_else(|| {
            self.facts.insert(facts.clone());
            facts
        })
    }
}

/// A run before its place among the others is known.
struct Found {
    run: Run,
    /// Among the files.
    index: usize,
    /// Each with the number of its key.
    cases: Vec<(usize, Measurement)>,
    unmeasured: Vec<String>,
}

impl Record {
    /// `is_report` tells the files that were made from the results, and need no mention.
    pub fn read(roots: &[PathBuf], is_report: fn(&Path) -> bool) -> Result<Self> {
        let mut left_out = Vec::new();
        let (accepted, mut files): (Vec<_>, Vec<_>) = (tree::files(roots, &mut left_out)?)
            .into_iter()
            .partition(|file| file.ends_with(accepted::FILE_NAME));
        files.retain(|file| !is_report(file));

        let (mut shared, mut found) = (Shared::default(), Vec::new());
        tree::read_all(&files, digest, |index, outcome| match outcome {
            Ok(digest) => {
                let flaw = digest.flaw;
                let run = Found::new(files[index].clone(), index, digest, &mut shared);
                match flaw {
                    Some(flaw) => left_out.push(LeftOut::new(run.run.path(), flaw)),
                    None => found.push(run),
                }
            }
            Err(why) => left_out.push(LeftOut::new(&files[index], why)),
        });
        found.sort_by_key(|it| (it.run.started, it.index));

        let mut record = Self { runs: Vec::new(), tracks: Vec::new(), left_out };
        let mut keys: HashMap<_, _> = shared.keys.into_iter().map(|(key, id)| (id, key)).collect();
        let (mut originals, mut tracks) = (HashMap::<u64, usize>::new(), HashMap::new());
        for Found { run, cases, unmeasured, .. } in found {
            let index = *originals.entry(run.fingerprint).or_insert(record.runs.len());
            if let Some(original) = record.runs.get(index) {
                let why = format!("it is a duplicate of {}", original.name());
                record.left_out.push(LeftOut::new(run.path(), why));
                continue;
            }
            record.left_out.extend(unmeasured.iter().map(|why| LeftOut::new(run.path(), why)));
            record.runs.push(run);
            for (id, measurement) in cases {
                let track = *tracks.entry(id).or_insert_with(|| {
                    record.add_track(keys.remove(&id).expect("each number has a key"))
                });
                record.tracks[track].points.push((index, measurement));
            }
        }
        record.left_out.sort();
        let levels = accepted.iter().map(|file| accepted::load(file));
        record.attach(levels.collect::<Result<Vec<_>>>()?.concat());
        Ok(record)
    }

    fn add_track(&mut self, key: Key) -> usize {
        self.tracks.push(Track { key, points: Vec::new(), accepted: None });
        self.tracks.len() - 1
    }

    /// Gives each track what was last accepted for it. That outlives the runs themselves.
    pub(super) fn attach(&mut self, mut all: Vec<Accepted>) {
        all.sort_by(|a, b| a.accepted.cmp(&b.accepted));
        let mut tracks: HashMap<_, _> =
            self.tracks.iter().map(|it| it.key.clone()).zip(0..).collect();
        for accepted in all {
            let key = measurement(&accepted.case).0;
            let track = *tracks.entry(key.clone()).or_insert_with(|| self.add_track(key));
            self.tracks[track].accepted = Some(accepted);
        }
    }
}

impl Found {
    fn new(file: PathBuf, index: usize, digest: Digest, shared: &mut Shared) -> Self {
        let Digest { profile, started, facts, fingerprint, cases, unmeasured, .. } = digest;
        let run = Run { file, started, profile, facts: shared.facts(facts.into()), fingerprint };
        let case = |(key, mut measurement): (Key, Measurement)| {
            for (_, facts) in &mut measurement.drives {
                *facts = shared.facts(facts.clone());
            }
            (shared.key(key), measurement)
        };
        Self { run, index, cases: cases.into_iter().map(case).collect(), unmeasured }
    }
}
