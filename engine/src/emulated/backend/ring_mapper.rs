//! The driver's side of the ring IOMMU.

use std::{io, ptr::NonNull, sync::Arc};

use super::{EmulatedBackend, MAX_MAPPING_BYTES, for_emulator};
use crate::{
    dma::{
        Iova, MemoryHold,
        protection::{Access, Mapper},
    },
    emulator::FlatTable,
};

pub struct RingMapper {
    backend: Arc<EmulatedBackend>,
    table: Arc<FlatTable>,
    entries: usize,
    tail: usize,
    /// The sequence number of the current burst. A burst is a series of unmappings that one IOTLB
    /// invalidation covers.
    burst: u64,
    /// For each table entry, the number of the burst in which it was last cleared.
    cleared_in_burst: Vec<u64>,
    /// The memory that was unmapped in this burst. It is kept alive because the IOTLB may still
    /// cache translations for it.
    unmapped: Vec<MemoryHold>,
}

impl RingMapper {
    pub fn new(backend: Arc<EmulatedBackend>, depth: usize) -> Option<Self> {
        // The table has twice as many entries as are needed, so that the tail seldom wraps around
        // to an entry that a slow command still uses.
        let entries = 2 * depth;
        let table = backend.ring_iommu().add_ring(entries)?;
        let cleared_in_burst = vec![0; entries];
        Some(Self {
            backend,
            table,
            entries,
            tail: 0,
            burst: 1,
            cleared_in_burst,
            unmapped: Vec::new(),
        })
    }
}

// SAFETY: each table entry maps exactly one buffer's window (the part of the buffer used for I/O),
// and that memory is kept alive until the IOTLB is invalidated.
unsafe impl Mapper for RingMapper {
    unsafe fn map(&mut self, window: NonNull<[u8]>, access: Access) -> io::Result<Iova> {
        // The ring IOMMU's design (Malka et al.) assumes that buffers are unmapped in order, but
        // NVMe commands complete in any order. So skip entries that are still in use. Also
        // invalidate the IOTLB before reusing an entry that was cleared in the current burst of
        // unmappings.
        for _ in 0..if window.len() <= MAX_MAPPING_BYTES { self.entries } else { 0 } {
            let entry = self.tail;
            self.tail = if entry + 1 == self.entries { 0 } else { entry + 1 };
            if !self.table.is_valid(entry) {
                if self.cleared_in_burst[entry] == self.burst {
                    self.end_burst();
                }
                // SAFETY: the caller keeps the memory valid while it is mapped.
                return Ok(unsafe {
                    self.table.set(entry, window.cast(), window.len(), for_emulator(access))
                });
            }
        }
        Err(io::ErrorKind::AddrNotAvailable.into())
    }

    unsafe fn unmap(&mut self, _: NonNull<[u8]>, iova: Iova, hold: MemoryHold) -> io::Result<()> {
        // SAFETY: the caller has got this address from our `map`.
        let entry = unsafe { self.table.clear(iova) };
        self.cleared_in_burst[entry] = self.burst;
        self.unmapped.push(hold);
        Ok(())
    }

    fn end_burst(&mut self) {
        self.backend.ring_iommu().invalidate(&self.table);
        self.unmapped.clear();
        self.burst += 1;
    }
}

impl Drop for RingMapper {
    fn drop(&mut self) {
        // SAFETY: this mapper owns the ring, and nothing uses the ring after the mapper is dropped.
        unsafe { self.backend.ring_iommu().remove_ring(&self.table) };
    }
}
