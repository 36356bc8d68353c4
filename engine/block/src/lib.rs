//! A Linux block device on a drive, through ublk.
//!
//! A [`Preparation`] comes before the drive is opened, and starts a [`BlockDevice`] on it. Each of
//! the device's queues is a thread that relays the kernel's requests to a queue pair of its own.
//! Programs use this through the crate `vroom`, which asks for consent.

mod channel;
mod child;
mod counters;
mod device;
mod errno;
mod fingerprint;
mod give_up;
mod limits;
mod mounts;
mod options;
mod pace;
mod preparation;
mod process;
mod relay;
mod takeover;
mod threads;
mod wait;

pub use counters::{Counter, Counters};
pub use device::BlockDevice;
pub use fingerprint::Backing;
pub use give_up::{Abandoned, give_up};
pub use mounts::OwnMounts;
pub use options::ServeOptions;
pub use preparation::Preparation;
