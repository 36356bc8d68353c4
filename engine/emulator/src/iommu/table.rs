//! A conventional IOMMU: four levels of page tables, and an IOTLB for each page size.

#![allow(unsafe_code)]

use std::{ptr::NonNull, sync::Mutex};

use super::{IommuConfig, IommuCounters, TraceEvent, iotlb::Iotlb, spend_cycles, taking};
use crate::Access;

const ENTRIES: usize = 512;
const TOP_LEVEL: usize = 3;
const MAX_TRACE_EVENTS: usize = 1 << 18;

/// The base-2 logarithm of the bytes that one page table entry at `level` covers. An entry at level
/// 0 covers a 4 KiB page.
fn shift(level: usize) -> usize {
    12 + 9 * level
}

#[derive(Clone, Copy)]
struct Page {
    host: usize,
    allowed: Access,
}

struct Entry {
    lower: Option<Box<Table>>,
    page: Option<Page>,
    /// The IOTLB slot that last held the translation of this entry's page. The slot number is kept
    /// after unmapping, because the stale translation can still be in that slot.
    slot: usize,
}

struct Table([Entry; ENTRIES]);

impl Table {
    #[cold]
    fn new() -> Box<Self> {
        Box::new(Self([const { Entry { lower: None, page: None, slot: 0 } }; ENTRIES]))
    }

    #[inline(always)]
    fn entry(&mut self, address: u64, level: usize) -> &mut Entry {
        &mut self.0[(address >> shift(level)) as usize % ENTRIES]
    }

    #[inline(always)]
    fn insert(&mut self, address: u64, page_level: usize, page: Page) {
        let mut entry = self.entry(address, TOP_LEVEL);
        for level in (0..TOP_LEVEL).rev().take_while(|&level| level >= page_level) {
            entry = entry.lower.get_or_insert_with(Self::new).entry(address, level);
        }
        entry.page = Some(page);
        if page_level > 0 {
            entry.lower = None;
        }
    }

    /// The entry at which the walk for `address` ends, and its level.
    #[inline(always)]
    fn walk(&mut self, address: u64) -> (&mut Entry, usize) {
        let mut entry = self.entry(address, TOP_LEVEL);
        for level in (0..TOP_LEVEL).rev() {
            let Some(ref mut lower) = entry.lower else { return (entry, level + 1) };
            entry = lower.entry(address, level);
        }
        (entry, 0)
    }
}

/// A conventional IOMMU. An unmapped page stays reachable until it is invalidated in the IOTLB, or
/// evicted from it.
pub struct TableIommu {
    state: Mutex<State>,
    config: IommuConfig,
}

struct State {
    root: Box<Table>,
    /// One IOTLB for each page size.
    iotlbs: [Iotlb<Page>; 3],
    counters: IommuCounters,
    trace: Option<Vec<TraceEvent>>,
}

#[inline(always)]
fn record(trace: &mut Option<Vec<TraceEvent>>, event: TraceEvent) {
    #[cold]
    fn push(trace: &mut Vec<TraceEvent>, event: TraceEvent) {
        trace.extend((trace.len() < MAX_TRACE_EVENTS).then_some(event));
    }
    if let Some(trace) = trace {
        push(trace, event);
    }
}

impl TableIommu {
    pub(super) fn new(config: IommuConfig) -> Self {
        let nowhere = Page { host: 0, allowed: Access::Read };
        let iotlbs = config.iotlb_entries.map(|entries| Iotlb::new(entries.max(1), nowhere));
        let state =
            State { root: Table::new(), iotlbs, counters: IommuCounters::default(), trace: None };
        Self { state: Mutex::new(state), config }
    }

    /// Starts to record what happens to each 4 KiB page, for up to 262,144 events.
    pub fn start_trace(&self) {
        self.state.lock().unwrap().trace = Some(Vec::new());
    }

    /// Ends the recording, and returns the trace. Only in the strict protection mode does the trace
    /// include every invalidation.
    pub fn take_trace(&self) -> Vec<TraceEvent> {
        self.state.lock().unwrap().trace.take().unwrap_or_default()
    }

    /// Maps `bytes` at `address`. Both are multiples of `page_bytes`: 4 KiB, 2 MiB or 1 GiB.
    ///
    /// # Safety
    /// The memory must meet the conditions of [`Bus::map`](crate::Bus::map) until the range is
    /// unmapped and invalidated.
    pub unsafe fn map(
        &self,
        address: u64,
        start: NonNull<u8>,
        bytes: usize,
        page_bytes: usize,
        allowed: Access,
    ) {
        let level = (0..3).find(|&level| 1 << shift(level) == page_bytes).expect("a page size");
        assert!((bytes | address as usize) & (page_bytes - 1) == 0);
        let State { root, trace, .. } = &mut *self.state.lock().unwrap();
        let mut offset = 0;
        while offset < bytes {
            let page = Page { host: start.as_ptr().expose_provenance() + offset, allowed };
            root.insert(address + offset as u64, level, page);
            record(trace, TraceEvent::Map((address + offset as u64) >> shift(0)));
            offset += page_bytes;
        }
    }

    /// Removes the range's pages from the page tables. They stay in the IOTLB.
    ///
    /// # Safety
    /// The caller must own the mapping. Otherwise the bus address could be reused for other memory
    /// while the real owner still passes that address to a device.
    pub unsafe fn unmap(&self, mut address: u64, bytes: usize) {
        let root = &mut self.state.lock().unwrap().root;
        let end = address + bytes as u64;
        while address < end {
            let (entry, level) = root.walk(address);
            entry.page = None;
            address = (address | ((1 << shift(level)) - 1)) + 1;
        }
    }

    /// Invalidates the 4 KiB pages of a range in the IOTLB.
    pub fn invalidate(&self, address: u64, bytes: usize) {
        spend_cycles(self.config.invalidation_cycles);
        let state = &mut *self.state.lock().unwrap();
        state.counters.invalidations += 1;
        for page in address >> shift(0)..(address + bytes as u64).div_ceil(1 << shift(0)) {
            state.iotlbs[0].forget(state.root.walk(page << shift(0)).0.slot, page);
            record(&mut state.trace, TraceEvent::Invalidate(page));
        }
    }

    /// Invalidates the whole IOTLB.
    pub fn invalidate_all(&self) {
        spend_cycles(self.config.invalidation_cycles);
        let state = &mut *self.state.lock().unwrap();
        state.counters.invalidations += 1;
        state.iotlbs.iter_mut().for_each(Iotlb::clear);
    }

    pub(super) fn counters(&self) -> IommuCounters {
        self.state.lock().unwrap().counters
    }

    #[inline(never)]
    pub(super) fn translate(&self, address: u64, bytes: usize, access: Access) -> Option<usize> {
        let state = &mut *self.state.lock().unwrap();
        record(&mut state.trace, TraceEvent::Access(address >> shift(0)));
        let (entry, level) = state.root.walk(address);
        let cached = (state.iotlbs.get_mut(level))
            .and_then(|iotlb| iotlb.get(entry.slot, address >> shift(level)));
        let found = match cached {
            Some(page) => {
                state.counters.hits += 1;
                Some(page)
            }
            None => {
                state.counters.misses += 1;
                taking(self.config.miss_time, || {
                    let page = entry.page.filter(|_| address >> shift(TOP_LEVEL + 1) == 0)?;
                    entry.slot = state.iotlbs[level].put(address >> shift(level), page);
                    Some(page)
                })
            }
        };
        let offset = address as usize % (1 << shift(level));
        match found {
            Some(Page { host, allowed })
                if allowed as u8 & access as u8 != 0 && offset + bytes <= 1 << shift(level) =>
            {
                Some(host + offset)
            }
            _ => {
                state.counters.faults += 1;
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;

    use super::*;
    use crate::IommuKind;

    const HOST: NonNull<u8> = NonNull::without_provenance(NonZeroUsize::new(0x7000_0000).unwrap());

    #[test]
    fn direction_holds_and_only_an_invalidation_ends_access() {
        let iommu = TableIommu::new(IommuConfig {
            iotlb_entries: [2, 1, 1],
            ..IommuConfig::new(IommuKind::Table)
        });
        // SAFETY: no device uses this IOMMU.
        unsafe {
            iommu.map(1 << 40, HOST, 3 << 12, 4096, Access::Read);
            iommu.map(1 << 41, HOST, 2 << 20, 2 << 20, Access::Both);
        }
        let read = |page: u64| iommu.translate((1 << 40) + (page << 12) + 8, 8, Access::Read);
        assert_eq!(iommu.translate((1 << 41) + 0x12345, 1, Access::Write), Some(0x7001_2345));
        assert_eq!([0, 1, 0, 2, 0, 1].map(read)[3], Some(0x7000_2008));
        assert_eq!(iommu.translate(1 << 40, 1, Access::Write), None);

        // SAFETY: this test has made the mapping.
        unsafe { iommu.unmap(1 << 40, 3 << 12) };
        assert!(read(1).is_some() && read(2).is_none());
        iommu.invalidate((1 << 40) + 4096, 1);
        assert_eq!(read(1), None);
        assert_eq!(
            iommu.counters(),
            IommuCounters { hits: 4, misses: 7, invalidations: 1, faults: 3 }
        );
    }
}
