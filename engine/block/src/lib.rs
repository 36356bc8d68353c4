//! A Linux block device on a drive, through ublk.
//!
//! A [`Preparation`] is made before the drive is opened, and then starts a [`BlockDevice`] on the
//! drive. Each of the device's queues has a thread that relays the kernel's requests to its own
//! NVMe queue pair. Programs use this crate through `vroom`, which checks the user's consent to
//! write.
//!
//! This crate is a part of `vroom`, and no safe API by itself. It trusts its callers in ways that
//! `unsafe` does not mark, so only what `vroom` lets a program do is sound.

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
