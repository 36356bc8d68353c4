//! Generating load and measuring it.

mod args;
mod cpus;
mod features;
pub mod footprint;
mod incidents;
mod job;
mod measured;
mod offsets;
mod pace;
mod pattern;
mod prepare;
pub mod random;
mod result;
mod runner;
mod tally;
mod verify;

pub use args::{Access, CpuList, RateProcess, Workload, WorkloadArgs};
pub use cpus::{check_cpus, node_cpus};
pub use features::DriveFeatures;
pub use incidents::IommuCounts;
pub use pace::RateFigures;
pub use pattern::is_blank;
pub use prepare::{QueueLimits, assign, prepare};
pub use result::{
    BenchResult, EMULATED_WARNING, Interval, IntervalFigures, MAX_BLANK_SHARE, MappingFigures,
    Totals, blank_reads_warning, interval_lengths,
};
pub use tally::{Figures, Latency, Tally};

const SECOND_NS: u64 = 1_000_000_000;
