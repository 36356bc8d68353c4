//! The small types that every other crate shares: units, text that is safe to show, a [`Problem`]
//! with its fix, and a [`Choice`] that may be left to the driver. Nothing here does I/O.
#![forbid(unsafe_code)]

mod choice;
mod host_error;
mod pci_address;
mod problem;
pub mod units;

pub use choice::Choice;
pub use host_error::{Context, HostError};
pub use pci_address::PciAddress;
pub use problem::Problem;

/// An I/O virtual address: the address of memory as a device sees it.
pub type Iova = u64;
