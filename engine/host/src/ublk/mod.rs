//! The control side of the kernel's ublk driver: creating, querying and removing block devices.
//! Nothing here is specific to NVMe.

pub mod abi;
mod control;
mod requirements;

pub use self::{control::Control, requirements::open_for_serving};
