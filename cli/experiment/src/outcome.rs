//! What an engine returns for one run of a workload.

use vroom_workload::Warning;

use crate::results::sample::Sample;

pub struct Outcome {
    pub sample: Sample,
    pub warnings: Vec<Warning>,
    /// The first I/O that failed.
    pub failure: Option<String>,
}
