//! What fio calls: the table that it loads, and the hooks in it.
#![allow(unsafe_code)]

mod boundary;
mod hooks;
mod ops;
mod zone_hooks;
