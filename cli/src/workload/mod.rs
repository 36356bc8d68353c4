//! Generating load and measuring it.

mod args;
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

pub use args::{Access, Workload, WorkloadArgs};
pub use incidents::IommuCounts;
pub use pattern::is_blank;
pub use prepare::{QueueLimits, assign, check_cpus, check_queues, prepare};
pub use result::{
    BenchResult, EMULATED_WARNING, MAX_BLANK_SHARE, MappingFigures, blank_reads_warning,
};
pub use tally::{Figures, Latency};

const SECOND_NS: u64 = 1_000_000_000;
