//! Carries a plan out on drives.

mod binding;
mod conditioning;
mod engines;
pub mod machine;
mod net;
pub mod operator;
mod probes;
mod repeat;
pub mod runner;
mod testbed;
