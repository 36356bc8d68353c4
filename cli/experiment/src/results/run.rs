//! `results.json`: all that a run has measured. Users keep these files, so fields are only added.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom_workload::Probe;

use super::{case::CaseResult, verdict::Status};
use crate::results::figures::Figure;

pub const FILE_NAME: &str = "results.json";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Results {
    pub name: String,
    pub vroom_version: String,
    /// In UTC.
    pub started: String,
    /// What the user has noted with --tag.
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    /// It was shortened with --quick, so its figures are only a trial.
    pub quick: bool,
    /// False if the run was interrupted, or is still going.
    pub complete: bool,
    /// What went wrong outside the cases.
    #[serde(default)]
    pub failure: Option<String>,
    pub machine: Machine,
    /// The gravest of the cases' verdicts.
    pub verdict: Status,
    /// The name and start of the run that it was compared with.
    pub baseline: Option<String>,
    /// The baseline's cases that this run lacks.
    pub missing: Vec<String>,
    pub cases: Vec<CaseResult>,
    pub iotlb: Vec<Probe>,
    /// What was skipped outside the cases.
    #[serde(default)]
    pub notes: Vec<String>,
    /// The charts that the profile describes.
    #[serde(default)]
    pub figures: Vec<Figure>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Machine {
    pub kernel: String,
    pub cpu: String,
    pub cpus: usize,
    pub iommus: Vec<String>,
}
