//! Preparing a machine: [`checks`] that change nothing, and [`Change`]s that can be undone.

mod change;
pub mod checks;

pub use change::{Change, driver_is_loaded};
