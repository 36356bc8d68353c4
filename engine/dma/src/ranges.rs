//! First-fit allocation of aligned ranges: of device addresses, and of offsets in a region.

use std::{collections::BTreeMap, ops::Range};

/// The parts of a range of numbers that are still free.
#[derive(Debug)]
pub struct FreeRanges {
    end_by_start: BTreeMap<u64, u64>,
}

impl FreeRanges {
    /// Starts with the whole range `all` free.
    pub fn new(all: Range<u64>) -> Self {
        Self { end_by_start: BTreeMap::from([(all.start, all.end)]) }
    }

    /// Takes the first free range that has this length and alignment, and returns its start.
    pub fn take(&mut self, length: u64, alignment: u64) -> Option<u64> {
        let (free, start) = self.end_by_start.iter().find_map(|(&first, &end)| {
            let start = first.checked_next_multiple_of(alignment)?;
            (start.checked_add(length)? <= end).then_some((first..end, start))
        })?;
        self.end_by_start.remove(&free.start);
        self.insert(free.start..start);
        self.insert(start + length..free.end);
        Some(start)
    }

    /// Frees a range that was taken.
    pub fn give_back(&mut self, mut range: Range<u64>) {
        if let Some(end) = self.end_by_start.remove(&range.end) {
            range.end = end;
        }
        if let Some((&start, &end)) = self.end_by_start.range(..range.start).next_back()
            && end == range.start
        {
            range.start = start;
        }
        self.insert(range);
    }

    /// Removes all free space outside `allowed`, whose ranges must not overlap.
    pub(crate) fn restrict(&mut self, allowed: &[Range<u64>]) {
        for (start, end) in std::mem::take(&mut self.end_by_start) {
            for limit in allowed {
                self.insert(start.max(limit.start)..end.min(limit.end));
            }
        }
    }

    fn insert(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.end_by_start.insert(range.start, range.end);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_reserved_window_is_stepped_over() {
        let mut free = FreeRanges::new(1 << 30..u64::MAX);
        free.restrict(&[0..0xfee0_0000, 0xfef0_0000..1 << 39]);
        let starts = [(); 3].map(|()| free.take(1 << 30, 1 << 30).unwrap());
        assert_eq!(starts, [1 << 30, 2 << 30, 4 << 30]);
        assert_eq!(free.take(1 << 39, 4096), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn ranges_never_overlap_and_all_come_back(
            steps in prop::collection::vec((1..200u64, 0..8u32, any::<bool>()), 1..100),
        ) {
            let mut free = FreeRanges::new(0..4096);
            let mut taken: Vec<Range<u64>> = Vec::new();
            for (length, shift, release) in steps {
                if release && !taken.is_empty() {
                    free.give_back(taken.swap_remove(length as usize % taken.len()));
                } else if let Some(start) = free.take(length, 1 << shift) {
                    let end = start + length;
                    prop_assert!(start % (1 << shift) == 0 && end <= 4096);
                    prop_assert!(taken.iter().all(|old| old.end <= start || end <= old.start));
                    taken.push(start..end);
                }
            }
            taken.into_iter().for_each(|range| free.give_back(range));
            prop_assert_eq!(free.take(4096, 1), Some(0));
        }
    }
}
