//! A workload for drives: its keys, the values that they take, and the rules between them.

mod derived;
pub mod distribution;
pub mod keys;
pub mod pattern;
pub mod shares;
pub mod values;

use vroom_error::{Error, Result};

/// Returns an error with this `cause` and `fix` if `holds` is false.
pub fn require(holds: bool, cause: &str, fix: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(cause, fix)) }
}
