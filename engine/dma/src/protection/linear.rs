//! The address allocator that Linux had when Malka et al. measured it.

use std::{collections::BTreeMap, io, ops::Range, sync::Mutex};

use crate::Iova;

const WINDOW_BYTES: u64 = 2 << 30;

/// An IOVA allocator that searches downwards through the ranges in use until it finds a gap. The
/// search starts at the range that was last handed out. Freeing a higher range moves that starting
/// point up.
///
/// With one I/O ring, the first gap that the search finds always fits. With several rings, a search
/// that starts at a gap left by one ring must pass all the ranges that the other rings hold, so it
/// takes linear time.
#[derive(Default)]
pub struct LinearAllocator(Mutex<State>);

#[derive(Default)]
struct State {
    window: Range<Iova>,
    end_by_start: BTreeMap<Iova, Iova>,
    search_from: Iova,
}

impl LinearAllocator {
    /// Allocates an IOVA range of `bytes`, and returns its start. The first call uses `reserve` to
    /// get the whole range that the allocator manages, which is never given back.
    pub(super) fn take(
        &self,
        bytes: u64,
        reserve: impl FnOnce(u64) -> io::Result<Iova>,
    ) -> io::Result<Iova> {
        let state = &mut *self.0.lock().unwrap();
        if state.window.is_empty() {
            let start = reserve(WINDOW_BYTES)?;
            state.window = start..start + WINDOW_BYTES;
            state.search_from = start + WINDOW_BYTES;
        }
        let gap = |from| state.gap_below(from, bytes);
        let start = gap(state.search_from).or_else(|| gap(state.window.end));
        let start = start.ok_or(io::ErrorKind::AddrNotAvailable)?;
        state.end_by_start.insert(start, start + bytes);
        state.search_from = start;
        Ok(start)
    }

    pub(super) fn give_back(&self, start: Iova) {
        let state = &mut *self.0.lock().unwrap();
        state.end_by_start.remove(&start);
        if start >= state.search_from {
            let above = state.end_by_start.range(start..).next();
            state.search_from = above.map_or(state.window.end, |(&start, _)| start);
        }
    }
}

impl State {
    fn gap_below(&self, mut limit: Iova, bytes: u64) -> Option<Iova> {
        for (&start, &end) in self.end_by_start.range(..limit).rev() {
            if limit - end >= bytes {
                break;
            }
            limit = start;
        }
        limit.checked_sub(bytes).filter(|&start| start >= self.window.start)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
            #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

            #[test]
            fn ranges_never_overlap_and_all_come_back(
                steps in prop::collection::vec((24..30u32, any::<Option<usize>>()), 1..100),
            ) {
    let allocator = LinearAllocator::default();
    let mut taken = Vec::<Range<u64>>::new();
                let take = |bytes| allocator.take(bytes, |_| Ok(4096)).ok();
                for (shift, release) in steps {
                    if let Some(index) = release.filter(|_| !taken.is_empty()) {
                        allocator.give_back(taken.swap_remove(index % taken.len()).start);
                    }
                    let Some(start) = take(1 << shift) else { continue };
                    let end = start + (1 << shift);
                    prop_assert!(start >= 4096 && end <= 4096 + WINDOW_BYTES);
                    prop_assert!(taken.iter().all(|old| old.end <= start || end <= old.start));
                    taken.push(start..end);
                }
                taken.into_iter().for_each(|range| allocator.give_back(range.start));
                prop_assert_eq!(take(WINDOW_BYTES), Some(4096));
            }
        }
}
