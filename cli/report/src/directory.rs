//! The directory that a run's files go to. No file in it is lost, whoever made it.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result};
use vroom::{Error, Replacement};
use vroom_experiment::{FILE_NAME, Results, history::History, json};

use crate::{
    csv, html, junit,
    manifest::{self, Manifest},
    markdown, trends,
};

/// Where a run without --out gets a directory.
const FRESH_HOME: &str = "results";
/// Where the results of earlier runs in the same directory go.
const EARLIER: &str = "earlier";

/// A file that is made from `results.json`.
struct Report {
    name: &'static str,
    export: fn(&Results) -> Result<String>,
    /// Text that release 0.1.0, which wrote no manifest, has put in it.
    marks: &'static [&'static str],
}

impl Report {
    fn has_marks(&self, directory: &Path) -> bool {
        let file = directory.join(self.name);
        let has_all = |text: String| self.marks.iter().all(|mark| text.contains(mark));
        file.is_file() && fs::read_to_string(file).is_ok_and(has_all)
    }
}

const SIGNATURE: &str = ", with vroom ";

const REPORTS: [Report; 4] = [
    Report {
        name: "results.csv",
        export: csv::export,
        marks: &["profile,case,workload,verdict,model,"],
    },
    Report {
        name: "junit.xml",
        export: junit::export,
        marks: &[
            "?>\n<testsuites tests=\"",
            "\">\n  <testsuite name=\"",
            "\n    <testcase classname=",
        ],
    },
    Report { name: "summary.md", export: markdown::export, marks: &["### Set-up", SIGNATURE] },
    Report { name: "report.html", export: html::export, marks: &["<h2>Set-up</h2>", SIGNATURE] },
];

pub struct Directory {
    path: PathBuf,
    lock: Option<File>,
}

impl Directory {
    /// A place for new results and their reports. It is only checked, until they are saved.
    pub fn for_results(path: PathBuf, inputs: &[&Path]) -> Result<Self> {
        let real = resolved(&path)?;
        ensure_replaceable(&real.join(FILE_NAME), inputs, |file| Results::load(file).is_ok())?;
        if inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == real)) {
            return Err(refusal(format!("{path:?} would then be read as this one run")));
        }
        Self::checked(path, inputs)
    }

    /// A place for the reports on `inputs`. It is only checked, until they are saved.
    pub fn for_reports(path: PathBuf, inputs: &[&Path]) -> Result<Self> {
        let results = resolved(&path)?.join(FILE_NAME);
        if results.exists() && (inputs.len() > 1 || input_at(&results, inputs).is_none()) {
            return Err(refusal(format!("{path:?} has a run's results, and its reports go there")));
        }
        Self::checked(path, inputs)
    }

    fn checked(path: PathBuf, inputs: &[&Path]) -> Result<Self> {
        let real = resolved(&path)?;
        let manifest = Manifest::load(&real.join(manifest::FILE_NAME));
        // Any tool's JUnit file has the marks of ours, so they count only beside a report that names us.
        let names_us =
            |report: &Report| report.marks.contains(&SIGNATURE) && report.has_marks(&real);
        let may_be_older = REPORTS.iter().any(names_us);
        for report in &REPORTS {
            let is_ours = |file: &Path| match &manifest {
                Some(manifest) => fs::read(file).is_ok_and(|it| manifest.lists(report.name, &it)),
                None => may_be_older && report.has_marks(&real),
            };
            ensure_replaceable(&real.join(report.name), inputs, is_ours)?;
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

    /// Where the last run of that name went, if it had no --out.
    pub fn latest(name: &str) -> Result<Self> {
        let start = format!("{}-", plain(name));
        let is_named = |path: &PathBuf| {
            path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(&start))
        };
        let folders = fs::read_dir(FRESH_HOME).into_iter().flatten().flatten().map(|it| it.path());
        let mut folders: Vec<_> = folders.filter(is_named).collect();
        folders.sort();
        let is_of_it = |path: &PathBuf| Results::load(path).is_ok_and(|it| it.name == name);
        let path = folders
            .into_iter()
            .rfind(is_of_it)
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

    /// Takes the directory for a run that goes on from the results in it, and returns those.
    pub fn reopen(&mut self) -> Result<Results> {
        if !self.path.join(FILE_NAME).exists() {
            return Err(nothing_to_resume(&self.path));
        }
        self.lock()?;
        Ok(Results::load(&self.path)?)
    }

    /// Takes the directory for a new run, unless it was reopened, and keeps an earlier run's results.
    /// Then it replaces every file at once, so that no stale report is taken for this run's.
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
        // Copied, so that the file itself keeps its owner, mode and links.
        copy_with_mode(&file, &home.join(FILE_NAME))
            .inspect_err(|_| drop(fs::remove_dir(&home)))
            .with_context(|| format!("cannot keep the earlier results in {home:?}"))
    }

    fn replace(&self, name: &str, content: &str) -> Result<()> {
        replace(&self.path, name, content.as_bytes())
    }

    pub fn save_results(&self, results: &Results) -> Result<()> {
        self.replace(FILE_NAME, &(json(results)? + "\n"))
    }

    pub fn save_reports(&self, results: &Results) -> Result<()> {
        let export = |report: &Report| Ok((report.name, (report.export)(results)?));
        let reports = REPORTS.iter().map(export).collect::<Result<Vec<_>>>()?;
        // The manifest lists the old content as well, so that it is true wherever we are killed.
        let mut lines = self.keep_unlisted_reports()?;
        lines.extend(reports.iter().map(|(name, text)| manifest::line(name, text.as_bytes())));
        self.replace(manifest::FILE_NAME, &lines)?;
        reports.iter().try_for_each(|(name, text)| self.replace(name, text))
    }

    /// Copies to `earlier/` each report that the manifest does not list: it is from release 0.1.0, or
    /// was edited during this run. Returns the manifest's lines for the reports as they are now.
    fn keep_unlisted_reports(&self) -> Result<String> {
        let (manifest, mut lines, mut unlisted) =
            (Manifest::load(&self.path.join(manifest::FILE_NAME)), String::new(), Vec::new());
        for Report { name, .. } in REPORTS {
            let content = match fs::read(self.path.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                read => read.with_context(|| format!("cannot read {:?}", self.path.join(name)))?,
            };
            lines += &manifest::line(name, &content);
            if !manifest.as_ref().is_some_and(|manifest| manifest.lists(name, &content)) {
                unlisted.push(name);
            }
        }
        if !unlisted.is_empty() {
            let home = create_for_run(&self.path.join(EARLIER), "reports", &now())?;
            let keep = |name| copy_with_mode(&self.path.join(name), &home.join(name));
            unlisted
                .into_iter()
                .try_for_each(keep)
                .with_context(|| format!("cannot keep the earlier reports in {home:?}"))?;
        }
        Ok(lines)
    }
}

fn replace(directory: &Path, name: &str, content: &[u8]) -> Result<()> {
    let file = directory.join(name);
    fs::create_dir_all(directory)
        .and_then(|()| Replacement::write_whole(&file, content))
        .with_context(|| format!("cannot write {file:?}"))
}

const HISTORY_REPORTS: [&str; 2] = ["history.html", "history.csv"];

/// Where the reports on a history go.
pub struct HistoryDirectory {
    path: PathBuf,
    /// The manifest's lines for the reports that are there now.
    known: String,
}

impl HistoryDirectory {
    /// It is only checked, until they are saved.
    pub fn new(path: PathBuf) -> Result<Self> {
        let (real, mut known) = (resolved(&path)?, String::new());
        let manifest = Manifest::load(&real.join(manifest::HISTORY_FILE_NAME));
        for name in HISTORY_REPORTS {
            let file = real.join(name);
            let content = file.is_file().then(|| fs::read(&file).ok()).flatten();
            let is_ours = manifest
                .as_ref()
                .zip(content.as_ref())
                .is_some_and(|(all, it)| all.lists(name, it));
            ensure_replaceable(&file, &[], |_| is_ours)?;
            known.extend(content.map(|content| manifest::line(name, &content)));
        }
        Ok(Self { path, known })
    }

    pub fn page(&self) -> PathBuf {
        self.path.join(HISTORY_REPORTS[0])
    }

    pub fn save(&self, history: &History) -> Result<()> {
        let contents = [trends::html::export(history).into_bytes(), trends::csv::export(history)?];
        let reports = || HISTORY_REPORTS.into_iter().zip(&contents);
        let lines: String =
            reports().map(|(name, content)| manifest::line(name, content)).collect();
        replace(&self.path, manifest::HISTORY_FILE_NAME, (lines + &self.known).as_bytes())?;
        reports().try_for_each(|(name, content)| replace(&self.path, name, content))
    }
}

/// Whether a file in a tree of results is a report beside what it was made from. One whose results
/// are gone is not, so that their loss is noticed.
pub fn is_report(file: &Path) -> bool {
    let is_among = |names: &[&str]| names.iter().any(|name| file.ends_with(name));
    if is_among(&HISTORY_REPORTS) || is_among(&[manifest::HISTORY_FILE_NAME]) {
        return file.with_file_name(manifest::HISTORY_FILE_NAME).exists();
    }
    is_among(&[manifest::FILE_NAME])
        || is_among(&REPORTS.map(|report| report.name)) && file.with_file_name(FILE_NAME).exists()
}

fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

/// Where a run goes once it has passed, to be the baseline of later ones.
pub struct NewBaseline {
    directory: Directory,
}

impl NewBaseline {
    /// `out` is where the run's own files go, whether it passes or not.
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

fn copy_with_mode(from: &Path, to: &Path) -> io::Result<()> {
    let (mut original, mut copy) = (File::open(from)?, Replacement::new(to)?);
    copy.set_mode(original.metadata()?.mode())?;
    io::copy(&mut original, &mut copy)?;
    copy.commit()
}

fn refusal(cause: String) -> anyhow::Error {
    Error::not_ready(cause, "name another directory with --out").into()
}

/// The input that is the same file as `output`.
fn input_at(output: &Path, inputs: &[&Path]) -> Option<PathBuf> {
    let identity = |file: &Path| file.metadata().ok().map(|it| (it.dev(), it.ino()));
    let output = identity(output)?;
    let is_output = |file: &PathBuf| identity(file) == Some(output);
    inputs.iter().map(|input| Results::path(input)).find(is_output)
}

fn ensure_replaceable(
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

/// Where `directory` will be once its missing parts are made. Until then, the kernel can't follow
/// a path such as `new/../old`.
fn resolved(directory: &Path) -> Result<PathBuf> {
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

fn nothing_to_resume(directory: &Path) -> anyhow::Error {
    let cause = format!("{directory:?} has no results to resume");
    Error::invalid(cause, "name the run's directory with --out, or leave --resume out").into()
}

/// Text for a directory's name.
fn plain(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.chars().take(40).map(|c| if is_plain(c) { c } else { '-' }).collect()
}

/// Makes a directory `NAME-TIME` in `parent`, with a number after it if that is taken.
fn create_for_run(parent: &Path, name: &str, time: &str) -> Result<PathBuf> {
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
