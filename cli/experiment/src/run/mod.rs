//! Carries a plan out on drives.

mod binding;
mod conditioning;
mod engines;
mod fit;
mod health;
pub mod machine;
mod net;
pub mod operator;
mod order;
mod probes;
mod repeat;
mod resume;
pub mod runner;
pub mod stage;
mod testbed;
