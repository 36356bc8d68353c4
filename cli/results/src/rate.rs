//! How well a workload kept to its rate.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom_base::units::grouped;

use crate::workload::{keys::Workload, pattern::RateProcess};

/// A workload has missed its rate if it completed less than this percentage of the I/Os that were
/// due.
const MIN_DONE_PERCENT: u128 = 95;
/// fio rounds its times to whole milliseconds.
const ROUNDING_SECONDS: f64 = 1e-3;

/// How well a workload kept to its rate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RateFigures {
    pub due_ios: u64,
    pub done_ios: u64,
    /// Whether the rate was missed: `done_ios` is less than 95% of `due_ios`.
    pub missed: bool,
}

impl RateFigures {
    pub fn new(due_ios: u64, done_ios: u64) -> Self {
        let missed = 100 * u128::from(done_ios) < MIN_DONE_PERCENT * u128::from(due_ios);
        Self { due_ios, done_ios, missed }
    }

    /// Estimates the figures for jobs that did not record when their I/Os were due. The estimated
    /// number of due I/Os is a lower bound.
    pub fn estimate(expected_ios: f64, jobs: usize, process: RateProcess, done_ios: u64) -> Self {
        let by_chance = match process {
            RateProcess::Linear => 0.0,
            // A Poisson count seldom falls three standard deviations below its mean.
            RateProcess::Poisson => 3.0 * expected_ios.sqrt(),
        };
        // Each job's last I/O may have been due just as it stopped.
        Self::new(((expected_ios - by_chance - jobs as f64) as u64).max(done_ios), done_ios)
    }
}

impl fmt::Display for RateFigures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (done, due) = (grouped(self.done_ios), grouped(self.due_ios));
        write!(f, "{done} of the {due} I/Os that were due were done")
    }
}

impl Workload {
    /// Estimates how well the jobs on `drives` drives kept to the rate, if the workload has one.
    /// This is for fio and vroom 0.1.0, which do not record when an I/O was due.
    pub fn estimate_rate(
        &self,
        drives: usize,
        seconds: f64,
        min_latency_ns: f64,
        done_ios: u64,
    ) -> Option<RateFigures> {
        let jobs = self.numjobs.saturating_mul(drives);
        // The measured time includes the wait for the last I/O to complete. Subtract that wait,
        // because no further I/Os were due during it.
        let sending_seconds = (seconds - min_latency_ns / 1e9 - ROUNDING_SECONDS)
            .min(self.runtime.map_or(f64::INFINITY, |runtime| runtime.as_secs_f64()));
        let expected_ios = sending_seconds.max(0.0) * self.iops_per_job()? as f64 * jobs as f64;
        Some(RateFigures::estimate(expected_ios, jobs, self.rate_process, done_ios))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_missed_below_95_percent() {
        assert!(!RateFigures::new(1000, 950).missed && RateFigures::new(1000, 949).missed);
        let missed = |process| RateFigures::estimate(400.0, 1, process, 360).missed;
        assert!(missed(RateProcess::Linear) && !missed(RateProcess::Poisson));
    }
}
