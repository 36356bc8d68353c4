//! `libvroom_fio.so`: the vroom driver as an external engine for stock fio.
//!
//! The `entry` module has the functions that fio calls, and the `abi` module gives access to fio's
//! structures. Only those two modules use `unsafe`.

mod abi;
mod consent;
mod counts;
mod demand;
mod device;
mod devices;
mod entry;
mod job;
mod metadata;
mod names;
mod numa;
mod offload;
mod option_table;
mod options;
mod port;
mod registry;
mod settings;
mod zones;

/// Every error in this crate ends up as a line in fio's log, so only its message matters.
type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;
