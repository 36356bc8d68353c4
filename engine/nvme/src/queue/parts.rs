//! Sending the commands of a split request, which are called its parts.
//!
//! A request sends parts through its own slot, so it always makes progress. It also borrows any
//! spare slots that are free. When a part completes, its slot takes the next part.

use vroom_spec::Status;

use super::{
    QueuePair, QueueState,
    command::{ExtraFields, IoCommand, Traits},
    details::SlotDetails,
    request::Payload,
};

impl QueuePair {
    /// Whether commands can describe the payload in slot `index` as it is.
    #[inline(always)]
    pub(super) fn can_describe_in_parts(&mut self, index: usize) -> bool {
        let SlotDetails { split, payload, .. } = &mut self.details[index];
        matches!(payload, Payload::None | Payload::Buffer(_))
            || split.fit_to(payload.buffers(), &self.data_pointers)
    }

    /// Sends the first parts of the request in slot `owner`. Without its turn in its zones, the
    /// first part only waits in that slot.
    #[inline(never)]
    pub(super) fn start_parts(&mut self, owner: usize, traits: Traits, has_turn: bool) {
        let split = &mut self.details[owner].split;
        split.next = split.next.with(traits);
        split.parts_in_flight = 1;
        if has_turn {
            self.send_part(owner, owner);
            self.send_parts_through_spares(owner);
        } else {
            self.slots[owner].command = self.take_part(owner, owner).0;
        }
    }

    /// Gives slot `index` the next part of the request in slot `owner`.
    #[inline(always)]
    fn take_part(&mut self, owner: usize, index: usize) -> (IoCommand, ExtraFields) {
        let SlotDetails { split, payload, metadata_plan, extra, .. } = &mut self.details[owner];
        // Only a payload that is not bounced can be ragged, and no other is looked at.
        let (command, part) = split.take_part(owner, payload.buffers(), &self.data_pointers);
        let traits = command.traits();
        let mut fields = ExtraFields::default();
        if traits.contains(Traits::EXTRA_FIELDS) {
            fields = if traits.contains(Traits::RAW) {
                *extra
            } else {
                metadata_plan.fields_at(command.lba)
            };
            self.details[index].extra = fields;
        }
        self.details[index].part = part;
        (command, fields)
    }

    #[inline(always)]
    fn send_part(&mut self, owner: usize, index: usize) {
        let (command, extra) = self.take_part(owner, index);
        self.send(index, command, command.traits() | Traits::PART, extra);
    }

    #[inline(never)]
    fn send_parts_through_spares(&mut self, owner: usize) {
        // The parts of a write to a zone must arrive in order.
        if self.details[owner].split.next.traits().contains(Traits::ORDERED) {
            return;
        }
        while self.details[owner].split.has_more()
            && let Some(spare) = self.slots.take_spare()
        {
            self.details[owner].split.parts_in_flight += 1;
            self.send_part(owner, spare);
        }
    }

    /// The slot that holds the request to which the command in slot `index` belongs.
    pub(super) fn owner_of(&self, index: usize) -> usize {
        let is_part = self.slots[index].command.traits().contains(Traits::PART);
        if is_part { self.details[index].part.owner } else { index }
    }

    /// Takes the final result of the part in slot `index`, and sends the request's next parts. After
    /// its last part, this returns the request's slot and result.
    #[inline(always)]
    pub(super) fn conclude_part(
        &mut self,
        index: usize,
        result: Result<(), Status>,
    ) -> Option<(usize, Result<(), Status>)> {
        let owner = self.details[index].part.owner;
        let split = &mut self.details[owner].split;
        if let Err(status) = result {
            split.fail(status);
        }
        if split.has_more() {
            if let QueueState::Failed(status) = self.state {
                split.fail(status);
            } else {
                self.send_part(owner, index);
                if self.slots.has_spare() {
                    self.send_parts_through_spares(owner);
                }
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
