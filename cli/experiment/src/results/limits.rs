//! A workload's `expect`: what the gate holds it to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom_workload::Workload;

use super::scope::{Direction, Metric};
use crate::units;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Expect {
    /// What holds for each drive.
    #[serde(flatten)]
    pub each: LimitGroup,
    /// What holds for the drives together.
    pub total: Option<LimitGroup>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LimitGroup {
    /// For reads and writes together.
    #[serde(flatten)]
    pub both: Limits,
    pub max_retries: Option<u64>,
    pub read: Option<Limits>,
    pub write: Option<Limits>,
}

/// Each field is also a key of `expect`. Results have bandwidth in bytes a second, latency in
/// nanoseconds, and the rest in percent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Limits {
    #[serde(deserialize_with = "units::count")]
    pub min_iops: Option<u64>,
    #[serde(deserialize_with = "units::bandwidth")]
    pub min_bandwidth: Option<u64>,
    #[serde(deserialize_with = "units::consistency")]
    pub min_consistency: Option<f64>,
    #[serde(deserialize_with = "units::latency")]
    pub max_mean: Option<u64>,
    #[serde(deserialize_with = "units::latency")]
    pub max_p50: Option<u64>,
    #[serde(deserialize_with = "units::latency")]
    pub max_p99: Option<u64>,
    #[serde(rename = "max_p99.9", deserialize_with = "units::latency")]
    pub max_p99_9: Option<u64>,
    #[serde(rename = "max_p99.99", deserialize_with = "units::latency")]
    pub max_p99_99: Option<u64>,
    #[serde(deserialize_with = "units::latency")]
    pub max_latency: Option<u64>,
    #[serde(deserialize_with = "units::percent")]
    pub max_regression: Option<f64>,
    #[serde(deserialize_with = "units::percent")]
    pub max_p50_regression: Option<f64>,
    #[serde(deserialize_with = "units::percent")]
    pub max_p99_regression: Option<f64>,
}

impl Limits {
    pub fn tolerance(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Iops => self.max_regression,
            Metric::P50 => self.max_p50_regression,
            Metric::P99 => self.max_p99_regression,
        }
    }

    fn tolerance_mut(&mut self, metric: Metric) -> &mut Option<f64> {
        match metric {
            Metric::Iops => &mut self.max_regression,
            Metric::P50 => &mut self.max_p50_regression,
            Metric::P99 => &mut self.max_p99_regression,
        }
    }

    fn limits_latency(&self) -> bool {
        let Self { max_mean, max_p50, max_p99, max_p99_9, max_p99_99, max_latency, .. } = *self;
        max_mean.or(max_p50).or(max_p99).or(max_p99_9).or(max_p99_99).or(max_latency).is_some()
            || self.max_p50_regression.or(self.max_p99_regression).is_some()
    }
}

impl LimitGroup {
    pub(crate) fn by_direction(&self) -> impl Iterator<Item = (Option<Direction>, &Limits)> {
        let sides = [(Direction::Read, &self.read), (Direction::Write, &self.write)];
        let sides = sides.into_iter().filter_map(|(way, side)| Some((Some(way), side.as_ref()?)));
        [(None, &self.both)].into_iter().chain(sides)
    }
}

impl Expect {
    fn all(&self) -> impl Iterator<Item = (Option<Direction>, &Limits)> {
        [&self.each].into_iter().chain(&self.total).flat_map(LimitGroup::by_direction)
    }

    fn groups_mut(&mut self) -> impl Iterator<Item = &mut LimitGroup> {
        [&mut self.each].into_iter().chain(&mut self.total)
    }

    pub(crate) fn has_limits(&self) -> bool {
        self.all().any(|(_, limits)| *limits != Limits::default())
    }

    pub(crate) fn has_tolerance(&self, metric: Metric) -> bool {
        self.all().any(|(_, limits)| limits.tolerance(metric).is_some())
    }

    pub fn checks_regression(&self) -> bool {
        Metric::ALL.into_iter().any(|metric| self.has_tolerance(metric))
    }

    pub(crate) fn limits_latency(&self) -> bool {
        self.all().any(|(_, limits)| limits.limits_latency())
    }

    pub(crate) fn has_limits_on(&self, direction: Direction) -> bool {
        self.all().any(|(way, _)| way == Some(direction))
    }

    /// Without the limits on a direction that the workload lacks.
    pub(crate) fn for_workload(&self, workload: &Workload) -> Self {
        let mut expect = self.clone();
        for group in expect.groups_mut() {
            group.read.take_if(|_| !workload.reads());
            group.write.take_if(|_| !workload.writes());
        }
        expect
    }

    /// Replaces every tolerance for `metric`. Where there is none, it sets one for each drive.
    pub fn override_tolerance(&mut self, metric: Metric, percent: f64) {
        if !self.has_tolerance(metric) {
            *self.each.both.tolerance_mut(metric) = Some(percent);
        }
        for LimitGroup { both, read, write, .. } in self.groups_mut() {
            for limits in [both].into_iter().chain(read).chain(write) {
                let tolerance = limits.tolerance_mut(metric);
                *tolerance = tolerance.and(Some(percent));
            }
        }
    }
}
