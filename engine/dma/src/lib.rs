//! User-space access to a PCI device: its registers, memory that it can reach, and the changes to
//! the machine that make both possible. Nothing here knows NVMe.
//!
//! A [`Domain`] is one DMA address space. Attach devices to it, and allocate [`Buffer`]s that all
//! of them can reach.

pub mod backend;
mod buffer;
pub mod child;
mod domain;
mod error;
mod host;
pub mod hugepages;
pub mod mmio;
mod page;
pub mod pci;
pub mod processes;
pub mod protection;
mod ranges;
mod region;
pub mod setup;
mod sys;
pub mod units;

pub use buffer::{Buffer, MemoryHold};
pub use domain::{Domain, DomainId};
pub use error::{Context, Error, Result};
pub use host::Host;
pub use page::PageSize;
pub use sys::Mapping;

/// An address as a device sees it.
pub type Iova = u64;
