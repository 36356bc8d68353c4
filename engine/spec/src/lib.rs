//! What the NVMe specifications define, with their abbreviations. Nothing here does I/O.

#![allow(missing_docs)]

mod capabilities;
pub mod command;
mod event;
mod feature;
mod fields;
mod identify;
mod identify_fields;
pub mod logs;
pub mod register_fields;
pub mod registers;
mod status;

pub use event::AsyncEvent;
pub use feature::{Feature, celsius};
pub use identify::{HostMemoryWish, IdentifyController, IdentifyNamespace, LbaFormat, PowerState};
pub use identify::{NvmLimits, command_set_of};
pub use logs::{ErrorEntry, FirmwareLog, SelfTestLog, SelfTestResult, SmartLog};
pub use register_fields::{FieldDump, RegisterDump};
pub use status::Status;

/// The memory page size that we set in CC.MPS, whatever the CPU's or the IOMMU's is.
pub const PAGE_BYTES: usize = 4096;

/// A logical block address: the number of a block in its namespace.
pub type Lba = u64;
