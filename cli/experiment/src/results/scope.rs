//! Which of a case's figures a limit or a change is about.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom_workload::{iops, time};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Scope {
    /// An index into the case's drives. Null for all of them together, and for an only drive.
    pub drive: Option<usize>,
    /// Null for both.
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

    pub fn show(self, value: f64) -> String {
        if self == Self::Iops { iops(value) } else { time(value as u64) }
    }

    /// Whether a change in this direction is for the worse.
    pub fn is_worsened_by(self, change: f64) -> bool {
        if self == Self::Iops { change < 0.0 } else { change > 0.0 }
    }
}
