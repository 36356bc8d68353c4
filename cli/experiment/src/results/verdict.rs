//! What the gate has found.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scope::{Metric, Scope};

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

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub status: Status,
    pub message: String,
    pub change: Option<Change>,
}

/// Against the baseline, in percent, with its 99% interval.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub metric: Metric,
    #[serde(flatten)]
    pub scope: Scope,
    pub percent: f64,
    pub low: f64,
    pub high: f64,
    pub tolerance: Option<f64>,
}

impl Check {
    pub(crate) fn plain(status: Status, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), change: None }
    }
}
