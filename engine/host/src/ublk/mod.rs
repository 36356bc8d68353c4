//! The control side of the kernel's ublk driver: making, asking and removing block devices. Nothing
//! here knows NVMe.

pub mod abi;
mod control;
mod requirements;

pub use self::{control::Control, requirements::open_for_serving};
