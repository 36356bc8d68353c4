//! Which of a case's figures a limit or a change is about.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom_base::units::{iops, time};

use crate::latency::Statistic;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Scope {
    /// An index into the case's drives. Null for the total, and in a case with a single drive.
    pub drive: Option<usize>,
    /// Selects the reads or the writes. Null selects all I/O.
    pub direction: Option<Direction>,
}

impl Scope {
    pub fn of_drive(drive: Option<usize>) -> Self {
        Self { drive, direction: None }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Read,
    Write,
}

impl Direction {
    pub fn name(self) -> &'static str {
        ["read", "write"][self as usize]
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
/// A figure that is compared with a baseline, and followed through a history.
#[serde(rename_all = "lowercase")]
pub enum Metric {
    Iops,
    P50,
    P99,
}

impl Metric {
    pub const ALL: [Self; 3] = [Self::Iops, Self::P50, Self::P99];

    pub fn name(self) -> &'static str {
        ["IOPS", "p50", "p99"][self as usize]
    }

    pub fn measure(self) -> Measure {
        [Measure::Iops, Measure::Latency(Statistic::P50), Measure::Latency(Statistic::P99)]
            [self as usize]
    }

    pub fn show(self, value: f64) -> String {
        self.measure().show(value)
    }

    /// Whether a change with this sign makes the metric worse.
    pub fn is_worsened_by(self, change: f64) -> bool {
        if self == Self::Iops { change < 0.0 } else { change > 0.0 }
    }
}

/// A figure that can be read from a sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Iops,
    /// Bytes a second.
    Bandwidth,
    /// The IOPS of the slowest second, as a percentage of the mean.
    Consistency,
    Latency(Statistic),
}

impl Measure {
    pub fn is_latency(self) -> bool {
        matches!(self, Self::Latency(_))
    }

    /// The name of this figure, as messages show it.
    pub fn name(self) -> String {
        match self {
            Self::Iops => "IOPS".into(),
            Self::Bandwidth => "bandwidth".into(),
            Self::Consistency => "consistency".into(),
            Self::Latency(Statistic::Mean) => "mean latency".into(),
            Self::Latency(Statistic::Max) => "longest latency".into(),
            Self::Latency(statistic) => statistic.name(),
        }
    }

    /// Shows a value with its unit.
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Iops => iops(value),
            // Always show bandwidth in MB/s, so that a run's figures and limits all have the unit
            // that datasheets use.
            Self::Bandwidth if value < 1e6 => format!("{:.3} MB/s", value / 1e6),
            Self::Bandwidth => format!("{} MB/s", iops(value / 1e6)),
            Self::Consistency => format!("{value:.1}%"),
            Self::Latency(_) => time(value as u64),
        }
    }
}
