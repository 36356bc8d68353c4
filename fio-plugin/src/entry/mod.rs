//! The engine's entry points: the table that fio loads, and the hook functions in that table.
#![allow(unsafe_code)]

mod boundary;
mod hooks;
mod ops;
mod zone_hooks;
