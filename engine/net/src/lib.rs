//! A safe, poll-mode, zero-copy driver for Intel's 82574L network card, which is QEMU's `e1000e`.
//!
//! A [`Packet`] comes from a [`Pool`], and belongs to a ring for as long as the [`Card`] can reach
//! it. Cards in one DMA domain share a pool, so one card can send a packet that another has
//! received.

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
