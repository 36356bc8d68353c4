//! vroomctl on the emulator. Nothing here names a real device.

mod bench;
#[path = "../common/mod.rs"]
mod common;
mod copy;
mod usage;
