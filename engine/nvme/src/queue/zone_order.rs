//! Keeps the writes to each zone in order.
//!
//! A drive may run a queue's commands in any order, but accepts a write only at the zone's write
//! pointer. So each zone has a waiting list of requests, called its line. Only the first request in
//! a line sends its commands, and it sends them one at a time.
//!
//! A request that changes several zones is rare. It waits until all lines are empty, and all later
//! requests wait for it. A slot is therefore in at most one line, and nothing here allocates.

use std::{collections::VecDeque, mem};

use super::slot::NO_SLOT;
use crate::data_pointer::rarely;

/// The zones that a request changes.
#[derive(Clone, Copy, PartialEq)]
pub enum Zones {
    One { namespace_id: u32, zone: u64 },
    Several,
}

/// The waiting list of the requests for one zone.
#[derive(Clone, Copy)]
struct Line {
    namespace_id: u32,
    zone: u64,
    /// The slot of the last request in this waiting list.
    last: usize,
    /// The index of the next `Line` in the same hash bucket. If this `Line` is unused, it is the
    /// index of the next unused `Line` instead.
    next: usize,
    bucket: usize,
}

/// A request's position in its zone's waiting list.
#[derive(Clone, Copy)]
struct Place {
    line: usize,
    /// The slot of the next request in the same waiting list, or `NO_SLOT` if there is none.
    behind: usize,
}

/// Marks the end of a linked list of `Line`s. The value is not a valid index.
const NO_LINE: usize = usize::MAX;

pub struct ZoneOrder {
    /// By slot.
    places: Box<[Place]>,
    lines: Box<[Line]>,
    first_unused: usize,
    lines_in_use: usize,
    /// A hash table of the zones' waiting lists that are in use. Each bucket holds the index of the
    /// first `Line` in a linked list.
    buckets: Box<[usize]>,
    /// The requests that are not yet in any zone's waiting list: a request that changes several
    /// zones, and all requests that came after it. The multi-zone request stays at the front of
    /// this queue while it runs.
    held: VecDeque<(usize, Zones)>,
    /// Whether the first request in `held`, which changes several zones, is running. No other
    /// request for a zone may run meanwhile.
    is_exclusive: bool,
}

impl ZoneOrder {
    pub fn new(depth: usize) -> Self {
        let unused =
            |index| Line { namespace_id: 0, zone: 0, last: NO_SLOT, next: index + 1, bucket: 0 };
        Self {
            places: vec![Place { line: NO_LINE, behind: NO_SLOT }; depth].into(),
            lines: (0..depth).map(unused).collect(),
            first_unused: 0,
            lines_in_use: 0,
            buckets: vec![NO_LINE; (4 * depth).next_power_of_two()].into(),
            held: VecDeque::with_capacity(depth),
            is_exclusive: false,
        }
    }

    /// Adds the request in `slot`. Returns true if it can start at once.
    #[inline(always)]
    pub fn join(&mut self, slot: usize, zones: Zones) -> bool {
        match zones {
            Zones::One { namespace_id, zone } if !self.holds_any() => {
                self.line_up(slot, namespace_id, zone)
            }
            _ => {
                rarely();
                self.held.push_back((slot, zones));
                self.next_held().is_some()
            }
        }
    }

    /// Appends the request in `slot` to its zone's waiting list. Returns true if the request is the
    /// first in that list.
    #[inline(always)]
    fn line_up(&mut self, slot: usize, namespace_id: u32, zone: u64) -> bool {
        // Folding in higher bits keeps zones that are a power of two apart from sharing a bucket.
        let bucket = (zone ^ zone >> 7) as usize & (self.buckets.len() - 1);
        let mut index = self.buckets[bucket];
        while let Some(line) = self.lines.get_mut(index) {
            if line.zone == zone && line.namespace_id == namespace_id {
                self.places[mem::replace(&mut line.last, slot)].behind = slot;
                self.places[slot] = Place { line: index, behind: NO_SLOT };
                return false;
            }
            index = line.next;
        }
        let index = self.first_unused;
        let next = mem::replace(&mut self.buckets[bucket], index);
        let line = Line { namespace_id, zone, last: slot, next, bucket };
        self.first_unused = mem::replace(&mut self.lines[index], line).next;
        self.lines_in_use += 1;
        self.places[slot] = Place { line: index, behind: NO_SLOT };
        true
    }

    /// Removes the request in `slot`, which has finished. Returns the slot of the next request for
    /// the same zone, which may now start. Afterwards, call `next_held` until it returns `None`.
    #[inline(always)]
    pub fn leave(&mut self, slot: usize) -> Option<usize> {
        let Place { line, behind } = self.places[slot];
        if self.is_exclusive {
            self.is_exclusive = false;
            self.held.pop_front();
        } else if behind != NO_SLOT {
            return Some(behind);
        } else {
            self.end_line(line);
        }
        None
    }

    #[inline(always)]
    fn end_line(&mut self, index: usize) {
        let line = &mut self.lines[index];
        let bucket = line.bucket;
        let next = mem::replace(&mut line.next, mem::replace(&mut self.first_unused, index));
        self.lines_in_use -= 1;
        let mut link = &mut self.buckets[bucket];
        while *link != index {
            let earlier = *link;
            link = &mut self.lines[earlier].next;
        }
        *link = next;
    }

    #[inline(always)]
    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    /// Returns the slot of a request that can now leave the `held` queue and start. That queue has
    /// a request that changes several zones, and the requests that came after it.
    #[cold]
    pub fn next_held(&mut self) -> Option<usize> {
        while let Some(&(slot, zones)) = self.held.front().filter(|_| !self.is_exclusive) {
            let Zones::One { namespace_id, zone } = zones else {
                self.is_exclusive = self.lines_in_use == 0;
                return self.is_exclusive.then_some(slot);
            };
            self.held.pop_front();
            if self.line_up(slot, namespace_id, zone) {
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

        /// Each step picks a slot. If the slot is free, a new request joins in that slot. If the
        /// slot's request is allowed to run, the request leaves.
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
                    let behind = order.leave(slot);
                    for next in behind.into_iter().chain(std::iter::from_fn(|| order.next_held())) {
                        assert!(!mem::replace(&mut has_turn[next], true));
                    }
                } else if requests.iter().all(|(other, _)| *other != slot) {
                    // Use multiples of 16 as zone numbers, so that the zones collide in a few hash
                    // buckets.
                    let zone = zone % 10 * 16;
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
