//! A figure from a vendor's datasheet, against what was measured.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom_base::units::{iops, time};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DatasheetClaim {
    pub name: String,
    /// The name of the case that measures the claimed figure.
    pub case: String,
    pub unit: ClaimUnit,
    pub claimed: f64,
    /// How much worse the drive may be, in percent.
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

impl ClaimUnit {
    /// Bandwidth is decimal here, as on a datasheet.
    pub fn show(self, value: f64) -> String {
        match self {
            Self::BytesPerSecond => format!("{} MB/s", iops(value / 1e6)),
            Self::Iops => format!("{} IOPS", iops(value)),
            Self::Nanoseconds => time(value as u64),
        }
    }
}
