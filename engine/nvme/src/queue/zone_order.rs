//! Keeps the writes to each zone in order.
//!
//! A drive may run a queue's commands in any order, but accepts a write only at the zone's write
//! pointer. So a request joins a waiting line for each zone that it changes. Once it is first in
//! all of those lines, it sends its commands one at a time.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

/// The zones that a request changes.
#[derive(Clone)]
pub struct ZoneSpan {
    pub namespace_id: u32,
    pub zones: Range<u64>,
}

impl ZoneSpan {
    fn keys(&self) -> impl Iterator<Item = (u32, u64)> {
        self.zones.clone().map(|zone| (self.namespace_id, zone))
    }
}

/// The line of requests for each zone. A request is identified by its slot's index.
#[derive(Default)]
pub struct ZoneOrder {
    lines: BTreeMap<(u32, u64), VecDeque<usize>>,
    /// For each waiting request, the number of lines in which it is not yet first.
    waits: BTreeMap<usize, usize>,
}

impl ZoneOrder {
    /// Adds the request in `slot` to the line of each of its zones. Returns true if it can start at
    /// once.
    pub fn join(&mut self, slot: usize, span: &ZoneSpan) -> bool {
        for key in span.keys() {
            let line = self.lines.entry(key).or_default();
            if !line.is_empty() {
                *self.waits.entry(slot).or_default() += 1;
            }
            line.push_back(slot);
        }
        !self.waits.contains_key(&slot)
    }

    /// Removes a finished request from its lines. Returns the slots of the requests that can now
    /// start.
    pub fn leave(&mut self, span: &ZoneSpan) -> Vec<usize> {
        let mut ready = Vec::new();
        for key in span.keys() {
            let line = self.lines.get_mut(&key).expect("the request is in this line");
            line.pop_front();
            let Some(&next) = line.front() else {
                self.lines.remove(&key);
                continue;
            };
            let waits = self.waits.get_mut(&next).expect("it was behind another");
            *waits -= 1;
            if *waits == 0 {
                self.waits.remove(&next);
                ready.push(next);
            }
        }
        ready
    }
}
