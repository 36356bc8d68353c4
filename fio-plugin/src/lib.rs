//! `libvroom_fio.so`: the vroom driver as an external engine for stock fio.
//!
//! All knowledge of fio's structures, and all `unsafe`, is in `abi`. The rest is ordinary Rust.

mod abi;
mod devices;
mod job;
mod port;
mod settings;
