//! What VFIO's container and IOMMUFD have in common.

use std::{fs::File, io, ops::Range, ptr::NonNull};

use crate::{Iova, Result, pci::Function, protection::Access};

/// The kernel's interface to one IOMMU address space.
pub(super) trait Iommu: Send {
    /// Adds `function`, and returns its VFIO device file.
    fn attach(&mut self, function: &Function) -> Result<File>;
    /// The addresses that all attached devices can use.
    fn usable_ranges(&self) -> io::Result<Vec<Range<Iova>>>;
    fn map(&self, memory: NonNull<[u8]>, iova: Iova, access: Access) -> io::Result<()>;
    /// Returns how many bytes the kernel unmapped.
    fn unmap(&self, iova: Iova, bytes: u64) -> io::Result<u64>;
}
