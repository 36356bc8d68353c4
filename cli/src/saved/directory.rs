//! The directory for a run's results and reports. No file in it is ever lost, whoever made it.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use vroom::Error;
use vroom_report::RUN_REPORTS;
use vroom_results::{FILE_NAME, Results, json};

use super::{
    files::{
        EARLIER, copy_with_mode, create_for_run, ensure_replaceable, input_at, plain, refusal,
        replace, resolved,
    },
    manifest::{Manifest, RUN_MANIFEST},
    reports::{now, save_reports},
};

/// The parent directory in which a run gets a new directory if `--out` is not given.
const FRESH_HOME: &str = "results";

pub struct Directory {
    path: PathBuf,
    lock: Option<File>,
}

impl Directory {
    /// Checks that new results and their reports may go to `path`. Nothing is written yet.
    pub fn for_results(path: PathBuf, inputs: &[&Path]) -> Result<Self> {
        let real = resolved(&path)?;
        ensure_replaceable(&real.join(FILE_NAME), inputs, |file| Results::load(file).is_ok())?;
        if inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == real)) {
            return Err(refusal(format!("{path:?} would then be read as this one run")));
        }
        Self::checked(path, inputs)
    }

    /// Checks that the reports on `inputs` may go to `path`. Nothing is written yet.
    pub fn for_reports(path: PathBuf, inputs: &[&Path]) -> Result<Self> {
        let results = resolved(&path)?.join(FILE_NAME);
        if results.exists() && (inputs.len() > 1 || input_at(&results, inputs).is_none()) {
            return Err(refusal(format!("{path:?} has a run's results, and its reports go there")));
        }
        Self::checked(path, inputs)
    }

    /// Returns the directory at `path`. Fails if saving a report there would overwrite a file that
    /// vroom did not write.
    ///
    /// If the directory has a manifest of checksums, only the reports that it lists may be
    /// overwritten. vroom 0.1.0 wrote no manifest, so without one, a report next to vroom's results
    /// may be from that release. The directory is then accepted, and the old report is later kept
    /// under `earlier/`.
    fn checked(path: PathBuf, inputs: &[&Path]) -> Result<Self> {
        let real = resolved(&path)?;
        let manifest = Manifest::load(&real.join(RUN_MANIFEST));
        for (name, _) in RUN_REPORTS {
            ensure_replaceable(&real.join(name), inputs, |file| match &manifest {
                Some(manifest) => {
                    fs::read(file).is_ok_and(|content| manifest.lists(name, &content))
                }
                None => Results::load(&real).is_ok(),
            })?;
        }
        Ok(Self { path, lock: None })
    }

    /// Makes `results/NAME-TIME`.
    pub fn fresh(name: &str) -> Result<Self> {
        let path = create_for_run(FRESH_HOME.as_ref(), name, &now())?;
        Ok(Self { path, lock: None })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The directory of the last run with this name that had no `--out`.
    pub fn latest(name: &str) -> Result<Self> {
        let start = format!("{}-", plain(name));
        let is_named = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&start))
        };
        let folders =
            fs::read_dir(FRESH_HOME).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut folders: Vec<_> = folders.filter(is_named).collect();
        folders.sort();
        let has_the_name =
            |path: &PathBuf| Results::load(path).is_ok_and(|results| results.name == name);
        let path = folders
            .into_iter()
            .rfind(has_the_name)
            .ok_or_else(|| nothing_to_resume(FRESH_HOME.as_ref()))?;
        Self::for_results(path, &[])
    }

    fn lock(&mut self) -> Result<()> {
        let opened = fs::create_dir_all(&self.path).and_then(|()| File::open(&self.path));
        let directory = opened.with_context(|| format!("cannot make {:?}", self.path))?;
        if matches!(directory.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(refusal(format!("another run is writing to {:?}", self.path)));
        }
        self.lock = Some(directory);
        Ok(())
    }

    /// Locks the directory for a run that is resumed, and returns the results in it.
    pub fn reopen(&mut self) -> Result<Results> {
        if !self.path.join(FILE_NAME).exists() {
            return Err(nothing_to_resume(&self.path));
        }
        self.lock()?;
        Ok(Results::load(&self.path)?)
    }

    /// Prepares the directory for a run. Unless the run is resumed, locks the directory and sets an
    /// earlier run's results aside. Then writes the results and all reports, so that no stale
    /// report is mistaken for this run's.
    pub fn start(&mut self, results: &Results) -> Result<()> {
        if self.lock.is_none() {
            self.lock()?;
            self.keep_earlier_results()?;
        }
        self.save_results(results)?;
        self.save_reports(results)
    }

    fn keep_earlier_results(&self) -> Result<()> {
        let file = self.path.join(FILE_NAME);
        if !file.exists() {
            return Ok(());
        }
        let earlier = Results::load(&file)?;
        let home = create_for_run(&self.path.join(EARLIER), &earlier.name, &earlier.started)?;
        // Copy rather than rename, so that results.json keeps its owner, mode and links.
        copy_with_mode(&file, &home.join(FILE_NAME))
            .inspect_err(|_| drop(fs::remove_dir(&home)))
            .with_context(|| format!("cannot keep the earlier results in {home:?}"))
    }

    pub fn save_results(&self, results: &Results) -> Result<()> {
        replace(&self.path, FILE_NAME, &(json(results)? + "\n"))
    }

    pub fn save_reports(&self, results: &Results) -> Result<()> {
        save_reports(&self.path, RUN_MANIFEST, &RUN_REPORTS, results)
    }
}

/// Where a run is saved if it passes, to be the baseline of later runs.
pub struct NewBaseline {
    directory: Directory,
}

impl NewBaseline {
    /// Checks that a baseline may be saved in `path`. `out` is the directory for the run's own
    /// files, which are saved there whether the run passes or not.
    pub fn new(path: PathBuf, out: Option<&Path>) -> Result<Self> {
        if out.map(resolved).transpose()? == Some(resolved(&path)?) {
            return Err(refusal(format!(
                "in {path:?}, a run that fails would be the baseline too"
            )));
        }
        let baseline = Self { directory: Directory { path, lock: None } };
        baseline.ensure_vacant().map(|()| baseline)
    }

    fn ensure_vacant(&self) -> Result<()> {
        let path = self.path();
        let real = resolved(path)?;
        if real.is_file() || real.join(FILE_NAME).exists() {
            let cause = format!("a new baseline would overwrite {:?}", Results::path(&real));
            return Err(Error::not_ready(cause, "delete it, or name another directory").into());
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn save(&self, results: &Results) -> Result<()> {
        self.ensure_vacant().and_then(|()| self.directory.save_results(results))
    }
}

fn nothing_to_resume(directory: &Path) -> anyhow::Error {
    let cause = format!("{directory:?} has no results to resume");
    Error::invalid(cause, "name the run's directory with --out, or leave --resume out").into()
}
