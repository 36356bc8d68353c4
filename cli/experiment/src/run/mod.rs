//! Carries a plan out on drives.

mod binding;
mod conditioning;
mod engines;
mod health;
pub mod machine;
mod net;
pub mod operator;
mod probes;
mod repeat;
pub mod runner;
pub mod stage;
mod testbed;
