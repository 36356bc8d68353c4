//! Strict and deferred mapping on an IOMMU with page tables.

use std::{io, ops::Range, ptr::NonNull, sync::Arc};

use super::{Access, LinearAllocator, Mapper, Protection};
use crate::{Iova, MemoryHold};

/// How many unmappings the deferred mode collects before it flushes them together. Linux used the
/// same number.
pub const DEFERRED_BATCH: usize = 250;
const MAX_CHUNK_BYTES: u64 = 16 << 20;

/// An IOMMU whose mappings can change for every I/O.
///
/// # Safety
/// `reserve` must return addresses that nothing else uses, and the other methods must behave as
/// documented.
pub unsafe trait PageTables: Send + Sync {
    /// The IOMMU's page size.
    fn page_bytes(&self) -> usize;

    /// The address allocator that all mappers of this IOMMU share in the linear modes.
    fn linear_allocator(&self) -> &LinearAllocator;

    /// Reserves an IOVA range of `bytes` for the caller, and returns its start.
    fn reserve(&self, bytes: u64) -> io::Result<Iova>;

    /// Frees an IOVA range that `reserve` returned.
    ///
    /// # Safety
    /// The range must be one that `reserve` gave the caller, and nothing may be mapped in it.
    unsafe fn release(&self, range: Range<Iova>);

    /// Maps whole pages.
    ///
    /// # Safety
    /// The addresses must be reserved for the caller, and the memory must stay valid until those
    /// addresses have been passed to `unmap` or `flush`.
    unsafe fn map(&self, iova: Iova, memory: NonNull<[u8]>, access: Access) -> io::Result<()>;

    /// Removes the mappings in the range, and invalidates them in the IOTLB.
    ///
    /// # Safety
    /// The addresses must be reserved for the caller.
    unsafe fn unmap(&self, range: Range<Iova>) -> io::Result<()>;

    /// Removes the mappings in the range without invalidating the IOTLB. VFIO cannot do that, so by
    /// default this does nothing and `flush` does all the work.
    ///
    /// # Safety
    /// The addresses must be reserved for the caller.
    unsafe fn retire(&self, _range: Range<Iova>) {}

    /// Makes ranges that were passed to `retire` unreachable for the device.
    ///
    /// # Safety
    /// The addresses must be reserved for the caller.
    unsafe fn flush(&self, ranges: &[Range<Iova>]) -> io::Result<()> {
        // SAFETY: `unmap` has the same safety requirements as this method.
        ranges.iter().try_for_each(|range| unsafe { self.unmap(range.clone()) })
    }
}

/// The mapper for the strict and deferred modes.
///
/// A *place* is a range of device addresses whose size is a power of two. The mapper keeps a stack
/// of free places for each size, so it allocates in constant time. The linear modes use the
/// [`LinearAllocator`] instead.
pub struct PagedMapper {
    tables: Arc<dyn PageTables>,
    page_bytes: usize,
    defers: bool,
    is_linear: bool,
    free_by_size: [Vec<Iova>; 64],
    chunks: Vec<Range<Iova>>,
    retired: Vec<(Range<Iova>, MemoryHold)>,
}

impl PagedMapper {
    /// A mapper for one of the strict or deferred modes.
    pub fn new(tables: Arc<dyn PageTables>, protection: Protection) -> Self {
        Self {
            page_bytes: tables.page_bytes(),
            tables,
            defers: matches!(protection, Protection::Deferred | Protection::DeferredLinear),
            is_linear: matches!(protection, Protection::StrictLinear | Protection::DeferredLinear),
            free_by_size: [const { Vec::new() }; 64],
            chunks: Vec::new(),
            retired: Vec::new(),
        }
    }

    /// The whole pages that hold the window, and the window's offset in the first of them.
    fn pages_of(&self, window: NonNull<[u8]>) -> (NonNull<[u8]>, u64) {
        let page = self.page_bytes;
        let start = window.cast::<u8>();
        let offset = start.addr().get() & (page - 1);
        // SAFETY: the window lies in a mapping of whole pages, so the start of its first page is in
        // that mapping too.
        let first = unsafe { start.sub(offset) };
        let bytes = (offset + window.len() + page - 1) & !(page - 1);
        (NonNull::slice_from_raw_parts(first, bytes), offset as u64)
    }

    fn stack(&mut self, place_bytes: u64) -> &mut Vec<Iova> {
        &mut self.free_by_size[place_bytes.trailing_zeros() as usize % 64]
    }

    fn take_place(&mut self, place_bytes: u64) -> io::Result<Iova> {
        self.stack(place_bytes).pop().map_or_else(|| self.take_new_place(place_bytes), Ok)
    }

    /// Allocates an IOVA range of `place_bytes` when the stack of free ranges of that size is
    /// empty. In the linear modes the stacks are always empty.
    #[inline(never)]
    fn take_new_place(&mut self, place_bytes: u64) -> io::Result<Iova> {
        if self.is_linear {
            let reserve = |bytes| self.tables.reserve(bytes);
            return self.tables.linear_allocator().take(place_bytes, reserve);
        }
        let bytes = (256 * place_bytes).min(MAX_CHUNK_BYTES).max(place_bytes);
        let start = self.tables.reserve(bytes)?;
        self.chunks.push(start..start + bytes);
        let others = (1..bytes / place_bytes).rev().map(|place| start + place * place_bytes);
        self.stack(place_bytes).extend(others);
        Ok(start)
    }

    #[inline(always)]
    fn free_place(&mut self, place: Range<Iova>) {
        if self.is_linear {
            self.tables.linear_allocator().give_back(place.start)
        } else {
            self.stack(place.end - place.start).push(place.start)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        // Merge adjacent IOVA ranges, so that each merged range takes only one call to flush.
        self.retired.sort_unstable_by_key(|(place, _)| place.start);
        let runs = self.retired.chunk_by(|(a, _), (b, _)| a.end == b.start);
        let runs: Vec<_> = runs.map(|run| run[0].0.start..run[run.len() - 1].0.end).collect();
        // SAFETY: these IOVA ranges were reserved for this mapper.
        unsafe { self.tables.flush(&runs) }?;
        while let Some((place, _memory)) = self.retired.pop() {
            self.free_place(place);
        }
        Ok(())
    }
}

// SAFETY: each window gets its own place (range of device addresses). After a deferred unmapping,
// the mapper holds the window's memory until the flush.
unsafe impl Mapper for PagedMapper {
    unsafe fn map(&mut self, window: NonNull<[u8]>, access: Access) -> io::Result<Iova> {
        let (pages, offset) = self.pages_of(window);
        let place_bytes = pages.len().next_power_of_two() as u64;
        let place = self.take_place(place_bytes)?;
        // SAFETY: the caller keeps the memory valid while it is mapped.
        unsafe { self.tables.map(place, pages, access) }
            .inspect_err(|_| self.free_place(place..place + place_bytes))?;
        Ok(place + offset)
    }

    unsafe fn unmap(
        &mut self,
        window: NonNull<[u8]>,
        iova: Iova,
        hold: MemoryHold,
    ) -> io::Result<()> {
        let (pages, offset) = self.pages_of(window);
        let start = iova - offset;
        let place_bytes = pages.len().next_power_of_two() as u64;
        if !self.defers {
            // SAFETY: this IOVA range was reserved for this mapper.
            unsafe { self.tables.unmap(start..start + place_bytes) }?;
            self.free_place(start..start + place_bytes);
            return Ok(());
        }
        // SAFETY: this IOVA range was reserved for this mapper.
        unsafe { self.tables.retire(start..start + place_bytes) };
        self.retired.push((start..start + place_bytes, hold));
        if self.retired.len() >= DEFERRED_BATCH { self.flush() } else { Ok(()) }
    }
}

impl Drop for PagedMapper {
    fn drop(&mut self) {
        if self.flush().is_err() {
            return std::mem::forget(std::mem::take(&mut self.retired));
        }
        // Release the reserved IOVA ranges (`chunks`) only if every address in them is free. A
        // buffer that was never taken back from the device is still mapped, so its address must not
        // be reused.
        let free =
            (0..).zip(&self.free_by_size).map(|(shift, stack)| (stack.len() as u64) << shift);
        if free.sum::<u64>() == self.chunks.iter().map(|chunk| chunk.end - chunk.start).sum() {
            // SAFETY: this mapper reserved the IOVA ranges in `chunks`, and nothing is mapped in
            // them.
            self.chunks.drain(..).for_each(|chunk| unsafe { self.tables.release(chunk) });
        }
    }
}
