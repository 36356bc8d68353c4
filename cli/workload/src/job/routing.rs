//! Writes that are not plain: those to zones, appends, and placed ones.
//!
//! A job writes to one zone at a time. Between two, it lets the queue drain, finishes the one and
//! resets the other. That time is measured, as it is in fio.

use std::collections::HashMap;

use vroom::{Error, Lba, Payload, Request, Result, ZoneAction, ZoneState};

use super::Job;
use crate::{args::IoPattern, slots::Tag, zones::ZoneMap};

/// What a job needs beyond its range to know where its I/Os go.
#[derive(Default)]
pub struct Routing {
    pub(super) zones: Option<ZoneMap>,
    /// Its writes take these in turn.
    placement_ids: Vec<u16>,
    /// With verify: the appends that are not at their own place, and where they are.
    displaced: HashMap<Lba, Lba>,
}

impl Routing {
    pub(super) fn is_plain(&self) -> bool {
        self.zones.is_none() && self.placement_ids.is_empty()
    }

    /// Where the last write for the place at `lba` is.
    pub(super) fn landed(&self, lba: Lba) -> Lba {
        self.displaced.get(&lba).copied().unwrap_or(lba)
    }
}

impl Job {
    /// Has it keep to these zones, and place its writes by these identifiers.
    pub fn route(&mut self, zones: Option<ZoneMap>, placement_ids: &[u16]) {
        self.routing.placement_ids = placement_ids.to_vec();
        if let Some(zones) = &zones {
            self.is_plain = false;
            if self.workload.writes() {
                self.end_of_pass = zones.places_per_zone;
            }
        }
        self.routing.zones = zones;
    }

    /// Resets its first zone, and those of its own that count against the drive's limits. This comes
    /// before any job starts.
    pub fn clear_zones(&mut self) {
        let Some(map) = self.routing.zones.as_mut().filter(|_| self.workload.writes()) else {
            return;
        };
        let mut starts = Vec::new();
        for (index, zone) in map.zones.iter_mut().enumerate() {
            if zone.state.is_active() || index == 0 && zone.state != ZoneState::Empty {
                zone.state = ZoneState::Empty;
                starts.push(zone.start);
            }
        }
        if let Err(error) =
            starts.into_iter().try_for_each(|start| self.manage_zone(ZoneAction::Reset, start))
        {
            self.measured.note_error(error);
        }
    }

    fn manage_zone(&mut self, action: ZoneAction, start: Lba) -> Result<()> {
        self.queue.submit(&self.namespace, Request::manage_zone(action, start), 0)?;
        let done = self.queue.wait();
        self.measured.retries += u64::from(done.retries);
        let what = format!("{} of the zone at block {start}", action.name());
        done.result.map_err(|status| Error::Command { what, status })
    }

    /// Lets the writes go on, now that the queue has drained at the end of a pass or of a zone.
    #[inline(never)]
    pub(super) fn begin_pass(&mut self) -> Result<()> {
        let Some(map) = &self.routing.zones else {
            self.end_of_pass += self.assignment.size / self.workload.bs;
            return Ok(());
        };
        let writes = self.changes_submitted;
        let [last, next] =
            [writes - 1, writes].map(|sequence| map.zone_of(sequence % map.places()));
        let to_finish = map.has_remainder(last).then_some(map.zones[last].start);
        let is_empty = writes < map.places() && map.zones[next].state == ZoneState::Empty;
        let to_reset = (!is_empty).then_some(map.zones[next].start);
        self.end_of_pass += map.places_per_zone;
        to_finish.map_or(Ok(()), |start| self.manage_zone(ZoneAction::Finish, start))?;
        to_reset.map_or(Ok(()), |start| self.manage_zone(ZoneAction::Reset, start))
    }

    /// Whether a place that was written still has its data. The reset of the current zone has taken
    /// what the last pass had left in the rest of it.
    pub(super) fn is_still_written(&self, place: u64) -> bool {
        self.routing.zones.as_ref().is_none_or(|map| {
            // A zone can have been reset for writes that then never came.
            let lost = self.end_of_pass - self.changes_submitted;
            !(0..lost).contains(&place.wrapping_sub(self.changes_submitted % map.places()))
        })
    }

    #[inline(never)]
    pub(super) fn submit_routed(&mut self, lba: Lba, data: Payload, tag: Tag) -> Result<()> {
        let ids = &self.routing.placement_ids;
        let turn = (self.changes_submitted - 1).checked_rem(ids.len() as u64);
        let request = match (
            self.namespace.zones().filter(|_| self.workload.rw == IoPattern::Append),
            turn,
        ) {
            (Some(zones), _) => Request::append(zones.start_of(lba), data),
            (None, None) => Request::write(lba, data),
            (None, Some(turn)) => Request::write(lba, data).placed(ids[turn as usize]),
        };
        Ok(self.queue.submit(&self.namespace, request, tag.0)?)
    }

    /// Takes the drive's word for where an append has gone.
    pub(super) fn note_append(&mut self, tag: Tag, landed: Lba) {
        let (own, zones) = (self.in_flight[tag.slot()].lba, self.namespace.zones());
        let zones = zones.expect("only zones take appends");
        if zones.start_of(landed) != zones.start_of(own) {
            let how = format!(
                "it says that an append to the zone at block {} is at block {landed}",
                zones.start_of(own)
            );
            self.measured.note_error(Error::Protocol(how));
        } else if landed == own {
            self.routing.displaced.remove(&own);
        } else if self.workload.verify {
            self.routing.displaced.insert(own, landed);
        }
    }
}
