//! Memory for a device that stays with its kernel driver. That driver does the DMA mapping, so
//! commands simply use this process's virtual addresses.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use super::{Backend, Mapped, memory};
use crate::{
    Error, Host, Mapping, PageSize, Result,
    protection::{Mapper, Protection},
};

/// The address space of this process, and the regions of it that hold buffers.
pub struct ProcessMemory {
    host: Host,
    regions: Mutex<BTreeMap<u64, ProcessRegion>>,
    unmappings: AtomicU64,
}

/// A range of this process's memory that holds buffers. It does not compare equal to a later region
/// that reuses its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessRegion {
    /// The region's first address.
    pub start: u64,
    /// The region's length.
    pub bytes: u64,
    earlier_unmappings: u64,
}

impl ProcessMemory {
    /// Creates a `ProcessMemory` with no regions yet.
    pub fn new(host: &Host) -> Self {
        Self { host: host.clone(), regions: Mutex::default(), unmappings: 0.into() }
    }

    /// How many regions have been unmapped so far.
    pub fn unmappings(&self) -> u64 {
        self.unmappings.load(Ordering::Acquire)
    }

    /// The region that holds `address`.
    pub fn region_at(&self, address: u64) -> Option<ProcessRegion> {
        let regions = self.regions.lock().unwrap();
        let (_, region) = regions.range(..=address).next_back()?;
        (address - region.start < region.bytes).then_some(*region)
    }
}

// SAFETY: the addresses that this backend returns are the memory's own virtual addresses.
unsafe impl Backend for ProcessMemory {
    fn map(&self, bytes: usize, page_size: PageSize, node: Option<u32>) -> Result<Mapped> {
        self.map_existing(memory::obtain(
            &self.host,
            bytes,
            page_size,
            node,
            memory::ReservedBy::User,
        )?)
    }

    fn map_existing(&self, memory: Mapping) -> Result<Mapped> {
        let start = memory.start().as_ptr().expose_provenance() as u64;
        let bytes = memory.bytes() as u64;
        let region = ProcessRegion { start, bytes, earlier_unmappings: self.unmappings() };
        self.regions.lock().unwrap().insert(start, region);
        Ok(Mapped::contiguous(memory, start))
    }

    unsafe fn unmap(&self, mapped: &Mapped) -> Result<()> {
        self.regions.lock().unwrap().remove(&mapped.segments[0]);
        self.unmappings.fetch_add(1, Ordering::Release);
        Ok(())
    }

    fn mapper(self: std::sync::Arc<Self>, _: Protection, _depth: usize) -> Result<Box<dyn Mapper>> {
        Err(Error::malformed(
            "on the kernel backend the kernel maps all buffers, so the only protection mode is static",
        ))
    }
}
