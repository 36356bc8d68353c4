//! A fully associative IOTLB, which evicts the entry that was least recently used.
//!
//! This model's own run time is part of every measurement that uses it, so the model neither hashes
//! nor allocates. Instead, the caller remembers which slot holds each page.

const EMPTY: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Slot<T> {
    page_number: u64,
    translation: T,
    newer: usize,
    older: usize,
}

/// An IOTLB that caches translations of type `T`. Its slots form a circular list ordered by age, so
/// the oldest entry comes right after the newest.
pub struct Iotlb<T> {
    slots: Box<[Slot<T>]>,
    newest: usize,
}

impl<T: Copy> Iotlb<T> {
    pub fn new(entries: usize, translation: T) -> Self {
        let slot = |index| Slot {
            page_number: EMPTY,
            translation,
            newer: (index + 1) % entries,
            older: (index + entries - 1) % entries,
        };
        Self { slots: (0..entries).map(slot).collect(), newest: 0 }
    }

    /// The page's translation, if `slot` still has it.
    #[inline(always)]
    pub fn get(&mut self, slot: usize, page_number: u64) -> Option<T> {
        let translation = self.make_oldest(slot, page_number)?.translation;
        self.newest = slot;
        Some(translation)
    }

    /// Stores the page's translation in place of the oldest entry, and returns the index of that
    /// slot.
    #[inline(always)]
    pub fn put(&mut self, page_number: u64, translation: T) -> usize {
        self.newest = self.slots[self.newest].newer;
        let slot = &mut self.slots[self.newest];
        slot.page_number = page_number;
        slot.translation = translation;
        self.newest
    }

    #[inline(always)]
    pub fn forget(&mut self, slot: usize, page_number: u64) {
        if let Some(slot) = self.make_oldest(slot, page_number) {
            slot.page_number = EMPTY;
        }
    }

    pub fn clear(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.page_number = EMPTY);
    }

    #[inline(always)]
    fn make_oldest(&mut self, slot: usize, page_number: u64) -> Option<&mut Slot<T>> {
        let slots = &mut *self.slots;
        let &Slot { newer, older, .. } =
            slots.get(slot).filter(|slot| slot.page_number == page_number)?;
        if slot == self.newest {
            self.newest = older;
        } else {
            slots[older].newer = newer;
            slots[newer].older = older;
            let oldest = std::mem::replace(&mut slots[self.newest].newer, slot);
            slots[oldest].older = slot;
            slots[slot].newer = oldest;
            slots[slot].older = self.newest;
        }
        Some(&mut slots[slot])
    }
}

#[cfg(test)]
mod tests {
    use lru::LruCache;

    use super::*;

    #[test]
    fn it_keeps_what_an_lru_cache_keeps() {
        let mut random = fastrand::Rng::with_seed(1);
        for entries in [1, 2, 3, 8] {
            let mut theirs = LruCache::new(entries.try_into().unwrap());
            let mut ours = Iotlb::new(entries, 0);
            let mut slot_of = [0; 12];
            for step in 0..10_000 {
                let page = random.u64(..12);
                let slot = &mut slot_of[page as usize];
                match random.u8(..100) {
                    0 => (ours.clear(), theirs.clear()).0,
                    1..25 => (ours.forget(*slot, page), theirs.pop(&page)).0,
                    _ => {
                        let found = ours.get(*slot, page);
                        assert_eq!(found, theirs.get(&page).copied());
                        if found.is_none() {
                            *slot = ours.put(page, step);
                            theirs.put(page, step);
                        }
                    }
                }
            }
        }
    }
}
