//! What the NVMe specifications define, with their abbreviations. Nothing here does I/O.

pub(crate) mod command;
mod fields;
mod identify;
mod identify_fields;
pub(crate) mod registers;
mod status;

pub use identify::{IdentifyController, IdentifyNamespace, LbaFormat};
pub(crate) use identify::{NvmLimits, command_set_of};
pub use status::Status;

/// The memory page size that we set in CC.MPS, whatever the CPU's or the IOMMU's is.
pub(crate) const PAGE_BYTES: usize = 4096;
