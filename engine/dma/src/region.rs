//! Memory that stays mapped for a domain's devices for as long as any part of it is in use.

use std::{
    mem::ManuallyDrop,
    ops::Range,
    sync::{Arc, Mutex},
};

use crate::{
    Iova,
    ranges::FreeRanges,
    space::{Backend, Mapped},
};

pub(crate) struct Region {
    /// The region's memory and its device addresses. It is `None` only while the region is being
    /// dropped.
    mapped: Option<Mapped>,
    backend: Arc<dyn Backend>,
    free: Mutex<FreeRanges>,
}

impl Region {
    pub fn new(backend: Arc<dyn Backend>, mapped: Mapped) -> Arc<Self> {
        let free = Mutex::new(FreeRanges::new(0..mapped.memory.bytes() as u64));
        Arc::new(Self { mapped: Some(mapped), backend, free })
    }

    pub fn carve(self: &Arc<Self>, bytes: usize, alignment: usize) -> Option<Extent> {
        let start = self.free.lock().unwrap().take(bytes as u64, alignment as u64)? as usize;
        Some(Extent { region: self.clone(), range: start..start + bytes })
    }

    pub fn mapped(&self) -> &Mapped {
        self.mapped.as_ref().expect("a live region is mapped")
    }

    /// The device's address for `offset`, and how many bytes from there on are contiguous for the
    /// device.
    pub fn translate(&self, offset: usize) -> (Iova, usize) {
        let Mapped { segments, segment_shift, .. } = self.mapped();
        let segment_bytes = 1usize << segment_shift;
        let within = offset & (segment_bytes - 1);
        (segments[offset >> segment_shift] + within as u64, segment_bytes - within)
    }
}

impl Drop for Region {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        // If unmapping fails, leak the memory, because memory that a device can still reach must
        // never be reused.
        if let Some(mapped) = self.mapped.take().map(ManuallyDrop::new)
            // SAFETY: the backend mapped this memory, and every buffer that held one of its device
            // addresses has been dropped.
            && unsafe { self.backend.unmap(&mapped) }.is_ok()
        {
            drop(ManuallyDrop::into_inner(mapped));
        }
    }
}

/// Exclusive ownership of a part of a region.
pub(crate) struct Extent {
    pub region: Arc<Region>,
    pub range: Range<usize>,
}

impl Drop for Extent {
    fn drop(&mut self) {
        let range = self.range.start as u64..self.range.end as u64;
        self.region.free.lock().unwrap().give_back(range);
    }
}
