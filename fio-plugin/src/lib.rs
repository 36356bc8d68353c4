//! `libvroom_fio.so`: the vroom driver as an external engine for stock fio.
//!
//! All knowledge of fio's structures, and all `unsafe`, is in `abi`. The rest is ordinary Rust.

mod abi;
mod consent;
mod counts;
mod demand;
mod devices;
mod job;
mod names;
mod numa;
mod offload;
mod options;
mod port;
mod registry;
mod settings;

/// An error here ends as a line in fio's log, so only its message matters.
type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;
