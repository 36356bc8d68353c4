//! What happened to a drive during a run, apart from its I/O.

use vroom::{BackendKind, Drive, Health, emulator::IommuCounters};
use vroom_results::{Incidents, IommuCounts, ServedCommands};

/// A snapshot of a drive's cumulative counters.
pub struct Reading {
    health: Health,
    is_on_kernel: bool,
    iommu: Option<IommuCounters>,
}

impl Reading {
    pub fn of(drive: &Drive) -> Self {
        Self {
            health: drive.health(),
            is_on_kernel: drive.backend() == Some(BackendKind::Kernel),
            iommu: drive.emulator().and_then(|emulator| emulator.iommu_counters()),
        }
    }

    pub fn resets_since(&self, before: &Self) -> u64 {
        self.health.resets - before.health.resets
    }

    pub fn incidents_since(&self, before: &Self, served_commands: ServedCommands) -> Incidents {
        let [now, then] = [&self.health, &before.health];
        let new_events = (now.event_count - then.event_count) as usize;
        let events = now.events.iter().skip(now.events.len().saturating_sub(new_events));
        let mut events: Vec<_> = events.map(ToString::to_string).collect();
        events.dedup();
        if now.path_changes > then.path_changes {
            events.push("a change in the kernel's paths to it".into());
        }
        Incidents {
            timeouts: (!self.is_on_kernel).then(|| now.timeouts - then.timeouts),
            stray_completions: (!self.is_on_kernel)
                .then(|| now.stray_completions - then.stray_completions),
            events,
            host_memory_bytes: now.host_memory_bytes,
            iommu: self.iommu.map(|now| iommu_counts(now, before.iommu.unwrap_or_default())),
            served_commands,
        }
    }
}

/// What the emulator's IOMMU counted between two readings.
pub fn iommu_counts(now: IommuCounters, then: IommuCounters) -> IommuCounts {
    IommuCounts {
        hits: now.hits - then.hits,
        misses: now.misses - then.misses,
        invalidations: now.invalidations - then.invalidations,
        faults: now.faults - then.faults,
    }
}
