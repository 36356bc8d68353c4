//! The NVMe driver: a [`Controller`], its admin queue, and a [`QueuePair`] for each thread.
//!
//! It drives any [`Device`](vroom_dma::backend::Device), and asks nobody's consent. Programs use it
//! through the crate `vroom`, which does.

#![allow(missing_docs)]

mod controller;
mod inventory;
mod kernel;
mod namespace;
mod prp;
mod queue;
mod quirks;
mod ring;
mod transport;

pub use controller::{Controller, Health, MAX_ADMIN_BYTES, Options, Shutdown, host_memory_bytes};
pub use inventory::{Inventory, NamespaceInfo, listed_ids};
pub use kernel::KernelTransport;
pub use namespace::{Direction, Namespace};
pub use queue::{Completion, QueuePair, Rejected};
pub use quirks::{Quirk, Quirks};
pub use transport::{Data, Transport, if_supported};
