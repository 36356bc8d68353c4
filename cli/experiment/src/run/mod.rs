//! Carries a plan out on drives.

mod binding;
mod conditioning;
mod engines;
mod machine;
pub mod operator;
mod repeat;
pub mod runner;
mod testbed;
