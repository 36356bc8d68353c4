//! A figure from a vendor's datasheet, against what was measured.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom_base::units::{iops, time};

use crate::{case::Summary, scope::Measure};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DatasheetClaim {
    pub name: String,
    /// The name of the case that measures the claimed figure.
    pub case: String,
    pub unit: ClaimUnit,
    pub claimed: f64,
    /// How much worse than `claimed` the drive may be, in percent.
    pub tolerance: f64,
    /// The figure of the worst drive. Null until it is measured.
    pub measured: Option<f64>,
    pub met: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClaimUnit {
    BytesPerSecond,
    Iops,
    /// A mean latency. This is the only unit in which less is better.
    Nanoseconds,
}

impl DatasheetClaim {
    /// Whether `measured` is at most `tolerance` percent worse than the claim.
    pub fn is_met_by(&self, measured: f64, tolerance: f64) -> bool {
        let slack = self.claimed * tolerance / 100.0;
        match self.unit {
            ClaimUnit::Nanoseconds => measured <= self.claimed + slack,
            _ => measured >= self.claimed - slack,
        }
    }
}

impl ClaimUnit {
    /// Returns the figure in `summary` that a claim in this unit is compared with.
    pub fn figure(self, summary: &Summary) -> f64 {
        match self {
            Self::BytesPerSecond => summary.bytes_per_second,
            Self::Iops => summary.iops,
            Self::Nanoseconds => summary.mean_ns,
        }
    }

    /// Formats a value with its unit. Bandwidth is shown in decimal units, as on a datasheet.
    pub fn show(self, value: f64) -> String {
        match self {
            Self::BytesPerSecond => Measure::Bandwidth.show(value),
            Self::Iops => format!("{} IOPS", iops(value)),
            Self::Nanoseconds => time(value as u64),
        }
    }
}
