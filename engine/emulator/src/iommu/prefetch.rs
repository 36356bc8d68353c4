//! Three TLB prefetchers from the survey by Kandiraju and Sivasubramaniam, replayed on an IOMMU's
//! address trace. Malka et al. compare the ring IOMMU with them in their section 5.4.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::Hash,
    num::NonZeroUsize,
};

use lru::LruCache;

const IOTLB_ENTRIES: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const PREFETCH_BUFFER_ENTRIES: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// An event for one 4 KiB page, which is named by its page number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceEvent {
    /// The host maps the page.
    Map(u64),
    /// A device accesses the page.
    Access(u64),
    /// The host unmaps the page, and invalidates it in the IOTLB.
    Invalidate(u64),
}

/// An algorithm that predicts, after an IOTLB miss, which pages will be accessed next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefetcher {
    /// Predicts the two pages that most recently missed right after the current one.
    Markov,
    /// Predicts the pages that left the IOTLB just before and just after the current one.
    Recency,
    /// Takes the distance in pages between the last two misses. Predicts that the next miss will be
    /// at one of the two distances that most recently followed that distance.
    Distance,
}

/// For each key in a sequence, the two keys that most recently came right after it.
struct Successors<K>(LruCache<K, [Option<K>; 2]>);

impl<K: Copy + Eq + Hash> Successors<K> {
    /// Records that `key` followed `previous`, and returns the last two keys that have followed
    /// `key`.
    fn step(&mut self, previous: Option<K>, key: K) -> [Option<K>; 2] {
        if let Some(known) = previous.and_then(|previous| self.0.get_mut(&previous))
            && known[0] != Some(key)
        {
            *known = [Some(key), known[0]];
        }
        *self.0.get_or_insert(key, Default::default)
    }
}

/// Pages in the order in which they left the IOTLB.
#[derive(Default)]
struct RecencyStack {
    page_by_age: BTreeMap<u64, u64>,
    age_by_page: HashMap<u64, u64>,
}

impl RecencyStack {
    fn push(&mut self, page: u64, most: usize) {
        self.remove(page);
        let age = self.page_by_age.last_key_value().map_or(0, |(age, _)| age + 1);
        self.page_by_age.insert(age, page);
        self.age_by_page.insert(page, age);
        if self.page_by_age.len() > most
            && let Some((_, oldest)) = self.page_by_age.pop_first()
        {
            self.age_by_page.remove(&oldest);
        }
    }

    /// Removes a page from the stack, and returns the pages that were next to it.
    fn remove(&mut self, page: u64) -> [Option<u64>; 2] {
        let Some(age) = self.age_by_page.remove(&page) else { return [None; 2] };
        self.page_by_age.remove(&age);
        [self.page_by_age.range(..age).next_back(), self.page_by_age.range(age..).next()]
            .map(|neighbour| neighbour.map(|(_, &page)| page))
    }
}

impl Prefetcher {
    /// Every prefetcher.
    pub const ALL: [Self; 3] = [Self::Markov, Self::Recency, Self::Distance];

    /// Replays `trace` on a 64-entry IOTLB, and returns the share of misses that this prefetcher
    /// had predicted. `history` is the number of entries that the prefetcher can remember.
    ///
    /// In its original design for CPUs, a prefetcher forgets a page when that page is invalidated.
    /// With `keeps_invalidated` the prefetcher remembers the page, which is the modification that
    /// Malka et al. make. Only mapped pages are ever prefetched.
    pub fn replay(
        self,
        trace: &[TraceEvent],
        history: NonZeroUsize,
        keeps_invalidated: bool,
    ) -> f64 {
        let mut iotlb = LruCache::new(IOTLB_ENTRIES);
        let mut prefetched = LruCache::new(PREFETCH_BUFFER_ENTRIES);
        let mut unmapped = HashSet::new();
        let mut stack = RecencyStack::default();
        let mut successors = Successors(LruCache::new(history));
        let mut last_page = None;
        let mut last_distance = None;
        let mut misses = 0u64;
        let mut foreseen = 0u64;
        for &event in trace {
            match event {
                TraceEvent::Map(page) => _ = unmapped.remove(&page),
                TraceEvent::Invalidate(page) => {
                    unmapped.insert(page);
                    prefetched.pop(&page);
                    if iotlb.pop(&page).is_some() {
                        stack.push(page, history.get());
                    }
                    if !keeps_invalidated {
                        stack.remove(page);
                        // Only Markov's history is keyed by page. The Distance prefetcher has
                        // nothing to forget.
                        if self == Self::Markov {
                            successors.0.pop(&page);
                        }
                    }
                }
                TraceEvent::Access(page) if iotlb.get(&page).is_some() => {}
                TraceEvent::Access(page) => {
                    misses += 1;
                    foreseen += u64::from(prefetched.pop(&page).is_some());
                    let distance = page.wrapping_sub(last_page.unwrap_or(0));
                    let guesses = match self {
                        Self::Markov => successors.step(last_page, page),
                        Self::Recency => stack.remove(page),
                        Self::Distance => (successors.step(last_distance, distance))
                            .map(|next| next.map(|next| page.wrapping_add(next))),
                    };
                    last_page = Some(page);
                    last_distance = Some(distance);
                    for guess in
                        guesses.into_iter().flatten().filter(|page| !unmapped.contains(page))
                    {
                        prefetched.put(guess, ());
                    }
                    if let Some((evicted, ())) = iotlb.push(page, ()) {
                        stack.push(evicted, history.get());
                    }
                }
            }
        }
        foreseen as f64 / misses.max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::{TraceEvent::*, *};

    /// A trace of twenty passes around a ring. Each page is unmapped after its use, and mapped
    /// again at once.
    fn laps(pages: &[u64]) -> Vec<TraceEvent> {
        let uses = pages.iter().cycle().take(20 * pages.len());
        uses.flat_map(|&page| [Access(page), Invalidate(page), Map(page)]).collect()
    }

    #[test]
    fn scattered_pages_need_a_history_of_invalidated_ones_that_is_longer_than_the_ring() {
        let mut random = fastrand::Rng::with_seed(1);
        let trace = laps(&Vec::from_iter((0..256).map(|_| random.u64(..1 << 30))));
        for prefetcher in [Prefetcher::Markov, Prefetcher::Recency] {
            let share = |history, keeps| {
                prefetcher.replay(&trace, NonZeroUsize::new(history).unwrap(), keeps)
            };
            assert!(share(512, false) < 0.01 && share(128, true) < 0.01, "{prefetcher:?}");
            assert!(share(512, true) > 0.9, "{prefetcher:?}");
        }
    }

    #[test]
    fn distance_learns_a_stride_with_hardly_any_history() {
        let trace = laps(&Vec::from_iter((0..256).map(|index| 1000 + 3 * index)));
        assert!(Prefetcher::Distance.replay(&trace, NonZeroUsize::new(4).unwrap(), false) > 0.95);
    }
}
