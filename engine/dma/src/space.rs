//! What an address space must do, whichever backend provides it.
#![allow(unsafe_code)]

use std::sync::Arc;

use crate::{
    Context, Error, Iova, Mapping, PageSize, Result,
    protection::{Mapper, Protection},
};

/// Every backend keeps aligned segments of at least this size contiguous for the device.
pub const MIN_SEGMENT_BYTES: usize = PageSize::Size2M.bytes();

/// Memory that devices can reach, in segments that are each contiguous for them.
pub struct Mapped {
    /// The memory as the CPU sees it.
    pub memory: Mapping,
    /// The device's address of each segment.
    pub segments: Vec<Iova>,
    /// The base-2 logarithm of a segment's size, which is at least [`MIN_SEGMENT_BYTES`].
    pub segment_shift: u32,
}

impl Mapped {
    /// Memory that is one segment, at `iova`.
    pub fn contiguous(memory: Mapping, iova: Iova) -> Self {
        Self { memory, segments: vec![iova], segment_shift: usize::BITS - 1 }
    }
}

/// A DMA address space.
///
/// # Safety
/// The addresses that `map` returns must lead to its memory, and nowhere else, until `unmap`.
pub unsafe trait Backend: Send + Sync {
    /// Obtains `bytes` of memory, a multiple of the page size, and maps it for every device.
    fn map(&self, bytes: usize, page_size: PageSize, node: Option<u32>) -> Result<Mapped>;

    /// Takes the memory away from the devices.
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

    /// A mapper with which one thread can map up to `depth` buffers from `obtain` at once, each for
    /// one I/O.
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

// SAFETY: no device joins this address space, so its addresses lead nowhere.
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
