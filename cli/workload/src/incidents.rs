//! What happened to a drive during a run, beyond its I/Os.

use serde::Serialize;
use vroom::{Drive, emulator::IommuCounters, holder::ServedCommands};

use crate::warning::DriveProblem;

#[derive(Clone, Default, Serialize)]
pub struct Incidents {
    pub resets: u64,
    pub timeouts: u64,
    pub stray_completions: u64,
    /// The latest asynchronous events, in words.
    pub events: Vec<String>,
    pub host_memory_bytes: u64,
    /// What the emulator's IOMMU has counted, for all drives behind it.
    pub iommu: Option<IommuCounts>,
    /// The admin commands that were run for other processes in the measured time.
    pub served_commands: ServedCommands,
    #[serde(skip)]
    event_count: u64,
    #[serde(skip)]
    wanted_host_memory: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct IommuCounts {
    pub hits: u64,
    pub misses: u64,
    pub invalidations: u64,
    pub faults: u64,
}

impl From<IommuCounters> for IommuCounts {
    fn from(IommuCounters { hits, misses, invalidations, faults }: IommuCounters) -> Self {
        Self { hits, misses, invalidations, faults }
    }
}

impl Incidents {
    pub(crate) fn so_far(drive: &Drive) -> Self {
        let health = drive.health();
        let iommu = drive.emulator().and_then(|emulator| emulator.iommu_counters());
        Self {
            resets: health.resets,
            timeouts: health.timeouts,
            stray_completions: health.stray_completions,
            events: health.events.iter().map(ToString::to_string).collect(),
            host_memory_bytes: health.host_memory_bytes,
            iommu: iommu.map(Into::into),
            served_commands: ServedCommands::default(),
            event_count: health.event_count,
            wanted_host_memory: drive
                .inventory()
                .controller
                .host_memory()
                .map_or(0, |size| size.preferred_bytes),
        }
    }

    pub(crate) fn since(mut self, before: &Self, served: ServedCommands) -> Self {
        self.served_commands = served;
        self.resets -= before.resets;
        self.timeouts -= before.timeouts;
        self.stray_completions -= before.stray_completions;
        self.event_count -= before.event_count;
        self.events.drain(..self.events.len().saturating_sub(self.event_count as usize));
        self.events.dedup();
        if let (Some(now), Some(then)) = (&mut self.iommu, before.iommu) {
            (now.hits, now.misses) = (now.hits - then.hits, now.misses - then.misses);
            (now.invalidations, now.faults) =
                (now.invalidations - then.invalidations, now.faults - then.faults);
        }
        self
    }

    pub(crate) fn problems(&self) -> Vec<DriveProblem> {
        let Self { timeouts, resets, stray_completions, .. } = *self;
        let (granted_bytes, preferred_bytes) = (self.host_memory_bytes, self.wanted_host_memory);
        let mut problems = Vec::new();
        if timeouts + resets + stray_completions > 0 {
            problems.push(DriveProblem::Recovered { timeouts, resets, stray_completions });
        }
        problems.extend(self.events.iter().cloned().map(DriveProblem::Event));
        problems.extend(DriveProblem::of_served(&self.served_commands));
        if granted_bytes < preferred_bytes {
            problems.push(DriveProblem::LacksHostMemory { granted_bytes, preferred_bytes });
        }
        problems
    }
}
