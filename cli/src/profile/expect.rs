//! A workload's `expect`: what the gate holds it to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom::{
    Error, Result,
    profile::Node,
    units::{parse_duration, parse_size},
};

use super::keys::number;

pub const KEYS: &[&str] = &[
    "min_iops",
    "min_bandwidth",
    "max_p50",
    "max_p99",
    "max_p99.9",
    "max_retries",
    "max_regression",
    "max_p99_regression",
];

/// Bandwidth is in bytes a second, latency in nanoseconds, and a regression in percent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Expect {
    pub min_iops: Option<u64>,
    pub min_bandwidth: Option<u64>,
    pub max_p50: Option<u64>,
    pub max_p99: Option<u64>,
    #[serde(rename = "max_p99.9")]
    pub max_p99_9: Option<u64>,
    pub max_retries: u64,
    pub max_regression: Option<f64>,
    pub max_p99_regression: Option<f64>,
}

/// A bare 0.05 could mean either 5% or 0.05%, so the sign is needed.
pub fn parse_percent(text: &str) -> Result<f64> {
    let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    percent.filter(|&percent: &f64| percent > 0.0 && percent <= 1000.0).ok_or_else(|| {
        Error::Invalid(format!("{text:?} is not a percentage above zero; write it like 5%"))
    })
}

impl Expect {
    pub fn parse(section: &Node) -> Result<Self> {
        section.check_keys(KEYS)?;
        let time = |key| {
            section
                .get(key)
                .map(|value| Ok::<_, Error>(value.parse(&[], parse_duration)?.as_nanos() as u64))
                .transpose()
        };
        let percent =
            |key| section.get(key).map(|value| value.parse(&[], parse_percent)).transpose();
        let bandwidth =
            |value: &Node| value.parse(&[], |text| parse_size(text.trim_end_matches("/s")));
        Ok(Self {
            min_iops: section.get("min_iops").map(number).transpose()?,
            min_bandwidth: section.get("min_bandwidth").map(bandwidth).transpose()?,
            max_p50: time("max_p50")?,
            max_p99: time("max_p99")?,
            max_p99_9: time("max_p99.9")?,
            max_retries: section.get("max_retries").map_or(Ok(0), number)?,
            max_regression: percent("max_regression")?,
            max_p99_regression: percent("max_p99_regression")?,
        })
    }

    pub fn checks_regression(&self) -> bool {
        self.max_regression.or(self.max_p99_regression).is_some()
    }
}
