//! A poll-mode, zero-copy driver for Intel's 82574L network card, which is QEMU's `e1000e`.
//!
//! A [`Packet`] comes from a [`Pool`]. For as long as the [`Card`] can access the packet's memory,
//! one of the card's rings owns the packet. Cards in one DMA domain share a pool, so one card can
//! send a packet that another card has received.
//!
//! This crate is an internal part of `vroom`, and is not a safe API by itself. Some functions rely
//! on their callers for soundness without being marked `unsafe`, so only the uses that `vroom`'s
//! own API allows are sound.

mod card;
mod hardware;
mod options;
mod pool;
mod registers;
mod ring;

pub use card::{Card, Counters};
pub use hardware::Link;
pub use options::Options;
pub use pool::{FRAME_BYTES, Packet, Pool};
