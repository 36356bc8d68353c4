//! One case in the results: its settings, its repeats and its verdict.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom::units::printable;
use vroom_workload::{Description, Latency, QueueChoices};

use super::{
    limits::{Expect, Limits},
    sample::{Load, Sample},
    scope::{Direction, Metric, Scope},
    verdict::{Change, Check, Status},
};
use crate::statistics::{margin, mean};

/// By their keys in a profile.
pub type Settings = BTreeMap<String, serde_json::Value>;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CaseResult {
    pub name: String,
    pub workload_name: String,
    /// If it is one of several jobs that ran at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobOf>,
    /// Its values from the matrices.
    pub parameters: BTreeMap<String, String>,
    /// The engine, target, workload, features and preparation. A baseline must have the same.
    pub settings: Settings,
    #[serde(default)]
    pub latency_from: LatencyFrom,
    pub expect: Expect,
    pub verdict: Status,
    pub checks: Vec<Check>,
    pub summary: Option<Summary>,
    /// Why a value from a matrix makes it impossible.
    pub skipped: Option<String>,
    /// Why it could not be measured.
    pub failure: Option<String>,
    pub warnings: Vec<String>,
    pub steady_state: Option<SteadyStateResult>,
    pub drives: Vec<DriveRecord>,
    pub samples: Vec<Sample>,
    /// For a single run of fio or `bench`: how its IOPS varied from one interval to the next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scatter_within: Option<Scatter>,
    /// For the level of a history: how each [`Metric`] varies from one run to the next.
    #[serde(skip)]
    pub scatter_between: [Option<Scatter>; 3],
}

/// What stands in for the repeats that a case lacks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Scatter {
    /// The standard deviation, as a share of the mean.
    pub deviation: f64,
    /// How many values that is from.
    pub count: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobOf {
    pub name: String,
    /// The workload with its values from the matrices, which the jobs beside it have too.
    pub case: String,
}

/// When the latency of an I/O starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LatencyFrom {
    /// When it is sent, which makes it the service time.
    #[default]
    Submission,
    /// When the workload's rate made it due.
    Due,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SteadyStateResult {
    /// On every drive.
    pub reached: bool,
    /// For a case that `track` leaves out: whether the cases that decide have reached it.
    pub tracked_reached: Option<bool>,
    /// Only this many of the last samples count.
    pub window: usize,
}

impl SteadyStateResult {
    /// A case that `track` leaves out is as steady as the cases that decide.
    pub fn counts_as_reached(self) -> bool {
        self.tracked_reached.unwrap_or(self.reached)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DriveRecord {
    #[serde(flatten)]
    pub description: Description,
    #[serde(flatten)]
    pub queues: QueueChoices,
    pub nsid: u32,
    pub block_size: u64,
    pub size: u64,
    pub link: Option<String>,
    pub numa_node: Option<u32>,
    pub local_cpus: Option<String>,
    /// The CPUs of its NUMA node that its jobs were kept on, if they were.
    pub node_cpus: Option<Vec<usize>>,
    pub iommu_mode: Option<String>,
}

impl DriveRecord {
    pub fn is_same(&self, other: &Self) -> bool {
        self.description.serial == other.description.serial && self.nsid == other.nsid
    }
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

impl CaseResult {
    pub fn counted_samples(&self) -> &[Sample] {
        let window = self.steady_state.map_or(usize::MAX, |steadiness| steadiness.window);
        &self.samples[self.samples.len().saturating_sub(window)..]
    }

    /// The network cards that it ran on.
    pub fn cards(&self) -> &[Description] {
        self.samples.first().and_then(|sample| sample.net.as_ref()).map_or(&[], |net| &net.cards)
    }

    /// The settings that two runs must share to be compared, as text.
    pub(crate) fn fixed_settings(&self) -> BTreeMap<&str, String> {
        /// These can be `auto`. What they came to is compared for each drive instead.
        const RESOLVED_PER_DRIVE: [&str; 2] = ["backend", "page_size"];
        let text = |value: &serde_json::Value| match value.as_f64().filter(|_| value.is_f64()) {
            // A tool such as jq rewrites 2.0 as 2.
            Some(number) => number.to_string(),
            None => value.to_string(),
        };
        let settings = self.settings.iter().map(|(key, value)| (key.as_str(), value));
        settings
            .filter(|(key, value)| !value.is_null() && !RESOLVED_PER_DRIVE.contains(key))
            .map(|(key, value)| (key, text(value)))
            .collect()
    }

    /// The drives as [`Scope::drive`] names them. An only drive's figures are the total.
    pub fn each_drive(&self) -> impl Iterator<Item = Option<usize>> + use<> {
        let count = self.drives.len();
        (0..count.max(1)).map(move |index| (count > 1).then_some(index))
    }

    /// Whether each drive's figures are known.
    pub(crate) fn has_each_drive(&self) -> bool {
        self.each_drive().all(|drive| self.samples.iter().all(|it| it.load(drive).is_some()))
    }

    pub fn drive_name(&self, index: usize) -> String {
        format!("drive {} ({})", index + 1, printable(&self.drives[index].description.device))
    }

    /// Whether it has a rate, and its latencies do not run from when an I/O was due.
    pub(crate) fn has_service_time_only(&self) -> bool {
        let has_rate = self.settings.get("rate_iops").is_some_and(|rate| !rate.is_null());
        has_rate && self.latency_from != LatencyFrom::Due
    }

    /// Whether its rate is a share of another case's IOPS.
    pub(crate) fn has_rate_share(&self) -> bool {
        self.settings.get("rate_iops").is_some_and(|rate| rate.is_string())
    }

    /// Each set of limits in `expect`, with the figures that it holds for.
    pub(crate) fn scoped<'a>(&self, expect: &'a Expect) -> Vec<(Scope, &'a Limits)> {
        let each = self.each_drive().map(|drive| (drive, &expect.each));
        let groups = each.chain(expect.total.iter().map(|total| (None, total)));
        let scoped = groups.flat_map(|(drive, group)| {
            group
                .by_direction()
                .map(move |(direction, limits)| (Scope { drive, direction }, limits))
        });
        scoped.collect()
    }

    /// One figure from each repeat that counts. None if a repeat lacks it.
    pub(crate) fn values(
        &self,
        scope: Scope,
        figure: impl Fn(&Load, Option<Direction>) -> Option<f64>,
    ) -> Option<Vec<f64>> {
        let samples = self.counted_samples().iter();
        samples.map(|sample| figure(sample.load(scope.drive)?, scope.direction)).collect()
    }

    /// A figure's name within a scope, such as `drive 2 (0000:02:00.0): read p99`.
    pub fn figure_name(&self, scope: Scope, figure: &str) -> String {
        let figure = match scope.direction {
            Some(direction) => format!("{} {figure}", direction.name()),
            None => figure.into(),
        };
        match scope.drive {
            Some(index) => format!("{}: {figure}", self.drive_name(index)),
            None if self.drives.len() > 1 => format!("total {figure}"),
            None => figure,
        }
    }

    /// The means of one drive, or with None of all together.
    pub fn summarise(&self, drive: Option<usize>) -> Option<Summary> {
        let scope = Scope::of_drive(drive);
        let iops =
            self.values(scope, |load, _| Some(load.iops(None))).filter(|it| !it.is_empty())?;
        let mean_of = |figure: &dyn Fn(&Load) -> f64| {
            self.values(scope, |load, _| Some(figure(load))).map(|values| mean(&values))
        };
        let latency =
            |pick: fn(&Latency) -> f64| mean_of(&|it| it.latency(None, pick).unwrap_or(0.0));
        let cpu: Option<Vec<_>> =
            self.counted_samples().iter().map(|sample| sample.cpu_ns_per_io).collect();
        let total = |of: fn(&Load) -> u64| {
            self.samples.iter().filter_map(|it| it.load(drive)).map(of).fold(0, u64::saturating_add)
        };
        Some(Summary {
            iops: mean(&iops),
            iops_margin: margin(&iops),
            bytes_per_second: mean_of(&|load| load.bytes_per_second(None))?,
            mean_ns: latency(|all| all.mean)?,
            p50_ns: latency(|all| all.p50 as f64)?,
            p99_ns: latency(|all| all.p99 as f64)?,
            p99_9_ns: latency(|all| all.p99_9 as f64)?,
            cpu_ns_per_io: cpu.filter(|_| drive.is_none()).map(|each| mean(&each)),
            retries: total(|load| load.retries),
            resets: total(|load| load.resets),
        })
    }

    pub fn change(&self, metric: Metric, scope: Scope) -> Option<Change> {
        let mut changes = self.checks.iter().filter_map(|check| check.change);
        changes.find(|change| (change.metric, change.scope) == (metric, scope))
    }

    /// The message of each check that it has not passed.
    pub fn complaints(&self) -> impl Iterator<Item = &str> {
        self.checks
            .iter()
            .filter(|check| !check.status.is_good())
            .map(|check| check.message.as_str())
    }
}
