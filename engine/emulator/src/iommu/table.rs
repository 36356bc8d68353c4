//! The usual IOMMU: four levels of page tables, and an IOTLB for each page size.

#![allow(unsafe_code)]

use std::{num::NonZeroUsize, ptr::NonNull, sync::Mutex};

use lru::LruCache;

use super::{IommuConfig, IommuCounters, TraceEvent, spend_cycles, taking};
use crate::Access;

const ENTRIES: usize = 512;
const TOP_LEVEL: usize = 3;
const MAX_TRACE_EVENTS: usize = 1 << 18;

/// How many address bits an entry of this level covers. Level 0 has the 4 KiB pages.
fn shift(level: usize) -> usize {
    12 + 9 * level
}

#[derive(Clone, Copy)]
struct Page {
    host: usize,
    allowed: Access,
}

enum Entry {
    Absent,
    Page(Page),
    Table(Box<Table>),
}

struct Table([Entry; ENTRIES]);

impl Table {
    fn new() -> Box<Self> {
        Box::new(Self([const { Entry::Absent }; ENTRIES]))
    }

    fn entry(&mut self, address: u64, level: usize) -> &mut Entry {
        &mut self.0[(address >> shift(level)) as usize % ENTRIES]
    }

    fn insert(&mut self, address: u64, level: usize, page_level: usize, page: Page) {
        match self.entry(address, level) {
            entry if level == page_level => *entry = Entry::Page(page),
            Entry::Table(lower) => lower.insert(address, level - 1, page_level, page),
            entry => {
                let mut lower = Self::new();
                lower.insert(address, level - 1, page_level, page);
                *entry = Entry::Table(lower);
            }
        }
    }

    /// The entry at which the walk for `address` ends, and its level.
    fn walk(&mut self, address: u64, level: usize) -> (&mut Entry, usize) {
        match self.entry(address, level) {
            Entry::Table(lower) => lower.walk(address, level - 1),
            last => (last, level),
        }
    }
}

/// The usual IOMMU. A page that is unmapped stays reachable until the IOTLB forgets it.
pub struct TableIommu {
    state: Mutex<State>,
    config: IommuConfig,
}

struct State {
    root: Box<Table>,
    /// For each level that can hold pages, by page number.
    iotlbs: [LruCache<u64, Page>; 3],
    counters: IommuCounters,
    trace: Option<Vec<TraceEvent>>,
}

fn record(trace: &mut Option<Vec<TraceEvent>>, event: TraceEvent) {
    if let Some(trace) = trace.as_mut().filter(|trace| trace.len() < MAX_TRACE_EVENTS) {
        trace.push(event);
    }
}

impl TableIommu {
    pub(super) fn new(config: IommuConfig) -> Self {
        let iotlb =
            |entries| LruCache::new(NonZeroUsize::new(entries).unwrap_or(NonZeroUsize::MIN));
        let iotlbs = config.iotlb_entries.map(iotlb);
        let state =
            State { root: Table::new(), iotlbs, counters: IommuCounters::default(), trace: None };
        Self { state: Mutex::new(state), config }
    }

    /// Starts to record what happens to each 4 KiB page, for up to 262,144 events.
    pub fn start_trace(&self) {
        self.state.lock().unwrap().trace = Some(Vec::new());
    }

    /// Ends the recording, and returns it. Only strict protection leaves all invalidations in it.
    pub fn take_trace(&self) -> Vec<TraceEvent> {
        self.state.lock().unwrap().trace.take().unwrap_or_default()
    }

    /// Maps `bytes` at `address`. Both are multiples of `page_bytes`: 4 KiB, 2 MiB or 1 GiB.
    ///
    /// # Safety
    /// As for [`Bus::map`](crate::Bus::map), until the range is unmapped and invalidated.
    pub unsafe fn map(
        &self,
        address: u64,
        start: NonNull<u8>,
        bytes: usize,
        page_bytes: usize,
        allowed: Access,
    ) {
        assert!(bytes.is_multiple_of(page_bytes) && address.is_multiple_of(page_bytes as u64));
        let level = (0..3).find(|&level| 1 << shift(level) == page_bytes).expect("a page size");
        let State { root, trace, .. } = &mut *self.state.lock().unwrap();
        for offset in (0..bytes).step_by(page_bytes) {
            let page = Page { host: start.as_ptr().expose_provenance() + offset, allowed };
            root.insert(address + offset as u64, TOP_LEVEL, level, page);
            record(trace, TraceEvent::Map((address + offset as u64) >> shift(0)));
        }
    }

    /// Removes the range's pages from the tables, and not from the IOTLB.
    pub fn unmap(&self, mut address: u64, bytes: usize) {
        let (root, end) = (&mut self.state.lock().unwrap().root, address + bytes as u64);
        while address < end {
            let (entry, level) = root.walk(address, TOP_LEVEL);
            *entry = Entry::Absent;
            address = (address | ((1 << shift(level)) - 1)) + 1;
        }
    }

    /// Has the IOTLB forget the 4 KiB pages of a range.
    pub fn invalidate(&self, address: u64, bytes: usize) {
        spend_cycles(self.config.invalidation_cycles);
        let state = &mut *self.state.lock().unwrap();
        state.counters.invalidations += 1;
        for page in address >> shift(0)..(address + bytes as u64).div_ceil(1 << shift(0)) {
            state.iotlbs[0].pop(&page);
            record(&mut state.trace, TraceEvent::Invalidate(page));
        }
    }

    /// Has the IOTLB forget everything.
    pub fn invalidate_all(&self) {
        spend_cycles(self.config.invalidation_cycles);
        let state = &mut *self.state.lock().unwrap();
        state.counters.invalidations += 1;
        state.iotlbs.iter_mut().for_each(LruCache::clear);
    }

    pub(super) fn counters(&self) -> IommuCounters {
        self.state.lock().unwrap().counters
    }

    pub(super) fn translate(&self, address: u64, bytes: usize, access: Access) -> Option<usize> {
        let State { root, iotlbs, counters, trace } = &mut *self.state.lock().unwrap();
        record(trace, TraceEvent::Access(address >> shift(0)));
        let mut in_use = iotlbs.iter_mut().enumerate().filter(|(_, iotlb)| !iotlb.is_empty());
        let cached = in_use
            .find_map(|(level, iotlb)| Some((*iotlb.get(&(address >> shift(level)))?, level)));
        *if cached.is_some() { &mut counters.hits } else { &mut counters.misses } += 1;
        let found = cached.or_else(|| {
            taking(self.config.miss_time, || match root.walk(address, TOP_LEVEL) {
                (&mut Entry::Page(page), level) if address >> shift(TOP_LEVEL + 1) == 0 => {
                    iotlbs[level].put(address >> shift(level), page);
                    Some((page, level))
                }
                _ => None,
            })
        });
        let host = found.and_then(|(page, level)| {
            let offset = address as usize % (1 << shift(level));
            let is_allowed = page.allowed as u8 & access as u8 != 0;
            (is_allowed && offset + bytes <= 1 << shift(level)).then_some(page.host + offset)
        });
        counters.faults += u64::from(host.is_none());
        host
    }
}

#[cfg(test)]
mod tests {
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

        iommu.unmap(1 << 40, 3 << 12);
        assert!(read(1).is_some() && read(2).is_none());
        iommu.invalidate((1 << 40) + 4096, 1);
        assert_eq!(read(1), None);
        assert_eq!(
            iommu.counters(),
            IommuCounters { hits: 4, misses: 7, invalidations: 1, faults: 3 }
        );
    }
}
