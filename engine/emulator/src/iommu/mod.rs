//! Models of two IOMMUs: the usual one, and the ring IOMMU of Malka et al.

mod iotlb;
mod prefetch;
mod ring;
mod table;

use std::{
    hint,
    time::{Duration, Instant},
};

pub use self::{
    prefetch::{Prefetcher, TraceEvent},
    ring::{FlatTable, RingIommu},
    table::TableIommu,
};
use crate::Access;

/// Which IOMMU to model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IommuConfig {
    /// Its design.
    pub kind: IommuKind,
    /// For a table IOMMU, the IOTLB's entries for pages of 4 KiB, 2 MiB and 1 GiB.
    pub iotlb_entries: [usize; 3],
    /// How much longer an access takes if it has to walk a table.
    pub miss_time: Duration,
    /// How many cycles the host waits for each invalidation.
    pub invalidation_cycles: u64,
}

/// The design of an IOMMU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IommuKind {
    /// Four levels of page tables, behind an IOTLB that evicts what was least recently used.
    Table,
    /// A flat table for each ring. Unless it is coherent, each entry is flushed from the CPU's cache.
    Ring {
        /// Whether it sees the CPU's caches.
        is_coherent: bool,
    },
}

impl IommuConfig {
    /// This design, with all else as in `settings`, if there are any.
    pub fn with_kind(settings: Option<Self>, kind: IommuKind) -> Self {
        Self { kind, ..settings.unwrap_or(Self::new(kind)) }
    }

    /// With 64 entries for each page size, 250 ns for a miss, and the 2,150 cycles for an
    /// invalidation that Malka et al. measured.
    pub fn new(kind: IommuKind) -> Self {
        let miss_time = Duration::from_nanos(250);
        Self { kind, iotlb_entries: [64; 3], miss_time, invalidation_cycles: 2150 }
    }
}

/// What an IOMMU has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IommuCounters {
    /// Translations that the IOTLB had.
    pub hits: u64,
    /// Those that took a table walk.
    pub misses: u64,
    /// Requests to forget translations.
    pub invalidations: u64,
    /// Accesses that were blocked.
    pub faults: u64,
}

/// One modelled IOMMU.
pub enum Iommu {
    /// The usual one.
    Table(TableIommu),
    /// The ring IOMMU.
    Ring(RingIommu),
}

impl Iommu {
    pub(crate) fn new(config: IommuConfig) -> Self {
        match config.kind {
            IommuKind::Table => Self::Table(TableIommu::new(config)),
            IommuKind::Ring { is_coherent } => Self::Ring(RingIommu::new(config, is_coherent)),
        }
    }

    /// What it has seen so far.
    pub fn counters(&self) -> IommuCounters {
        match self {
            Self::Table(iommu) => iommu.counters(),
            Self::Ring(iommu) => iommu.counters(),
        }
    }

    /// The host's address for an access, unless that is blocked.
    #[inline(always)]
    pub(crate) fn translate(&self, address: u64, bytes: usize, access: Access) -> Option<usize> {
        match self {
            Self::Table(iommu) => iommu.translate(address, bytes, access),
            Self::Ring(iommu) => iommu.translate(address, bytes, access),
        }
    }
}

/// Makes a table walk take `time` in all, however long the model needs for it.
#[inline(always)]
fn taking<T>(time: Duration, walk: impl FnOnce() -> T) -> T {
    #[cold]
    fn spin_until(end: Instant) {
        while Instant::now() < end {
            hint::spin_loop();
        }
    }
    let end = (!time.is_zero()).then(|| Instant::now() + time);
    let found = walk();
    end.into_iter().for_each(spin_until);
    found
}

/// Waits for an invalidation, as the paper's simulation does. Without a counter of cycles, they
/// take as long as on the paper's CPU of 3.1 GHz.
fn spend_cycles(cycles: u64) {
    #[cfg(target_arch = "x86_64")]
    if cycles > 0 {
        #[allow(unsafe_code)]
        // SAFETY: reading the counter changes no state.
        let now = || unsafe { std::arch::x86_64::_rdtsc() };
        let started = now();
        while now().wrapping_sub(started) < cycles {}
    }
    #[cfg(not(target_arch = "x86_64"))]
    taking(Duration::from_nanos(cycles * 10 / 31), || ());
}
