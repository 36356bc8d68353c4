//! Carries a plan out on drives and cards.

mod binding;
mod cards;
mod conditioning;
mod engines;
mod fit;
mod health;
mod leases;
mod ledger;
pub mod machine;
pub mod operator;
mod order;
mod probes;
mod readiness;
mod repeat;
mod resume;
pub mod runner;
pub mod stage;
mod steadiness;
mod survey;
mod testbed;
