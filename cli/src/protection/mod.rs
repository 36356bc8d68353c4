//! The protection modes side by side: as measured, and as Malka et al. model them.

pub mod cost_model;
pub mod order;
pub mod prefetchers;

use serde::Serialize;
use vroom::{
    Location, Protection,
    emulator::{IommuConfig, IommuKind},
    profile::ProfileTarget,
};
use vroom_results::{
    BenchResult, Description, IommuCounts, MappingFigures, Measure, NetResult, Statistic,
};

use self::{cost_model::Modelled, prefetchers::Prefetching};

#[derive(Clone, Copy)]
pub struct Mode {
    pub name: &'static str,
    /// The mode's name in the paper by Malka et al.
    pub paper_name: Option<&'static str>,
    pub protection: Protection,
    /// The IOMMU that the emulator models for this mode.
    pub iommu: Option<IommuKind>,
}

const TABLE: Option<IommuKind> = Some(IommuKind::Table);

const fn ring(name: &'static str, paper_name: &'static str, is_coherent: bool) -> Mode {
    let iommu = Some(IommuKind::Ring { is_coherent });
    Mode { name, paper_name: Some(paper_name), protection: Protection::Ring, iommu }
}

const fn paged(name: &'static str, paper_name: &'static str, protection: Protection) -> Mode {
    Mode { name, paper_name: Some(paper_name), protection, iommu: TABLE }
}

pub const LINUX_STRICT: Mode = paged("strict_linear", "strict", Protection::StrictLinear);
pub const RIOMMU: Mode = ring("ring", "riommu", true);

pub const MODES: [Mode; 8] = [
    Mode {
        name: "no IOMMU",
        paper_name: Some("none"),
        protection: Protection::Static,
        iommu: None,
    },
    Mode { name: "static", paper_name: None, protection: Protection::Static, iommu: TABLE },
    paged("strict", "strict+", Protection::Strict),
    paged("deferred", "defer+", Protection::Deferred),
    ring("ring, not coherent", "riommu-", false),
    RIOMMU,
    LINUX_STRICT,
    paged("deferred_linear", "defer", Protection::DeferredLinear),
];

impl Mode {
    pub fn works_on_hardware(&self) -> bool {
        self.iommu == TABLE
    }

    pub fn applied_to(&self, base: &ProfileTarget) -> ProfileTarget {
        let mut target = ProfileTarget { protection: self.protection, ..base.clone() };
        for device in &mut target.devices {
            let iommu = match &mut device.location {
                Location::Emulated(config) => &mut config.iommu,
                Location::EmulatedNic(config) => &mut config.iommu,
                _ => continue,
            };
            *iommu = self.iommu.map(|kind| IommuConfig::with_kind(*iommu, kind));
        }
        target
    }
}

#[derive(Serialize)]
pub struct Comparison {
    pub target: Description,
    /// What `iops` counts: `I/Os` or `packets`.
    pub unit: &'static str,
    pub measured: Vec<Measured>,
    /// The likely reason for each pair of modes whose measured order of speed differs from that in
    /// the paper by Malka et al.
    pub differences: Vec<String>,
    /// The predictions of the cost model by Malka et al. Filled only for a run on the emulator.
    pub modelled: Vec<Modelled>,
    /// Only with `--prefetchers`.
    pub prefetching: Option<Prefetching>,
}

/// One run of one mode.
#[derive(Clone, Serialize)]
pub struct Measured {
    pub mode: &'static str,
    pub paper_mode: Option<&'static str>,
    pub iops: f64,
    /// The median latency. `None` for a packet forwarder, which measures no latency.
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    #[serde(flatten)]
    pub costs: Option<MappingFigures>,
    /// The mean number of unmaps per invalidation of the emulator's IOMMU.
    pub burst: Option<f64>,
    pub iommu: Option<IommuCounts>,
    /// How many buffers the device was given.
    #[serde(skip)]
    pub buffers: u64,
    #[serde(skip)]
    pub target: Description,
}

impl Measured {
    pub fn of_drive(mode: &Mode, run: &BenchResult) -> Self {
        let latency =
            |statistic| run.totals.value(None, Measure::Latency(statistic)).map(|ns| ns as u64);
        let target = &run.targets[0];
        Self {
            iops: run.totals.iops(),
            p50_ns: latency(Statistic::P50),
            p99_ns: latency(Statistic::P99),
            costs: run.totals.mapping,
            ..Self::counted(mode, &target.drive, run.totals.ios(), target.incidents.iommu)
        }
    }

    pub fn of_cards(mode: &Mode, run: &NetResult) -> Self {
        let figures = &run.figures;
        let target = &run.targets[0].description;
        Self {
            iops: figures.packets_per_second,
            costs: run.mapping,
            ..Self::counted(mode, target, figures.received + figures.sent, figures.iommu)
        }
    }

    fn counted(
        mode: &Mode,
        target: &Description,
        buffers: u64,
        iommu: Option<IommuCounts>,
    ) -> Self {
        let invalidations = iommu.map(|iommu| iommu.invalidations).filter(|&count| count > 0);
        Self {
            mode: mode.name,
            paper_mode: mode.paper_name,
            iops: 0.0,
            p50_ns: None,
            p99_ns: None,
            costs: None,
            burst: invalidations.map(|count| buffers as f64 / count as f64),
            iommu,
            buffers,
            target: target.clone(),
        }
    }

    pub fn misses_per_buffer(&self) -> Option<f64> {
        self.iommu.map(|iommu| iommu.misses as f64 / self.buffers.max(1) as f64)
    }
}
