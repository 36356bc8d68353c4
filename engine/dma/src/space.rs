//! What an address space must do, whichever backend provides it.
#![allow(unsafe_code)]

use std::sync::Arc;

use crate::{
    Context, Error, Iova, Mapping, PageSize, Result,
    protection::{Mapper, Protection},
};

/// The smallest size of a segment, which is an aligned range of memory that is contiguous in the
/// device's address space. Every backend guarantees at least this size.
pub const MIN_SEGMENT_BYTES: usize = PageSize::Size2M.bytes();

/// Memory that is mapped for devices. It consists of segments, each of which is contiguous in the
/// devices' address space.
pub struct Mapped {
    /// The memory as the CPU sees it.
    pub memory: Mapping,
    /// The device's address of each segment.
    pub segments: Vec<Iova>,
    /// The base-2 logarithm of a segment's size, which is at least [`MIN_SEGMENT_BYTES`].
    pub segment_shift: u32,
}

impl Mapped {
    /// Describes memory that devices see as one contiguous range, starting at `iova`.
    pub fn contiguous(memory: Mapping, iova: Iova) -> Self {
        Self { memory, segments: vec![iova], segment_shift: usize::BITS - 1 }
    }
}

/// A DMA address space.
///
/// # Safety
/// Until `unmap` is called, the device addresses that `map` returns must refer to the memory that
/// it returns, and to no other memory.
pub unsafe trait Backend: Send + Sync {
    /// Obtains `bytes` of memory, a multiple of the page size, and maps it for every device.
    fn map(&self, bytes: usize, page_size: PageSize, node: Option<u32>) -> Result<Mapped>;

    /// Unmaps the memory, so that the devices can no longer reach it.
    ///
    /// # Safety
    /// This address space must have mapped the memory, and its addresses must never be given to a
    /// device again.
    unsafe fn unmap(&self, mapped: &Mapped) -> Result<()>;

    /// Maps whole pages that the program has obtained by itself.
    fn map_existing(&self, _memory: Mapping) -> Result<Mapped> {
        Err(Error::not_ready(
            "without an IOMMU, a drive can use only the driver's own hugepages",
            "allocate buffers from the drive, or use vfio or iommufd",
        ))
    }

    /// Obtains the same kind of memory as `map`, but does not map it for any device.
    fn obtain(&self, _bytes: usize, _page_size: PageSize, _node: Option<u32>) -> Result<Mapping> {
        Err(needs_iommu())
    }

    /// Creates a mapper for one thread. It can have up to `depth` buffers mapped at once, each for
    /// one I/O. The buffers' memory must come from `obtain`.
    fn mapper(self: Arc<Self>, _protection: Protection, _depth: usize) -> Result<Box<dyn Mapper>> {
        Err(needs_iommu())
    }
}

fn needs_iommu() -> Error {
    Error::malformed("without an IOMMU, the only protection mode is static")
}

/// A backend whose memory is not mapped for any device. It obtains the memory from the given
/// backend or, without one, uses ordinary memory.
pub(crate) struct Unmapped(pub Option<Arc<dyn Backend>>);

// SAFETY: no device is attached to this address space, so its addresses are never used for DMA.
unsafe impl Backend for Unmapped {
    fn map(&self, bytes: usize, page_size: PageSize, node: Option<u32>) -> Result<Mapped> {
        let memory = match &self.0 {
            Some(backend) => backend.obtain(bytes, page_size, node)?,
            None => Mapping::anonymous(bytes, page_size).context("allocate memory")?,
        };
        self.map_existing(memory)
    }

    fn map_existing(&self, memory: Mapping) -> Result<Mapped> {
        Ok(Mapped::contiguous(memory, 0))
    }

    unsafe fn unmap(&self, _mapped: &Mapped) -> Result<()> {
        Ok(())
    }
}
