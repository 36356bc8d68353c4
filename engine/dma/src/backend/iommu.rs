//! What VFIO's container and IOMMUFD have in common.

use std::{fs::File, io, ops::Range, ptr::NonNull};

use crate::{Iova, Result, pci::Function, protection::Access};

/// The kernel's interface to one IOMMU address space.
pub(super) trait Iommu: Send {
    /// Attaches `function` to the address space, and returns the function's VFIO device file.
    fn attach(&mut self, function: &Function) -> Result<File>;
    /// The IOVA ranges that all attached devices can use.
    fn usable_ranges(&self) -> io::Result<Vec<Range<Iova>>>;
    fn map(&self, memory: NonNull<[u8]>, iova: Iova, access: Access) -> io::Result<()>;
    /// Unmaps `bytes` at `iova`, and returns how many bytes the kernel really unmapped.
    fn unmap(&self, iova: Iova, bytes: u64) -> io::Result<u64>;
}
