//! Requests that take several commands.
//!
//! A request sends its parts through its own slot, so it always makes progress, and through
//! whatever spare slots it can borrow. Each slot takes the next part when its last one completes.

use std::{mem, ops::Range};

use vroom_dma::Buffer;
use vroom_spec::{
    Lba, Status,
    command::{DEALLOCATE_ONE_RANGE, IoEntry, Opcode},
};

use super::{
    QueuePair,
    slot::{NO_SLOT, Order},
};
use crate::{namespace::Namespace, prp};

/// How far a request has come.
pub struct Split {
    opcode: Opcode,
    namespace: Namespace,
    /// What has not been sent yet, and where in the buffer that starts.
    lba: Lba,
    blocks: u64,
    offset: usize,
    parts_in_flight: usize,
    result: Result<(), Status>,
}

impl Split {
    pub fn new(opcode: Opcode, namespace: &Namespace, lba: Lba, blocks: u64) -> Self {
        Self {
            opcode,
            namespace: *namespace,
            lba,
            blocks,
            offset: 0,
            parts_in_flight: 0,
            result: Ok(()),
        }
    }

    /// The next part, with its share of the buffer. After a failure, no further part is sent.
    fn take_part(&mut self) -> Option<(Order, Range<usize>)> {
        if self.blocks == 0 || self.result.is_err() {
            return None;
        }
        let namespace = &self.namespace;
        let (most, moves_data) = match self.opcode {
            Opcode::Read | Opcode::Write => {
                let to_boundary = (self.lba | !namespace.boundary_mask) - self.lba + 1;
                (namespace.max_transfer_blocks.min(to_boundary), true)
            }
            Opcode::WriteZeroes => (namespace.max_write_zeroes_blocks, false),
            Opcode::DatasetManagement => (namespace.max_trim_blocks, false),
            Opcode::Flush => (1, false),
        };
        let blocks = self.blocks.min(most);
        let bytes = if moves_data { (blocks << namespace.block_shift) as usize } else { 0 };
        let part = (
            Order::new(self.opcode, namespace, self.lba, blocks),
            self.offset..self.offset + bytes,
        );
        self.lba += blocks;
        self.blocks -= blocks;
        self.offset += bytes;
        self.parts_in_flight += 1;
        Some(part)
    }
}

impl QueuePair {
    /// The caller has checked the request, and that a slot is free.
    #[inline(never)]
    pub(super) fn submit_in_parts(&mut self, split: Split, buffer: Option<Buffer>, tag: u64) {
        let owner = self.first_free;
        let slot = &mut self.slots[owner];
        self.first_free = slot.next_free;
        self.in_flight += 1;
        slot.hold(buffer, tag);
        if let Some(failure) = self.failure {
            self.finished.push_back((owner, Err(failure)));
            return self.call_for_attention();
        }
        self.details[owner].request.split = Some(split);
        self.send_part(owner, owner);
        self.send_parts_through_helpers(owner);
    }

    /// Returns whether there was a part left to send.
    fn send_part(&mut self, owner: usize, through: usize) -> bool {
        let part = self.details[owner].request.split.as_mut().and_then(Split::take_part);
        part.map(|(order, share)| {
            self.details[through].command.part_of = Some((owner, share));
            self.send(through, order);
        })
        .is_some()
    }

    fn send_parts_through_helpers(&mut self, owner: usize) {
        while self.first_free_helper != NO_SLOT && self.send_part(owner, self.first_free_helper) {
            self.first_free_helper = self.slots[self.first_free_helper].next_free;
        }
    }

    /// The slot that holds the request of this slot's command.
    pub(super) fn owner_of(&self, index: usize) -> usize {
        self.details[index].command.part_of.as_ref().map_or(index, |(owner, _)| *owner)
    }

    /// Puts a command in the ring, for the first time or again.
    pub(super) fn send(&mut self, through: usize, order: Order) {
        let owner = self.owner_of(through);
        // Taken out for a moment, because the list may be in the same slot.
        let buffer = self.slots[owner].buffer.take();
        let slot = &mut self.slots[through];
        let (prp, dwords_10_11, dword_12) = match &buffer {
            Some(data) => {
                let part = self.details[through].command.part_of.clone();
                let share = part.map_or(0..data.len(), |(_, share)| share);
                (
                    prp::describe(data, share.start, share.len(), &mut slot.list),
                    order.lba,
                    order.dword_12,
                )
            }
            None if order.is(Opcode::Flush) => ([0, 0], 0, 0),
            None if order.is(Opcode::DatasetManagement) => {
                // Some drives read a whole page of ranges, however many there are.
                slot.list.fill(0);
                slot.list[4..8].copy_from_slice(&(order.dword_12 + 1).to_le_bytes());
                slot.list[8..16].copy_from_slice(&order.lba.to_le_bytes());
                ([slot.list.iova(), 0], DEALLOCATE_ONE_RANGE, 0)
            }
            None => ([0, 0], order.lba, order.dword_12),
        };
        let header = slot.begin_unusual(order);
        self.rings.submissions.push_io(IoEntry { header, prp, dwords_10_11, dword_12 });
        self.slots[owner].buffer = buffer;
    }

    /// Takes the last word on the command in this slot. That ends its request, or carries it on.
    pub(super) fn conclude(&mut self, index: usize, result: Result<(), Status>) {
        let owner = self.owner_of(index);
        self.details[index].command = Default::default();
        let Some(split) = &mut self.details[owner].request.split else {
            return self.finished.push_back((owner, result));
        };
        split.parts_in_flight -= 1;
        split.result = split.result.and(result);
        if let Some(failure) = self.failure.filter(|_| split.blocks > 0) {
            split.result = split.result.and(Err(failure));
        }
        if index != owner {
            self.slots[index].next_free = mem::replace(&mut self.first_free_helper, index);
        }
        if split.blocks > 0 && split.result.is_ok() {
            if index == owner {
                self.send_part(owner, owner);
            }
            self.send_parts_through_helpers(owner);
            self.needs_ring = true;
        } else if split.parts_in_flight == 0 {
            self.finished.push_back((owner, split.result));
        }
    }
}
