//! Lets the process that holds a drive answer for it, over a Unix socket.
//!
//! The holder has a [`Holding`], and other processes reach it as a [`Holder`]. It runs the admin
//! commands that are known to change nothing, and tells of the [`Traffic`] that it publishes.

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
