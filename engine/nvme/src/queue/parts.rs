//! Sending the commands of a split request, which are called its parts.
//!
//! A request sends parts through its own slot, so it always makes progress. It also borrows any
//! spare slots that are free. When a part completes, its slot takes the next part.

use vroom_spec::Status;

use super::{
    QueuePair, QueueState,
    command::{ExtraFields, IoCommand, Traits},
    details::SlotDetails,
};
use crate::data_pointer::Segment;

impl QueuePair {
    /// Sends the first parts of the request in slot `owner`. If `has_turn` is false, the request
    /// must wait for earlier writes to its zones, so the first part is only stored in that slot.
    #[inline(always)]
    pub(super) fn start_parts(&mut self, owner: usize, traits: Traits, has_turn: bool) {
        let split = &mut self.details[owner].split;
        split.next = split.next.with(traits);
        self.slots[owner].set_owner(owner);
        if has_turn {
            self.send_parts(owner, owner, traits);
        } else {
            self.slots[owner].command = self.take_part(owner, owner, traits).0;
        }
    }

    /// Assigns to slot `index` the next command of the split request in slot `owner`.
    #[inline(always)]
    fn take_part(
        &mut self,
        owner: usize,
        index: usize,
        traits: Traits,
    ) -> (IoCommand, ExtraFields, Option<Segment>) {
        let SlotDetails { split, payload, metadata_plan, extra, .. } = &mut self.details[owner];
        let (command, part) = split.take_part(traits, payload, &self.data_pointers);
        let segment =
            traits.contains(Traits::CONTIGUOUS).then(|| split.segment_at(command.lba, part.bytes));
        let mut fields = ExtraFields::default();
        if traits.contains(Traits::EXTRA_FIELDS) {
            fields = if traits.contains(Traits::RAW) {
                *extra
            } else {
                metadata_plan.fields_at(command.lba)
            };
            self.details[index].extra = fields;
        }
        if segment.is_none() {
            self.details[index].part = part;
        }
        (command, fields, segment)
    }

    /// Sends the next part of the request in slot `owner` through slot `index`, and further parts
    /// through any spare slots.
    #[inline(always)]
    fn send_parts(&mut self, owner: usize, index: usize, traits: Traits) {
        if traits == Traits::PLAIN_PART {
            self.send_parts_with(owner, index, Traits::PLAIN_PART);
        } else {
            self.send_any_parts(owner, index, traits);
        }
    }

    #[inline(never)]
    fn send_any_parts(&mut self, owner: usize, index: usize, traits: Traits) {
        self.send_parts_with(owner, index, traits | Traits::PART);
    }

    #[inline(always)]
    fn send_parts_with(&mut self, owner: usize, mut index: usize, traits: Traits) {
        loop {
            let (command, extra, segment) = self.take_part(owner, index, traits);
            self.send(index, command, traits, extra, segment);
            // The parts of a write to a zone must arrive in order.
            if !self.slots.has_spare() || traits.contains(Traits::ORDERED) {
                return;
            }
            let split = &mut self.details[owner].split;
            if !split.has_more() {
                return;
            }
            split.parts_in_flight += 1;
            index = self.slots.take_spare(owner);
        }
    }

    /// The slot that holds the request to which the command in slot `index` belongs.
    pub(super) fn owner_of(&self, index: usize) -> usize {
        let is_part = self.slots[index].command.traits().contains(Traits::PART);
        if is_part { self.slots[index].owner() } else { index }
    }

    /// Handles the final result of the part in slot `index`, and sends the request's next parts.
    /// Once the request's last part has ended, this returns the request's slot and result.
    #[inline(always)]
    pub(super) fn conclude_part(
        &mut self,
        index: usize,
        result: Result<(), Status>,
    ) -> Option<(usize, Result<(), Status>)> {
        let owner = self.slots[index].owner();
        let split = &mut self.details[owner].split;
        if let Err(status) = result {
            split.fail(status);
        }
        if split.has_more() {
            if let QueueState::Failed(status) = self.state {
                split.fail(status);
            } else {
                let traits = split.next.traits();
                self.send_parts(owner, index, traits);
                self.ring_later();
                return None;
            }
        }
        if index != owner {
            self.slots.free_spare(index);
        }
        split.parts_in_flight -= 1;
        (split.parts_in_flight == 0).then(|| (owner, split.failure.map_or(Ok(()), Err)))
    }
}
