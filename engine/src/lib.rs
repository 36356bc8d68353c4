//! A safe, poll-mode, zero-copy NVMe driver for user space.
//!
//! Open a [`Drive`], take a [`Namespace`] from it, and give each thread a [`QueuePair`].
//! Submitting moves a [`Buffer`] into the queue, and its [`Completion`] hands it back.
//!
//! ```
//! let drive = vroom::Drive::open(&"emu".parse()?)?;
//! let namespace = drive.namespace()?;
//! let mut queue = drive.queue_pair(32)?;
//!
//! for (tag, buffer) in (0..).zip(drive.allocate_many(32, 4096)?) {
//!     queue.submit_read(&namespace, 8 * tag, buffer, tag)?;
//! }
//! queue.ring();
//! while queue.in_flight() > 0 {
//!     if let Some(done) = queue.poll() {
//!         done.result?;
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`BlockingIo`] does the waiting for simple programs, and [`setup`] takes drives from the kernel
//! and gives them back.

mod admin;
mod blocking;
mod consent;
mod controller;
mod drive;
mod emulated;
mod error;
mod inventory;
mod namespace;
pub mod profile;
mod prp;
mod queue;
mod quirks;
mod replacement;
mod ring;
pub mod setup;
pub mod spec;
mod target;
pub mod units;

pub use admin::{
    Admin, BlockLayout, Data, Erase, Format, QueueKind, RawCommand, Sanitize, Select, SelfTest,
};
pub use blocking::{BlockingIo, TransferError};
pub use consent::ConsentNeeded;
pub use controller::{Health, Shutdown};
pub use drive::{Drive, DriveSet};
pub use error::{Error, ErrorKind, Result};
pub use inventory::{Inventory, NamespaceInfo};
pub use namespace::Namespace;
pub use queue::{Completion, Direction, QueuePair, Rejected, Rejection};
pub use replacement::Replacement;
pub use spec::Status;
pub use target::{Choice, DeviceName, Location, Target};
pub use vroom_dma::{
    self as dma, Buffer, PageSize, backend::BackendKind, pci::PciAddress, protection::Protection,
};
pub use vroom_emulator as emulator;

/// A logical block address: the number of a block in its namespace.
pub type Lba = u64;
