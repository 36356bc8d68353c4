//! What fio calls: the table that it loads, and the hooks in it.
#![allow(unsafe_code)]

mod hooks;
mod ops;
mod zone_hooks;
