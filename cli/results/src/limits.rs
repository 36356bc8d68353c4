//! A workload's `expect`: the limits that the gate checks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    latency::Statistic,
    limit_values,
    scope::{Direction, Measure, Metric},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Expect {
    /// The limits for each drive.
    #[serde(flatten)]
    pub each: LimitGroup,
    /// The limits for all drives together.
    pub total: Option<LimitGroup>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LimitGroup {
    /// The limits for all I/O, whatever its direction.
    #[serde(flatten)]
    pub both: Limits,
    pub max_retries: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_protocol_errors: Option<u64>,
    pub read: Option<Limits>,
    pub write: Option<Limits>,
}

/// A set of limits, in which each field is also a key of `expect`. In saved results, bandwidth is
/// in bytes a second, latency is in nanoseconds, and the rest is in percent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Limits {
    #[serde(deserialize_with = "limit_values::read_count")]
    pub min_iops: Option<u64>,
    #[serde(deserialize_with = "limit_values::read_min_bandwidth")]
    pub min_bandwidth: Option<u64>,
    #[serde(deserialize_with = "limit_values::read_consistency")]
    pub min_consistency: Option<f64>,
    #[serde(deserialize_with = "limit_values::read_latency")]
    pub max_mean: Option<u64>,
    #[serde(deserialize_with = "limit_values::read_latency")]
    pub max_p50: Option<u64>,
    #[serde(deserialize_with = "limit_values::read_latency")]
    pub max_p99: Option<u64>,
    #[serde(rename = "max_p99.9", deserialize_with = "limit_values::read_latency")]
    pub max_p99_9: Option<u64>,
    #[serde(rename = "max_p99.99", deserialize_with = "limit_values::read_latency")]
    pub max_p99_99: Option<u64>,
    #[serde(deserialize_with = "limit_values::read_latency")]
    pub max_latency: Option<u64>,
    #[serde(deserialize_with = "limit_values::read_percent")]
    pub max_regression: Option<f64>,
    #[serde(deserialize_with = "limit_values::read_percent")]
    pub max_p50_regression: Option<f64>,
    #[serde(deserialize_with = "limit_values::read_percent")]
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

    /// Each absolute limit that is set, with the figure that it applies to.
    pub fn bounds(&self) -> impl Iterator<Item = (Measure, f64)> {
        let whole = |limit: Option<u64>| limit.map(|limit| limit as f64);
        let all = [
            (Measure::Iops, whole(self.min_iops)),
            (Measure::Bandwidth, whole(self.min_bandwidth)),
            (Measure::Consistency, self.min_consistency),
            (Measure::Latency(Statistic::Mean), whole(self.max_mean)),
            (Measure::Latency(Statistic::P50), whole(self.max_p50)),
            (Measure::Latency(Statistic::P99), whole(self.max_p99)),
            (Measure::Latency(Statistic::P99_9), whole(self.max_p99_9)),
            (Measure::Latency(Statistic::P99_99), whole(self.max_p99_99)),
            (Measure::Latency(Statistic::Max), whole(self.max_latency)),
        ];
        all.into_iter().filter_map(|(measure, limit)| Some((measure, limit?)))
    }

    fn limits_latency(&self) -> bool {
        self.bounds().any(|(measure, _)| measure.is_latency())
            || self.max_p50_regression.or(self.max_p99_regression).is_some()
    }
}

impl LimitGroup {
    pub fn by_direction(&self) -> impl Iterator<Item = (Option<Direction>, &Limits)> {
        let sides = [(Direction::Read, &self.read), (Direction::Write, &self.write)];
        let sides = sides.into_iter().filter_map(|(own, side)| Some((Some(own), side.as_ref()?)));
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

    pub fn has_limits(&self) -> bool {
        self.all().any(|(_, limits)| *limits != Limits::default())
    }

    pub fn has_tolerance(&self, metric: Metric) -> bool {
        self.all().any(|(_, limits)| limits.tolerance(metric).is_some())
    }

    pub fn checks_regression(&self) -> bool {
        Metric::ALL.into_iter().any(|metric| self.has_tolerance(metric))
    }

    pub fn limits_latency(&self) -> bool {
        self.all().any(|(_, limits)| limits.limits_latency())
    }

    pub fn has_limits_on(&self, direction: Direction) -> bool {
        self.all().any(|(own, _)| own == Some(direction))
    }

    /// A copy that keeps the limits on reads only if `reads` is true, and the limits on writes only
    /// if `writes` is true.
    pub fn for_directions(&self, reads: bool, writes: bool) -> Self {
        let mut expect = self.clone();
        for group in expect.groups_mut() {
            group.read.take_if(|_| !reads);
            group.write.take_if(|_| !writes);
        }
        expect
    }

    /// Sets every existing tolerance for `metric` to `percent`. If the metric has no tolerance,
    /// adds one that applies to each drive.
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
