//! The ring IOMMU. An address consists of a ring's number, an index into that ring's flat table,
//! and an offset. The IOTLB has one entry for each ring, which also holds a copy of the next table
//! entry.

#![allow(unsafe_code)]

use std::{
    ptr::NonNull,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering, fence},
    },
};

use super::{IommuConfig, IommuCounters, spend_cycles, taking};
use crate::Access;

const OFFSET_BITS: u32 = 30;
const ENTRY_BITS: u32 = 18;
const MAX_RINGS: usize = 1 << 16;
const VALID: u64 = 1 << 32;

/// One mapping. The first word is the host address. The second word holds the size minus one (30
/// bits), the direction of access (two bits) and a valid bit.
#[derive(Default)]
#[repr(align(16))]
struct TableEntry([AtomicU64; 2]);

#[derive(Clone, Copy)]
struct Translation {
    host: usize,
    bytes: usize,
    allowed: u8,
}

/// One ring's table, which the host writes and the IOMMU reads.
pub struct FlatTable {
    ring: usize,
    entries: Box<[TableEntry]>,
    is_coherent: bool,
}

impl FlatTable {
    /// Whether the entry is in use.
    pub fn is_valid(&self, entry: usize) -> bool {
        self.read(entry).is_some()
    }

    /// Sets table entry `entry` to map exactly the given bytes, and returns their bus address.
    ///
    /// # Safety
    /// The memory must meet the conditions of [`Bus::map`](crate::Bus::map) until the entry is
    /// cleared and the ring is invalidated.
    pub unsafe fn set(
        &self,
        entry: usize,
        start: NonNull<u8>,
        bytes: usize,
        allowed: Access,
    ) -> u64 {
        self.write(entry, start.as_ptr().expose_provenance(), bytes, allowed)
    }

    fn write(&self, entry: usize, host: usize, bytes: usize, allowed: Access) -> u64 {
        assert!((1..=1 << OFFSET_BITS).contains(&bytes));
        let words = &self.entries[entry].0;
        words[0].store(host as u64, Ordering::Relaxed);
        words[1]
            .store((bytes as u64 - 1) | (allowed as u64) << OFFSET_BITS | VALID, Ordering::Release);
        self.make_visible(entry);
        ((self.ring as u64) << ENTRY_BITS | entry as u64) << OFFSET_BITS
    }

    /// Clears the table entry that translates `address`, and returns the entry's index.
    ///
    /// # Safety
    /// The caller must own the mapping. Otherwise the bus address could be reused for other memory
    /// while the real owner still passes that address to a device.
    pub unsafe fn clear(&self, address: u64) -> usize {
        let (_, entry, _) = split(address);
        self.entries[entry].0[1].store(0, Ordering::Release);
        self.make_visible(entry);
        entry
    }

    fn make_visible(&self, entry: usize) {
        if !self.is_coherent {
            fence(Ordering::SeqCst);
            flush_cache_line(&self.entries[entry]);
        }
        fence(Ordering::SeqCst);
    }

    fn read(&self, entry: usize) -> Option<Translation> {
        let words = &self.entries.get(entry)?.0;
        let details = Some(words[1].load(Ordering::Acquire)).filter(|word| word & VALID != 0)?;
        Some(Translation {
            host: words[0].load(Ordering::Relaxed) as usize,
            bytes: (details % (1 << OFFSET_BITS)) as usize + 1,
            allowed: (details >> OFFSET_BITS) as u8 & 0b11,
        })
    }
}

/// Flushes a table entry from the CPU's cache. The model would work without the flush, but changing
/// an entry must take as long as on real hardware.
fn flush_cache_line(entry: &TableEntry) {
    let address = std::ptr::from_ref(entry).cast::<u8>();
    // SAFETY: the address is valid, and a flush changes no content.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("clflush [{}]", "mfence", in(reg) address, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("dc civac, {}", "dsb ish", in(reg) address, options(nostack, preserves_flags));
    }
}

fn split(address: u64) -> (usize, usize, usize) {
    let address = address as usize;
    let entry = (address >> OFFSET_BITS) % (1 << ENTRY_BITS);
    (address >> (OFFSET_BITS + ENTRY_BITS), entry, address % (1 << OFFSET_BITS))
}

#[derive(Clone, Copy)]
struct Cached {
    entry: usize,
    current: Translation,
    next: Option<Translation>,
}

struct Ring {
    table: Arc<FlatTable>,
    cached: Option<Cached>,
}

/// The ring IOMMU of Malka, Amit, Ben-Yehuda and Tsafrir.
pub struct RingIommu {
    state: Mutex<State>,
    config: IommuConfig,
    is_coherent: bool,
}

#[derive(Default)]
struct State {
    rings: Vec<Option<Ring>>,
    counters: IommuCounters,
}

impl RingIommu {
    pub(super) fn new(config: IommuConfig, is_coherent: bool) -> Self {
        Self { state: Mutex::default(), config, is_coherent }
    }

    /// Adds a ring with a table of `entries` entries, at most 262,144. Returns `None` if all 65,535
    /// rings are taken.
    pub fn add_ring(&self, entries: usize) -> Option<Arc<FlatTable>> {
        assert!((1..=1 << ENTRY_BITS).contains(&entries));
        let rings = &mut self.state.lock().unwrap().rings;
        // Ring 0 is left out, so that no address is zero.
        let ring = (1..MAX_RINGS).find(|&ring| rings.get(ring).is_none_or(Option::is_none))?;
        let entries = (0..entries).map(|_| TableEntry::default()).collect();
        let table = Arc::new(FlatTable { ring, entries, is_coherent: self.is_coherent });
        rings.resize_with(rings.len().max(ring + 1), || None);
        rings[ring] = Some(Ring { table: table.clone(), cached: None });
        Some(table)
    }

    /// Removes a ring, with all that it maps.
    ///
    /// # Safety
    /// The caller must own the ring, and must not give its addresses to a device any more.
    pub unsafe fn remove_ring(&self, table: &FlatTable) {
        self.state.lock().unwrap().rings[table.ring] = None;
    }

    /// Invalidates the ring's single entry in the IOTLB.
    pub fn invalidate(&self, table: &FlatTable) {
        spend_cycles(self.config.invalidation_cycles);
        let state = &mut *self.state.lock().unwrap();
        state.counters.invalidations += 1;
        if let Some(ring) = &mut state.rings[table.ring] {
            ring.cached = None;
        }
    }

    /// Maps long-lived memory, such as the queues themselves, in a ring of its own. Returns the bus
    /// address.
    pub(crate) fn map_for_long(&self, host: usize, bytes: usize) -> Option<u64> {
        Some(self.add_ring(1)?.write(0, host, bytes, Access::Both))
    }

    pub(crate) fn unmap_for_long(&self, address: u64) {
        self.state.lock().unwrap().rings[split(address).0] = None;
    }

    pub(super) fn counters(&self) -> IommuCounters {
        self.state.lock().unwrap().counters
    }

    #[inline(never)]
    pub(super) fn translate(&self, address: u64, bytes: usize, access: Access) -> Option<usize> {
        let State { rings, counters } = &mut *self.state.lock().unwrap();
        let (ring, entry, offset) = split(address);
        let found =
            rings.get_mut(ring).and_then(Option::as_mut).and_then(|Ring { table, cached }| {
                let after = |entry: usize| (entry + 1) % table.entries.len();
                if let Some(same) = cached.filter(|cached| cached.entry == entry) {
                    counters.hits += 1;
                    return Some(same.current);
                }
                let prefetched = cached
                    .filter(|cached| after(cached.entry) == entry)
                    .and_then(|cached| cached.next);
                *if prefetched.is_some() { &mut counters.hits } else { &mut counters.misses } += 1;
                let current =
                    prefetched.or_else(|| taking(self.config.miss_time, || table.read(entry)))?;
                let next = table.read(after(entry)).filter(|_| table.entries.len() > 1);
                *cached = Some(Cached { entry, current, next });
                Some(current)
            });
        let allows = |found: &Translation| {
            offset + bytes <= found.bytes && found.allowed & access as u8 != 0
        };
        let host = found.filter(allows).map(|found| found.host + offset);
        counters.faults += u64::from(host.is_none());
        host
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn access_in_order_misses_once_and_bounds_are_exact() {
        let iommu =
            RingIommu::new(IommuConfig::new(crate::IommuKind::Ring { is_coherent: false }), false);
        let table = iommu.add_ring(4).unwrap();
        let addresses =
            [0, 1, 2, 3].map(|entry| table.write(entry, 1000 * entry + 1, 100, Access::Write));
        let write = |address, bytes| iommu.translate(address, bytes, Access::Write);
        assert_eq!(
            addresses.map(|address| write(address + 1, 99)),
            [2, 1002, 2002, 3002].map(Some)
        );
        assert_eq!(write(addresses[3] + 1, 100), None);
        assert_eq!(iommu.translate(addresses[3], 1, Access::Read), None);

        // SAFETY: this test has set the entry.
        unsafe { table.clear(addresses[3]) };
        assert!(write(addresses[3], 1).is_some());
        iommu.invalidate(&table);
        assert_eq!(write(addresses[3], 1), None);
        assert_eq!(
            iommu.counters(),
            IommuCounters { hits: 6, misses: 2, invalidations: 1, faults: 3 }
        );
    }
}
