//! Preparing a machine: [`checks`] that change nothing, and [`Change`]s that can be undone.

mod block;
mod change;
pub mod checks;

pub use block::{loop_backing_device, reread_disk};
pub use change::{Change, attach, detach, driver_is_loaded, set_attribute};
