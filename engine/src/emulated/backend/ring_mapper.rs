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
    /// The number of this burst, and for each entry, of the burst that last cleared it.
    burst: u64,
    cleared_in_burst: Vec<u64>,
    /// The memory behind the entries of this burst, which the IOTLB may still have.
    unmapped: Vec<MemoryHold>,
}

impl RingMapper {
    pub fn new(backend: Arc<EmulatedBackend>, depth: usize) -> Option<Self> {
        // With room to spare, a slow command seldom stands in the way of the tail.
        let entries = 2 * depth;
        let (table, cleared_in_burst) = (backend.ring_iommu().add_ring(entries)?, vec![0; entries]);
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

// SAFETY: an entry leads to exactly one window, whose memory is held until the invalidation.
unsafe impl Mapper for RingMapper {
    unsafe fn map(&mut self, window: NonNull<[u8]>, access: Access) -> io::Result<Iova> {
        // The paper assumes that unmapping is in order. NVMe's is not, so live entries are passed
        // over, and before any entry comes round again, the IOTLB must have forgotten it.
        for _ in 0..if window.len() <= MAX_MAPPING_BYTES { self.entries } else { 0 } {
            let entry = self.tail;
            self.tail = if entry + 1 == self.entries { 0 } else { entry + 1 };
            if !self.table.is_valid(entry) {
                if self.cleared_in_burst[entry] == self.burst {
                    self.end_burst();
                }
                // SAFETY: the caller keeps the memory.
                return Ok(unsafe {
                    self.table.set(entry, window.cast(), window.len(), for_emulator(access))
                });
            }
        }
        Err(io::ErrorKind::AddrNotAvailable.into())
    }

    unsafe fn unmap(&mut self, _: NonNull<[u8]>, iova: Iova, hold: MemoryHold) -> io::Result<()> {
        self.cleared_in_burst[self.table.clear(iova)] = self.burst;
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
        self.backend.ring_iommu().remove_ring(&self.table);
    }
}
