//! A workload for drives: its keys, the values that they take, and the rules between them.

mod derived;
pub mod distribution;
pub mod keys;
pub mod pattern;
pub mod shares;
pub mod values;

use vroom_error::{Error, Result};

/// Refuses a request with this cause and fix, unless the condition holds.
pub fn require(holds: bool, cause: &str, fix: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(cause, fix)) }
}
