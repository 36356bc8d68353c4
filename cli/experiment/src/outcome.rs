//! What an engine returns for one run of a workload.

use vroom_results::{DiskSample, Warning};

pub struct Outcome<S = DiskSample> {
    pub sample: S,
    pub warnings: Vec<Warning>,
    /// The first error, in words.
    pub failure: Option<String>,
}
