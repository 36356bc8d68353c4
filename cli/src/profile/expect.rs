//! A workload's `expect`: what the gate holds it to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom::{
    Error, Result,
    profile::Node,
    units::{parse_bandwidth, parse_count, parse_latency},
};

use super::{results::Metric, sample::Direction};
use crate::workload::Workload;

/// The keys under `read` and `write`.
pub const LIMIT_KEYS: &[&str] = &[
    "min_iops",
    "min_bandwidth",
    "min_consistency",
    "max_mean",
    "max_p50",
    "max_p99",
    "max_p99.9",
    "max_p99.99",
    "max_latency",
    "max_regression",
    "max_p50_regression",
    "max_p99_regression",
];

/// The keys under `total`.
pub fn group_keys() -> Vec<&'static str> {
    [LIMIT_KEYS, &["max_retries", "read", "write"]].concat()
}

pub fn keys() -> Vec<&'static str> {
    [&group_keys()[..], &["total"]].concat()
}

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

/// Bandwidth is in bytes a second, latency in nanoseconds, and the rest in percent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    pub min_iops: Option<u64>,
    pub min_bandwidth: Option<u64>,
    pub min_consistency: Option<f64>,
    pub max_mean: Option<u64>,
    pub max_p50: Option<u64>,
    pub max_p99: Option<u64>,
    #[serde(rename = "max_p99.9")]
    pub max_p99_9: Option<u64>,
    #[serde(rename = "max_p99.99")]
    pub max_p99_99: Option<u64>,
    pub max_latency: Option<u64>,
    pub max_regression: Option<f64>,
    pub max_p50_regression: Option<f64>,
    pub max_p99_regression: Option<f64>,
}

/// A bare 0.05 could mean either 5% or 0.05%, so the sign is needed.
pub fn parse_percent(text: &str) -> Result<f64> {
    let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    percent.filter(|&percent: &f64| percent > 0.0 && percent <= 1000.0).ok_or_else(|| {
        Error::malformed(format!("{text:?} is not a percentage above zero; write it like 5%"))
    })
}

fn parse_consistency(text: &str) -> Result<f64> {
    Some(parse_percent(text)?).filter(|&percent| percent <= 100.0).ok_or_else(|| {
        Error::Invalid("the slowest second is never above the mean; use at most 100%".into())
    })
}

fn value<T>(section: &Node, key: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    section.get(key).map(|value| value.parse(&[], parse)).transpose()
}

impl Limits {
    fn parse(section: &Node, keys: &[&str]) -> Result<Self> {
        section.check_keys(keys)?;
        let latency = |key| value(section, key, |text| Ok(parse_latency(text)?.as_nanos() as u64));
        Ok(Self {
            min_iops: value(section, "min_iops", parse_count)?,
            min_bandwidth: value(section, "min_bandwidth", parse_bandwidth)?,
            min_consistency: value(section, "min_consistency", parse_consistency)?,
            max_mean: latency("max_mean")?,
            max_p50: latency("max_p50")?,
            max_p99: latency("max_p99")?,
            max_p99_9: latency("max_p99.9")?,
            max_p99_99: latency("max_p99.99")?,
            max_latency: latency("max_latency")?,
            max_regression: value(section, "max_regression", parse_percent)?,
            max_p50_regression: value(section, "max_p50_regression", parse_percent)?,
            max_p99_regression: value(section, "max_p99_regression", parse_percent)?,
        })
    }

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
    fn parse(section: &Node, keys: &[&str]) -> Result<Self> {
        let side = |key| section.get(key).map(|side| Limits::parse(side, LIMIT_KEYS)).transpose();
        Ok(Self {
            both: Limits::parse(section, keys)?,
            max_retries: value(section, "max_retries", parse_count)?,
            read: side("read")?,
            write: side("write")?,
        })
    }

    pub fn by_direction(&self) -> impl Iterator<Item = (Option<Direction>, &Limits)> {
        let sides = [(Direction::Read, &self.read), (Direction::Write, &self.write)];
        let sides = sides.into_iter().filter_map(|(way, side)| Some((Some(way), side.as_ref()?)));
        [(None, &self.both)].into_iter().chain(sides)
    }
}

impl Expect {
    /// No retry is allowed unless the profile says otherwise.
    pub fn parse(section: Option<&Node>) -> Result<Self> {
        let group = |section: Option<&Node>, keys: Vec<&str>| {
            section.map(|section| LimitGroup::parse(section, &keys)).transpose()
        };
        let mut each = group(section, keys())?.unwrap_or_default();
        let total = group(section.and_then(|section| section.get("total")), group_keys())?;
        if total.as_ref().is_none_or(|total| total.max_retries.is_none()) {
            each.max_retries.get_or_insert(0);
        }
        Ok(Self { each, total })
    }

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

    pub fn limits(&self, direction: Direction) -> bool {
        self.all().any(|(way, _)| way == Some(direction))
    }

    /// Without the limits on a direction that the workload lacks.
    pub fn for_workload(&self, workload: &Workload) -> Self {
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
