//! Keeps the memory that a queue uses registered with its io_uring, so that the kernel need not pin
//! it for each command.

use std::{ptr, sync::Arc};

use io_uring::Submitter;
use vroom_dma::backend::{ProcessMemory, ProcessRegion};

pub const SLOTS: u32 = 1024;
/// The kernel's limit on the size of one registered buffer.
const MAX_BYTES: u64 = 1 << 30;

pub struct Registered {
    memory: Arc<ProcessMemory>,
    /// The value of `memory.unmappings()` at the last call of `forget_unmapped`.
    unmappings: u64,
    /// The regions in use, sorted by address. Each has its slot in the io_uring's buffer table, or
    /// `None` if the region could not be registered.
    regions: Vec<(ProcessRegion, Option<u16>)>,
    free_slots: Vec<u16>,
}

impl Registered {
    pub fn new(memory: Arc<ProcessMemory>) -> Self {
        Self {
            memory,
            unmappings: 0,
            regions: Vec::new(),
            free_slots: (0..SLOTS as u16).rev().collect(),
        }
    }

    /// Unregisters the regions that have been unmapped. Call this before each batch: a new mapping
    /// can reuse the addresses of a registered one, and the kernel would go on using the old pages.
    pub fn forget_unmapped(&mut self, submitter: &Submitter) {
        let unmappings = self.memory.unmappings();
        if std::mem::replace(&mut self.unmappings, unmappings) == unmappings {
            return;
        }
        let is_gone = |(region, _): &mut (ProcessRegion, _)| {
            self.memory.region_at(region.start) != Some(*region)
        };
        for slot in self.regions.extract_if(.., is_gone).filter_map(|(_, slot)| slot) {
            // If this fails, the pages stay pinned until the slot is used again.
            let _ = set(submitter, slot, ptr::null_mut(), 0);
            self.free_slots.push(slot);
        }
    }

    /// Returns the index, in the io_uring's buffer table, of the memory region that contains
    /// `address`. A region is registered on first use. Returns `None` if the region cannot be
    /// registered.
    pub fn slot_for(&mut self, address: u64, submitter: &Submitter) -> Option<u16> {
        let index =
            self.regions.partition_point(|(region, _)| region.start + region.bytes <= address);
        if let Some((_, slot)) =
            self.regions.get(index).filter(|(region, _)| region.start <= address)
        {
            return *slot;
        }
        let region = self.memory.region_at(address)?;
        let start = ptr::with_exposed_provenance_mut(region.start as usize);
        let slot = self.free_slots.pop_if(|slot| {
            region.bytes <= MAX_BYTES && set(submitter, *slot, start, region.bytes as usize).is_ok()
        });
        self.regions.insert(index, (region, slot));
        slot
    }
}

/// Registers memory in a slot or, with a null pointer, empties the slot.
#[allow(unsafe_code)]
pub fn set(
    submitter: &Submitter,
    slot: u16,
    start: *mut libc::c_void,
    bytes: usize,
) -> std::io::Result<()> {
    let memory = [libc::iovec { iov_base: start, iov_len: bytes }];
    // SAFETY: registering only pins the memory. The kernel accesses a range of it only for a
    // command, and that command's queue owns the range.
    unsafe { submitter.register_buffers_update(slot.into(), &memory, None) }
}
