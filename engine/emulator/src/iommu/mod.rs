//! Models of two IOMMUs: a conventional one with page tables, and the ring IOMMU of Malka et al.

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
    /// The IOMMU's design.
    pub kind: IommuKind,
    /// The number of IOTLB entries for each page size: 4 KiB, 2 MiB and 1 GiB. This applies only to
    /// an IOMMU with page tables.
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
    /// The ring IOMMU, with a flat table for each ring. Unless it is coherent, each changed entry
    /// must be flushed from the CPU's cache.
    Ring {
        /// Whether the IOMMU's table walks see the CPU's caches.
        is_coherent: bool,
    },
}

impl IommuConfig {
    /// Returns `settings` with its `kind` field replaced. If `settings` is `None`, returns the
    /// default settings for `kind`.
    pub fn with_kind(settings: Option<Self>, kind: IommuKind) -> Self {
        Self { kind, ..settings.unwrap_or(Self::new(kind)) }
    }

    /// The default settings: 64 IOTLB entries for each page size, 250 ns for a miss, and 2,150
    /// cycles for an invalidation, as Malka et al. measured.
    pub fn new(kind: IommuKind) -> Self {
        let miss_time = Duration::from_nanos(250);
        Self { kind, iotlb_entries: [64; 3], miss_time, invalidation_cycles: 2150 }
    }
}

/// Counts of an IOMMU's IOTLB hits, misses, invalidations and blocked accesses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IommuCounters {
    /// Translations that were found in the IOTLB.
    pub hits: u64,
    /// Translations that needed a table walk.
    pub misses: u64,
    /// Requests to invalidate translations in the IOTLB.
    pub invalidations: u64,
    /// Accesses that were blocked.
    pub faults: u64,
}

/// One modelled IOMMU.
pub enum Iommu {
    /// A conventional IOMMU, with page tables.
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

    /// What the IOMMU has counted so far.
    pub fn counters(&self) -> IommuCounters {
        match self {
            Self::Table(iommu) => iommu.counters(),
            Self::Ring(iommu) => iommu.counters(),
        }
    }

    /// Translates the bus address of an access into a host address. Returns `None` if the IOMMU
    /// blocks the access.
    #[inline(always)]
    pub(crate) fn translate(&self, address: u64, bytes: usize, access: Access) -> Option<usize> {
        match self {
            Self::Table(iommu) => iommu.translate(address, bytes, access),
            Self::Ring(iommu) => iommu.translate(address, bytes, access),
        }
    }
}

/// Runs `walk`, and then spins until `time` has passed since it began. A miss thus takes the same
/// time however fast the model is.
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

/// Spins for `cycles` CPU cycles to model the cost of an invalidation, as the simulation of Malka
/// et al. does. On a CPU without a cycle counter, it spins for as long as those cycles would take
/// on the authors' 3.1 GHz machine.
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
