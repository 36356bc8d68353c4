//! Runs a workload through fio, with the same pattern as our own.

pub mod arguments;
mod counts;
pub mod figures;
pub mod installation;
pub mod process;
