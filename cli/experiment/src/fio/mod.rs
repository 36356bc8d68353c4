//! Runs a workload through fio, so that it makes the same I/O as the native engine.

pub mod arguments;
mod engine_counts;
pub mod installation;
pub mod process;
mod report;
pub mod translation;
