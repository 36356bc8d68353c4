//! Lets the process that holds a drive answer other processes' requests about that drive, over a
//! Unix socket.
//!
//! The process that holds the drive has a [`Holding`], and other processes connect to that process
//! through a [`Holder`]. The holding process runs admin commands for its clients, but only commands
//! that are known to change nothing. It also reports the [`Traffic`] that it publishes.
//!
//! This crate is an internal part of `vroom`, and is not a safe API by itself. Some functions rely
//! on their callers for soundness without being marked `unsafe`, so only the uses that `vroom`'s
//! own API allows are sound.

mod address;
mod client;
mod holding;
mod peer;
mod policy;
mod served;
mod server;
mod shared;
mod traffic;
mod wire;

pub use self::{
    address::{Address, Key},
    client::Holder,
    holding::{Holding, Publication},
    served::{Recording, ServedCommand, ServedCommands},
    traffic::{Latencies, Load, Moved, Percentiles, Rate, Traffic},
    wire::{Activity, Greeting, HeldDrive},
};
