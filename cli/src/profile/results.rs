//! `results.json`: all that a run has measured. Users keep these files, so fields are only added.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom::{Error, Result};

use super::{
    expect::Expect,
    statistics::{margin, mean},
};
use crate::{
    lab::Probe,
    output::SCHEMA,
    target::Description,
    workload::{Latency, MappingFigures},
};

pub const FILE_NAME: &str = "results.json";
const MAX_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Results {
    pub name: String,
    pub vroom_version: String,
    /// In UTC.
    pub started: String,
    /// It was shortened with --quick, so its figures are only a trial.
    pub quick: bool,
    /// False if the run was interrupted, or is still going.
    pub complete: bool,
    /// What went wrong outside the cases.
    #[serde(default)]
    pub failure: Option<String>,
    pub machine: Machine,
    /// The gravest of the cases' verdicts.
    pub verdict: Status,
    /// The name and start of the run that it was compared with.
    pub baseline: Option<String>,
    /// The baseline's cases that this run lacks.
    pub missing: Vec<String>,
    pub cases: Vec<CaseResult>,
    pub iotlb: Vec<Probe>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Machine {
    pub kernel: String,
    pub cpu: String,
    pub cpus: usize,
    pub iommus: Vec<String>,
}

/// From the mildest to the gravest.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Skipped,
    Passed,
    Inconclusive,
    Incomparable,
    Missing,
    Failed,
    Error,
}

impl Status {
    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn is_good(self) -> bool {
        self <= Self::Passed
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CaseResult {
    pub name: String,
    pub workload_name: String,
    /// What the matrices gave it.
    pub parameters: BTreeMap<String, String>,
    /// The engine, target, workload, features and preparation. A baseline must have the same.
    pub settings: BTreeMap<String, serde_json::Value>,
    pub expect: Expect,
    pub verdict: Status,
    pub checks: Vec<Check>,
    pub summary: Option<Summary>,
    /// Why it cannot exist.
    pub skipped: Option<String>,
    /// Why it could not be measured.
    pub failure: Option<String>,
    pub warnings: Vec<String>,
    pub steady_state: Option<Steadiness>,
    pub drives: Vec<DriveRecord>,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Steadiness {
    pub reached: bool,
    /// Only this many of the last samples count.
    pub window: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DriveRecord {
    #[serde(flatten)]
    pub description: Description,
    pub nsid: u32,
    pub block_size: u64,
    pub size: u64,
    pub link: Option<String>,
    pub numa_node: Option<u32>,
    pub local_cpus: Option<String>,
    pub iommu_mode: Option<String>,
}

/// By the keys of `nvme smart-log`.
pub type Smart = BTreeMap<String, u64>;

/// One repeat.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    pub seed: u64,
    pub seconds: f64,
    pub read: Side,
    pub write: Side,
    pub cpu_ns_per_io: Option<f64>,
    pub errors: u64,
    pub retries: u64,
    pub resets: u64,
    pub mapping: Option<MappingFigures>,
    /// The IOPS in each second.
    pub series: Vec<f64>,
    /// One for each drive.
    pub states: Vec<DriveState>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DriveState {
    /// Null if the drive has none.
    pub write_cache: Option<bool>,
    pub smart_before: Smart,
    pub smart_after: Smart,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Side {
    pub ios: u64,
    pub iops: f64,
    pub bytes_per_second: f64,
    pub latency_ns: Option<Latency>,
}

/// Means over the samples that count. A latency is that of the slower direction.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub iops: f64,
    /// Half the width of its 95% interval.
    pub iops_margin: Option<f64>,
    pub bytes_per_second: f64,
    pub mean_ns: f64,
    pub p50_ns: f64,
    pub p99_ns: f64,
    #[serde(rename = "p99.9_ns")]
    pub p99_9_ns: f64,
    pub cpu_ns_per_io: Option<f64>,
    pub retries: u64,
    pub resets: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub status: Status,
    pub message: String,
    pub change: Option<Change>,
}

/// Against the baseline, in percent, with its 95% interval.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub metric: Metric,
    pub percent: f64,
    pub low: f64,
    pub high: f64,
    pub tolerance: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    Iops,
    P99,
}

impl Sample {
    pub fn iops(&self) -> f64 {
        self.read.iops + self.write.iops
    }

    pub fn latency(&self, pick: impl Fn(&Latency) -> f64) -> f64 {
        [&self.read, &self.write]
            .iter()
            .filter_map(|side| side.latency_ns.as_ref())
            .map(pick)
            .fold(0.0, f64::max)
    }
}

impl CaseResult {
    pub fn counted_samples(&self) -> &[Sample] {
        let window = self.steady_state.map_or(usize::MAX, |steadiness| steadiness.window);
        &self.samples[self.samples.len().saturating_sub(window)..]
    }

    pub fn values(&self, of: impl Fn(&Sample) -> f64) -> Vec<f64> {
        self.counted_samples().iter().map(of).collect()
    }

    pub fn summarise(&self) -> Option<Summary> {
        let latency = |pick: fn(&Latency) -> f64| mean(&self.values(|sample| sample.latency(pick)));
        let cpu: Option<Vec<_>> =
            self.counted_samples().iter().map(|sample| sample.cpu_ns_per_io).collect();
        let total =
            |of: fn(&Sample) -> u64| self.samples.iter().map(of).fold(0, u64::saturating_add);
        (!self.counted_samples().is_empty()).then(|| Summary {
            iops: mean(&self.values(Sample::iops)),
            iops_margin: margin(&self.values(Sample::iops)),
            bytes_per_second: mean(
                &self.values(|sample| sample.read.bytes_per_second + sample.write.bytes_per_second),
            ),
            mean_ns: latency(|all| all.mean),
            p50_ns: latency(|all| all.p50 as f64),
            p99_ns: latency(|all| all.p99 as f64),
            p99_9_ns: latency(|all| all.p99_9 as f64),
            cpu_ns_per_io: cpu.map(|each| mean(&each)),
            retries: total(|sample| sample.retries),
            resets: total(|sample| sample.resets),
        })
    }

    pub fn change(&self, metric: Metric) -> Option<Change> {
        self.checks.iter().filter_map(|check| check.change).find(|change| change.metric == metric)
    }

    /// What stands against it, in words.
    pub fn complaints(&self) -> impl Iterator<Item = &str> {
        self.checks
            .iter()
            .filter(|check| !check.status.is_good())
            .map(|check| check.message.as_str())
    }
}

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
                serde_json::from_str(text).map_err(|error| unreadable(&error))
            }
            Header { schema } => Err(Error::invalid(
                format!("{path:?} has results of version {schema}"),
                "upgrade vroom",
            )),
        }
    }
}
