//! Helpers that every hook needs at the boundary between fio's C code and our Rust code.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::OnceLock,
};

/// The address of our table of hooks. It is set when fio first loads the engine.
pub static OPS: OnceLock<usize> = OnceLock::new();

/// The address of the table of hooks that we gave to fio. Every job that uses this engine must
/// point to that table.
pub fn ops_address() -> usize {
    *OPS.get().expect("fio calls only what is in the table")
}

/// Runs `hook`, and returns `on_panic` if it panics, because a panic must not unwind into C.
#[inline]
pub fn guarded<T>(on_panic: T, hook: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(hook)).unwrap_or(on_panic)
}
