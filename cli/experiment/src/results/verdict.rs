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
    /// It follows from the case's limits and samples, so it is not saved.
    #[serde(skip)]
    pub bound: Option<Bound>,
}

/// A limit, and the figure that was held against it.
#[derive(Clone, Debug)]
pub struct Bound {
    pub figure: String,
    pub is_minimum: bool,
    pub limit: f64,
    pub measured: f64,
    /// Gives either of them with its unit.
    pub show: fn(f64) -> String,
}

/// Against the baseline, in percent, with its 99% interval. Without repeats to tell that from,
/// both of its ends are the change itself.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub metric: Metric,
    #[serde(flatten)]
    pub scope: Scope,
    /// The two means, in IOPS or nanoseconds. Results of vroom 0.1.0 lack them.
    pub from: Option<f64>,
    pub to: Option<f64>,
    pub percent: f64,
    pub low: f64,
    pub high: f64,
    pub tolerance: Option<f64>,
}

impl Check {
    pub(crate) fn plain(status: Status, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), change: None, bound: None }
    }
}
