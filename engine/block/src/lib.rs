//! A Linux block device on a drive, through ublk.
//!
//! A [`Preparation`] comes before the drive is opened, and starts a [`BlockDevice`] on it. Each of
//! the device's queues is a thread that relays the kernel's requests to a queue pair of its own.
//! Programs use this through the crate `vroom`, which asks for consent.

mod counters;
mod device;
mod fingerprint;
mod limits;
mod options;
mod pace;
mod preparation;
mod relay;
mod takeover;
mod threads;
mod ublk;

pub use counters::{Counter, Counters};
pub use device::BlockDevice;
pub use fingerprint::Backing;
pub use options::ServeOptions;
pub use preparation::{Preparation, give_up};
