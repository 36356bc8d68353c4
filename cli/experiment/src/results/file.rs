//! Reads saved results, and fills in what earlier releases did not record.

use std::{
    fs::File,
    io::Read,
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

    pub fn load(named: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            schema: u32,
        }

        let path = Self::path(named);
        let unreadable = |why: &dyn std::fmt::Display| {
            Error::invalid(
                format!("cannot read the results {path:?}: {why}"),
                "name a results.json that `vroomctl run` wrote",
            )
        };
        let file = File::open(&path).map_err(|error| unreadable(&error))?;
        if file.metadata().is_ok_and(|file| file.len() > MAX_BYTES) {
            return Err(unreadable(&"it is larger than the limit of 1 GiB"));
        }
        let mut text = String::new();
        file.take(MAX_BYTES).read_to_string(&mut text).map_err(|error| unreadable(&error))?;
        let text = text.trim_start_matches('\u{feff}');
        match serde_json::from_str(text).map_err(|error| unreadable(&error))? {
            Header { schema: SCHEMA } => {
                let mut results: Self =
                    serde_json::from_str(text).map_err(|error| unreadable(&error))?;
                results.cases.iter_mut().for_each(fill_in);
                Ok(results)
            }
            Header { schema } => Err(Error::invalid(
                format!("{path:?} has results of version {schema}"),
                "upgrade vroom",
            )),
        }
    }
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
    ];
    added.map(|(key, value)| (key.to_owned(), value)).into()
}

fn fill_in(case: &mut CaseResult) {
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
