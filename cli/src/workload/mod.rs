//! Generating load and measuring it.

mod args;
mod job;
mod offsets;
mod pattern;
mod prepare;
mod random;
mod result;
mod runner;
mod tally;
mod verify;

pub use args::{Workload, WorkloadArgs};
pub use prepare::prepare;
pub use result::BenchResult;
pub use tally::{Figures, Latency};
