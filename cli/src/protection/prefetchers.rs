//! Compares TLB prefetchers, replayed on a recorded trace, with the ring IOMMU, as in section 5.4
//! of the paper by Malka et al.

use std::num::NonZeroUsize;

use serde::Serialize;
use vroom::emulator::{Prefetcher, TraceEvent};

use super::Measured;

const HISTORY_ENTRIES: [usize; 5] = [16, 128, 512, 2048, 8192];

#[derive(Serialize)]
pub struct Prefetching {
    /// The number of the device's accesses in the trace, which was recorded in the paper's strict
    /// mode.
    pub accesses: usize,
    pub history_entries: [usize; 5],
    pub prefetchers: Vec<Replay>,
    /// The share of buffers that the ring IOMMU translated without a table walk.
    pub riommu: f64,
}

#[derive(Serialize)]
pub struct Replay {
    pub name: String,
    pub keeps_invalidated: bool,
    /// For each size in `history_entries`: the share of the IOTLB's misses that this prefetcher had
    /// prefetched.
    pub predicted: [f64; 5],
}

impl Prefetching {
    pub fn of(trace: &[TraceEvent], riommu: &Measured) -> Self {
        let replay = |(prefetcher, keeps_invalidated): (Prefetcher, bool)| Replay {
            name: format!("{prefetcher:?}"),
            keeps_invalidated,
            predicted: HISTORY_ENTRIES.map(|entries| {
                let entries = NonZeroUsize::new(entries).expect("a history has entries");
                prefetcher.replay(trace, entries, keeps_invalidated)
            }),
        };
        // The Distance prefetcher stores no addresses, so it has no variant that keeps addresses
        // after they are invalidated.
        let variants = Prefetcher::ALL.into_iter().flat_map(|each| [(each, false), (each, true)]);
        Self {
            accesses: trace.iter().filter(|event| matches!(event, TraceEvent::Access(_))).count(),
            history_entries: HISTORY_ENTRIES,
            prefetchers: variants
                .filter(|&variant| variant != (Prefetcher::Distance, true))
                .map(replay)
                .collect(),
            riommu: (1.0 - riommu.misses_per_buffer().unwrap_or(1.0)).max(0.0),
        }
    }
}
