//! Reads saved results, and fills in what earlier releases did not record.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::json;
use vroom::{Error, Result};
use vroom_workload::RateProcess;

use super::{
    case::{CaseResult, Settings},
    run::{FILE_NAME, Results},
    sample::AskedRate,
};
use crate::document::SCHEMA;

const MAX_BYTES: u64 = 1 << 30;

impl Results {
    /// The file itself, or the one in a run's directory.
    pub fn path(named: &Path) -> PathBuf {
        if named.is_dir() { named.join(FILE_NAME) } else { named.into() }
    }

    /// Only what `run` or `compare` has saved.
    pub fn load(named: &Path) -> Result<Self> {
        let path = Self::path(named);
        let parsed = read_text(&path).and_then(|text| Self::parse(&text));
        parsed.map_err(|why| why.about(&path, "name a results.json that `vroomctl run` wrote"))
    }

    pub(crate) fn parse(text: &str) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Header {
            schema: u32,
        }

        ensure_known(serde_json::from_str::<Header>(text)?.schema)?;
        let mut results: Self = serde_json::from_str(text)?;
        results.cases.iter_mut().for_each(fill_in);
        Ok(results)
    }
}

/// Why a file gives no results.
#[derive(Debug)]
pub enum Unreadable {
    Foreign,
    Damaged(String),
    Newer { schema: u32 },
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Foreign => f.write_str("it is not the JSON of `run`, `bench` or fio"),
            Self::Damaged(why) => f.write_str(why),
            Self::Newer { schema } => write!(f, "it has results of version {schema}"),
        }
    }
}

impl From<serde_json::Error> for Unreadable {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl Unreadable {
    pub fn about(self, path: &Path, fix: &str) -> Error {
        let fix = if matches!(self, Self::Newer { .. }) { "upgrade vroom" } else { fix };
        Error::invalid(format!("cannot read the results {path:?}: {self}"), fix)
    }
}

pub fn ensure_known(schema: u32) -> Result<(), Unreadable> {
    if schema == SCHEMA { Ok(()) } else { Err(Unreadable::Newer { schema }) }
}

pub fn read_text(path: &Path) -> Result<String, Unreadable> {
    let file = File::open(path)?;
    let bytes = file.metadata()?.len();
    if bytes > MAX_BYTES {
        return Err(Unreadable::Damaged("it is larger than the limit of 1 GiB".into()));
    }
    let mut text = String::with_capacity(bytes as usize + 1);
    file.take(MAX_BYTES).read_to_string(&mut text)?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

pub fn results_schema() -> serde_json::Value {
    let mut schema = schemars::schema_for!(Results).to_value();
    schema["properties"]["schema"] = json!({"const": SCHEMA});
    schema
}

/// Every setting that vroom 0.1.0 did not record, with the value that says what it did. A new
/// setting belongs here, so that earlier results stay comparable.
fn added_since_first_release() -> Settings {
    let added = [
        ("rate_process", json!("linear")),
        ("bssplit", json!(null)),
        ("random_distribution", json!("random")),
        ("fsync", json!(null)),
        ("fua", json!(false)),
        ("plids", json!([])),
    ];
    added.map(|(key, value)| (key.to_owned(), value)).into()
}

pub fn fill_in(case: &mut CaseResult) {
    // That release had no network cards.
    if case.settings.contains_key("net") {
        return;
    }
    for (key, value) in added_since_first_release() {
        case.settings.entry(key).or_insert(value);
    }
    let setting = |key| case.settings.get(key).unwrap_or_default();
    let Some(iops_per_job) = setting("rate_iops").as_u64() else { return };
    let asked = AskedRate {
        iops_per_job,
        jobs: (setting("numjobs").as_u64().unwrap_or(1) as usize).saturating_mul(case.drives.len()),
        process: RateProcess::Linear,
        runtime_seconds: setting("runtime").as_f64(),
    };
    for load in case.samples.iter_mut().map(|sample| &mut sample.total) {
        load.rate = load.rate.or(Some(load.estimate_rate(asked)));
    }
}
