//! Sending a request's commands, which are called its parts, and ending the request after the last.
//!
//! A request sends parts through its own slot, so it always makes progress. It also borrows any
//! spare slots that are free. When a part completes, its slot takes the next part.

use std::{mem, slice};

use vroom_dma::Buffer;
use vroom_spec::{
    Status,
    command::{Command, DEALLOCATE_ONE_RANGE, SubmissionEntry},
};

use super::{
    NEVER, QueuePair,
    details::SlotDetails,
    request::{Operation, Payload},
    slot::{IoCommand, NO_SLOT},
    split::{Part, Split},
};
use crate::data_pointer::{Position, Segments};

impl QueuePair {
    /// Starts a request on the slow path. The caller has checked the request, and that a slot is
    /// free.
    #[inline(never)]
    pub(super) fn submit_in_parts(
        &mut self,
        split: Split,
        payload: Payload,
        metadata: Option<Buffer>,
        tag: u64,
    ) {
        let owner = self.first_free;
        let slot = &mut self.slots[owner];
        let request = &mut self.details[owner].request;
        self.first_free = slot.next_free;
        self.in_flight += 1;
        slot.tag = tag;
        request.payload = payload;
        request.metadata = metadata;
        if let Some(failure) = self.failure {
            self.finished.push_back((owner, Err(failure)));
            return self.leave_fast_path();
        }
        let details = &mut self.details[owner];
        let is_read = split.operation.receives_data();
        let begun = split
            .metadata
            .map_or(Ok(()), |plan| plan.begin(details.memory(split.is_bounced), is_read));
        let span = &details.request.split.insert(split).zone_span;
        if begun.is_err() {
            self.finished.push_back((owner, begun));
            self.leave_fast_path();
        } else if span.as_ref().is_none_or(|span| self.zone_order.join(owner, span)) {
            self.send_part(owner, owner);
            self.send_parts_through_spares(owner);
        }
    }

    /// Sends the next part of the request in slot `owner`, using slot `through`. Returns false if
    /// no part was left.
    fn send_part(&mut self, owner: usize, through: usize) -> bool {
        let Some((command, part)) = self.details[owner].take_part(owner, &self.data_pointers)
        else {
            return false;
        };
        self.details[through].command.part = Some(part);
        self.send(through, command);
        true
    }

    fn send_parts_through_spares(&mut self, owner: usize) {
        let is_ordered = self.details[owner]
            .request
            .split
            .as_ref()
            .is_some_and(|split| split.zone_span.is_some());
        while !is_ordered && self.first_spare != NO_SLOT && self.send_part(owner, self.first_spare)
        {
            self.first_spare = self.slots[self.first_spare].next_free;
        }
    }

    /// The slot that holds the request to which the command in slot `index` belongs.
    pub(super) fn owner_of(&self, index: usize) -> usize {
        self.details[index].command.part.map_or(index, |part| part.owner)
    }

    /// Puts a command in the ring, for the first time or again.
    pub(super) fn send(&mut self, through: usize, command: IoCommand) {
        let request = &self.details[self.owner_of(through)].request;
        let has_extra_fields = request.split.as_ref().map_or(command.is_tagged(), |split| {
            split.metadata.is_some() || matches!(split.operation, Operation::Raw { .. })
        });
        let search = self.details[through].command.search;
        let tried = |bytes| search.map_or(bytes, |search| search.share_of(bytes));
        if has_extra_fields {
            self.set_unclean_entries(self.rings.entries());
        } else if self.unclean_entries > 0 {
            self.set_unclean_entries(self.unclean_entries - 1);
        }
        let slot = &mut self.slots[through];
        let entry = self.rings.submissions.push(slot.begin_slowly(command));
        let Some(Part { owner, position, bytes }) = self.details[through].command.part else {
            let buffer = slot.buffer.as_ref().expect("the fast path has only reads and writes");
            entry.dwords_14_15 = if has_extra_fields { command.tags() } else { 0 };
            let all =
                Segments::new(slice::from_ref(buffer), Position::default(), tried(buffer.len()));
            return self.data_pointers.describe(entry, all, &mut slot.list);
        };
        let SlotDetails { request, bounce, staged_metadata, .. } = &self.details[owner];
        let split = request.split.as_ref().expect("a part has a request");
        match split.operation {
            Operation::Transfer(_) | Operation::WriteZeroes { .. } | Operation::ManageZone(_) => {
                if let Some(plan) = &split.metadata {
                    plan.describe(entry, command.lba, staged_metadata.as_ref());
                }
            }
            Operation::Flush => {
                *entry = SubmissionEntry { header: entry.header, ..Default::default() }
            }
            Operation::Trim { .. } => {
                // Some drives read a whole page of ranges, however many there are.
                slot.list.fill(0);
                slot.list[4..8].copy_from_slice(&(command.dword_12 as u32 + 1).to_le_bytes());
                slot.list[8..16].copy_from_slice(&command.lba.to_le_bytes());
                entry.data_pointer = [slot.list.iova(), 0];
                entry.dwords_10_11 = DEALLOCATE_ONE_RANGE;
                entry.dwords_12_13 = 0;
            }
            Operation::Raw { dwords_2_3, dwords, .. } => {
                let raw = Command { dwords_2_3, dwords, ..Command::default() };
                *entry = SubmissionEntry { header: entry.header, ..raw.encode(0, [0, 0]) };
                entry.dwords_12_13 |= split.flags;
            }
        }
        if bytes > 0 {
            let buffers =
                if split.is_bounced { bounce.as_slice() } else { request.payload.buffers() };
            self.data_pointers.describe(
                entry,
                Segments::new(buffers, position, tried(bytes)),
                &mut slot.list,
            );
        }
    }

    /// The IDs of this queue's controller and DMA domain, as one word.
    pub(super) fn submit_key(&self) -> u64 {
        self.controller.id.with_domain(self.controller.domain.id().number())
    }

    /// Records how many ring entries may still hold stale extra fields, and opens or closes the two
    /// fast paths to match.
    pub(super) fn set_unclean_entries(&mut self, entries: usize) {
        let key = self.submit_key();
        let is_possible = self.lender.is_none() && self.failure.is_none();
        let key_if = |wanted| if is_possible && entries == wanted { key } else { NEVER };
        self.fast_submit_key = key_if(0);
        self.tagged_submit_key = key_if(self.rings.entries());
        self.unclean_entries = entries;
    }

    /// Records the final result of the command in slot `index`. Then it sends the request's next
    /// parts, or finishes the request.
    pub(super) fn conclude(&mut self, index: usize, result: Result<(), Status>) {
        let owner = self.owner_of(index);
        self.details[index].command = Default::default();
        let Some(split) = &mut self.details[owner].request.split else {
            return self.finished.push_back((owner, result));
        };
        split.parts_in_flight -= 1;
        split.result = split.result.and(result);
        if let Some(failure) = self.failure.filter(|_| !split.is_sent()) {
            split.result = split.result.and(Err(failure));
        }
        if index != owner {
            self.slots[index].next_free = mem::replace(&mut self.first_spare, index);
        }
        if !split.is_sent() && split.result.is_ok() {
            if index == owner {
                self.send_part(owner, owner);
            }
            self.send_parts_through_spares(owner);
            self.needs_ring = true;
        } else if split.parts_in_flight == 0 {
            self.finished.push_back((owner, split.result));
            if let Some(span) = &split.zone_span {
                self.zone_order.leave(span).into_iter().for_each(|next| self.start_turn(next));
            }
        }
    }

    /// Starts a request that has waited for its zone. `poll` sends its first command later, because
    /// the rings may be about to be rebuilt after a reset.
    fn start_turn(&mut self, owner: usize) {
        let first = self.details[owner].take_part(owner, &self.data_pointers);
        let (command, part) = first.expect("it has sent nothing yet");
        self.slots[owner].command = command;
        self.details[owner].command.part = Some(part);
        self.to_resend.push(owner);
    }
}
