//! What the NVMe specifications define, with their abbreviations. Nothing here does I/O.

pub mod command;
mod event;
pub mod fdp;
mod feature;
mod feature_data;
pub mod firmware;
mod identify;
pub mod logs;
pub mod metadata;
pub mod namespaces;
pub mod register_fields;
pub mod registers;
mod status;
mod wire;
pub mod zones;

pub use event::AsyncEvent;
pub use feature::{Feature, celsius};
pub use feature_data::{HostMemoryAttributes, PowerTransition, Timestamp};
pub use identify::{
    AtomicBoundary, HostMemoryBufferSize, IdentifyController, IdentifyNamespace, LbaFormat,
    PowerState,
};
pub use identify::{NvmLimits, command_set_of};
pub use logs::{ErrorEntry, FirmwareLog, SelfTestLog, SelfTestResult, SmartFields, SmartLog};
pub use register_fields::{FieldDump, RegisterDump};
pub use status::Status;
pub use wire::{U16, U32, U128};

/// The memory page size that we set in CC.MPS, whatever the CPU's or the IOMMU's is.
pub const PAGE_BYTES: usize = 4096;

/// A logical block address: the number of a block in its namespace.
pub type Lba = u64;
