//! Keeps the writes to each zone in order.
//!
//! A drive may run a queue's commands in any order, but accepts a write only at the zone's write
//! pointer. So a request joins the line of its zone, and sends its commands, one at a time, once it
//! is first in that line.
//!
//! A request that changes several zones is rare. It waits until all lines are empty, and all later
//! requests wait for it. A slot is therefore in at most one line, and nothing here allocates.

use std::{collections::VecDeque, mem};

use super::slot::NO_SLOT;

/// The zones that a request changes.
#[derive(Clone, Copy, PartialEq)]
pub enum Zones {
    One { namespace_id: u32, zone: u64 },
    Several,
}

/// A request's place in its line.
#[derive(Clone, Copy)]
struct Place {
    namespace_id: u32,
    zone: u64,
    /// The slot of the request that is next in line.
    behind: usize,
}

pub struct ZoneOrder {
    /// By slot.
    places: Box<[Place]>,
    /// A hash table of the last request in each line, whose buckets are chains of slots. The first
    /// links are those from each slot to the next in its chain. The buckets' own links follow.
    links: Box<[usize]>,
    bucket_mask: u64,
    /// How many requests are in lines.
    lined_up: usize,
    /// A request that changes several zones has its turn.
    is_exclusive: bool,
    /// A request that changes several zones and must wait, and all that have come after it.
    held: VecDeque<(usize, Zones)>,
    /// The slot that has become first in its line, and has not been told.
    promoted: usize,
}

impl ZoneOrder {
    pub fn new(depth: usize) -> Self {
        let buckets = (2 * depth).next_power_of_two();
        Self {
            places: vec![Place { namespace_id: 0, zone: 0, behind: NO_SLOT }; depth].into(),
            links: vec![NO_SLOT; depth + buckets].into(),
            bucket_mask: buckets as u64 - 1,
            lined_up: 0,
            is_exclusive: false,
            held: VecDeque::with_capacity(depth),
            promoted: NO_SLOT,
        }
    }

    /// Adds the request in `slot`. Returns true if it can start at once.
    #[inline(always)]
    pub fn join(&mut self, slot: usize, zones: Zones) -> bool {
        if self.held.is_empty() && self.admits(zones) {
            self.admit(slot, zones)
        } else {
            self.hold(slot, zones);
            false
        }
    }

    #[cold]
    fn hold(&mut self, slot: usize, zones: Zones) {
        self.held.push_back((slot, zones));
    }

    #[inline(always)]
    fn admits(&self, zones: Zones) -> bool {
        !self.is_exclusive && (matches!(zones, Zones::One { .. }) || self.lined_up == 0)
    }

    #[inline(always)]
    fn admit(&mut self, slot: usize, zones: Zones) -> bool {
        let Zones::One { namespace_id, zone } = zones else {
            self.is_exclusive = true;
            return true;
        };
        self.lined_up += 1;
        self.places[slot] = Place { namespace_id, zone, behind: NO_SLOT };
        let link = self.link_to_last(namespace_id, zone);
        let last = mem::replace(&mut self.links[link], slot);
        let Some(place) = self.places.get_mut(last) else {
            self.links[slot] = NO_SLOT;
            return true;
        };
        place.behind = slot;
        self.links[slot] = self.links[last];
        false
    }

    /// The link that leads to the last request in a zone's line. If the line is empty, it is the
    /// link at the end of the zone's bucket.
    #[inline(always)]
    fn link_to_last(&self, namespace_id: u32, zone: u64) -> usize {
        // The product's high bits differ even for zones that are a power of two apart.
        const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
        let bucket = zone.wrapping_mul(SPREAD) >> 50 & self.bucket_mask;
        let mut link = self.places.len() + bucket as usize;
        while let Some(place) = self.places.get(self.links[link])
            && (place.zone != zone || place.namespace_id != namespace_id)
        {
            link = self.links[link];
        }
        link
    }

    /// Removes a request that has had its turn. Call `next_turn` until it returns `None` after this.
    #[inline(always)]
    pub fn leave(&mut self, slot: usize) {
        if self.is_exclusive {
            self.is_exclusive = false;
            return;
        }
        self.lined_up -= 1;
        let Place { namespace_id, zone, behind } = self.places[slot];
        self.promoted = behind;
        if behind == NO_SLOT {
            self.links[self.link_to_last(namespace_id, zone)] = self.links[slot];
        }
    }

    /// The slot of a request that has waited, and can start now.
    #[inline(always)]
    pub fn next_turn(&mut self) -> Option<usize> {
        if self.promoted != NO_SLOT {
            Some(mem::replace(&mut self.promoted, NO_SLOT))
        } else if self.held.is_empty() {
            None
        } else {
            self.next_held()
        }
    }

    #[cold]
    fn next_held(&mut self) -> Option<usize> {
        while let Some(&(slot, zones)) = self.held.front().filter(|(_, zones)| self.admits(*zones))
        {
            self.held.pop_front();
            if self.admit(slot, zones) {
                return Some(slot);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const DEPTH: usize = 8;

    fn overlap(a: Zones, b: Zones) -> bool {
        a == b || a == Zones::Several || b == Zones::Several
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// Each step picks a slot. A free one joins, and one that has its turn leaves.
        #[test]
        fn a_request_has_its_turn_exactly_when_no_earlier_one_overlaps_it(
            steps in prop::collection::vec((0..DEPTH, 0..40u64, 1..3u32), 0..400),
        ) {
            let mut order = ZoneOrder::new(DEPTH);
            let mut requests: Vec<(usize, Zones)> = Vec::new();
            let mut has_turn = [false; DEPTH];
            for (slot, zone, namespace_id) in steps {
                if has_turn[slot] {
                    has_turn[slot] = false;
                    requests.retain(|(other, _)| *other != slot);
                    order.leave(slot);
                    while let Some(next) = order.next_turn() {
                        assert!(!mem::replace(&mut has_turn[next], true));
                    }
                } else if requests.iter().all(|(other, _)| *other != slot) {
                    let zone = zone % 20;
                    let zones = if zone == 0 { Zones::Several } else { Zones::One { namespace_id, zone } };
                    requests.push((slot, zones));
                    has_turn[slot] = order.join(slot, zones);
                }
                for (position, &(slot, zones)) in requests.iter().enumerate() {
                    let must_wait = requests[..position].iter().any(|(_, earlier)| overlap(*earlier, zones));
                    assert_eq!(has_turn[slot], !must_wait);
                }
            }
        }
    }
}
