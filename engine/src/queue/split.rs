//! Requests that take several commands.
//!
//! A request sends its parts through its own slot, so it always makes progress, and through
//! whatever spare slots it can borrow. Each slot takes the next part when its last one completes.

use std::mem;

use super::{
    QueuePair, SharedMemory,
    slot::{NO_SLOT, Order, Slot},
};
use crate::{
    Buffer, Error, Namespace, Result, Status, prp,
    spec::command::{CompletionEntry, DEALLOCATE_ONE_RANGE, IoEntry, Opcode},
};

/// How far a request has come.
pub struct Split {
    /// What has not been sent yet, and where in the buffer that starts.
    rest: Order,
    offset: usize,
    block_shift: u32,
    max_blocks: u64,
    boundary_mask: u64,
    parts_in_flight: usize,
    result: Result<(), Status>,
}

impl Default for Split {
    fn default() -> Self {
        Self {
            rest: Order::NOTHING,
            offset: 0,
            block_shift: 0,
            max_blocks: 0,
            boundary_mask: 0,
            parts_in_flight: 0,
            result: Ok(()),
        }
    }
}

impl Split {
    fn new(order: Order, namespace: &Namespace) -> Self {
        let (max_blocks, boundary_mask) = match order.opcode {
            Opcode::Read | Opcode::Write => {
                (namespace.max_transfer_blocks, namespace.boundary_mask)
            }
            Opcode::WriteZeroes => (namespace.max_write_zeroes_blocks, 0),
            Opcode::DatasetManagement => (namespace.max_trim_blocks, 0),
            Opcode::Flush => (1, 0),
        };
        let block_shift = namespace.block_shift;
        Self { rest: order, block_shift, max_blocks, boundary_mask, ..Self::default() }
    }

    /// After a failure, the remaining parts are not sent.
    fn has_more(&self) -> bool {
        self.rest.blocks > 0 && self.result.is_ok()
    }

    /// The next part, with its offset and length in the buffer.
    fn take_part(&mut self) -> (Order, usize, usize) {
        let to_boundary = ((self.rest.lba | !self.boundary_mask) - self.rest.lba).saturating_add(1);
        let blocks = self.rest.blocks.min(self.max_blocks).min(to_boundary);
        let (part, offset) = (Order { blocks, ..self.rest }, self.offset);
        let bytes = (blocks << self.block_shift) as usize;
        self.rest.lba += blocks;
        self.rest.blocks -= blocks;
        self.offset += bytes;
        self.parts_in_flight += 1;
        (part, offset, bytes)
    }
}

impl QueuePair {
    /// The caller has checked the request, and that a slot is free.
    #[inline(never)]
    pub(super) fn submit_in_parts(
        &mut self,
        order: Order,
        namespace: &Namespace,
        buffer: Option<Buffer>,
        tag: u64,
    ) {
        let owner = self.first_free;
        let slot = &mut self.memory.slots[owner];
        self.first_free = slot.next_free;
        self.in_flight += 1;
        slot.hold(buffer, tag);
        self.memory.details[owner].split = Split::new(order, namespace);
        self.memory.send_part(owner, owner);
        self.send_parts_through_helpers(owner);
    }

    fn send_parts_through_helpers(&mut self, owner: usize) {
        while self.first_free_helper != NO_SLOT && self.memory.details[owner].split.has_more() {
            let helper = self.first_free_helper;
            self.first_free_helper = self.memory.slots[helper].next_free;
            self.memory.send_part(owner, helper);
        }
    }

    /// Handles the completion of a part, of a slow or failed command, or of none that we sent.
    /// Returns the slot and result of the request that this finishes, if any.
    #[cold]
    pub(super) fn complete_unusual(
        &mut self,
        entry: CompletionEntry,
    ) -> Result<Option<(usize, Result<(), Status>)>> {
        let index = Slot::index_of(entry.id());
        let SharedMemory { slots, details, .. } = &mut self.memory;
        let Some(slot) = slots.get_mut(index).filter(|slot| slot.is_waiting_for(entry.id())) else {
            let id = entry.id();
            return Err(Error::Protocol(format!("it completed {id:#x}, which is not in flight")));
        };
        let (is_part, owner) = (slot.is_part(), details[index].owner);
        slot.end(entry.id());
        if !is_part {
            return Ok(Some((index, entry.result())));
        }
        if index != owner {
            slot.next_free = mem::replace(&mut self.first_free_helper, index);
        }

        let split = &mut details[owner].split;
        split.parts_in_flight -= 1;
        split.result = split.result.and(entry.result());
        if !split.has_more() {
            return Ok((split.parts_in_flight == 0).then_some((owner, split.result)));
        }
        if index == owner {
            self.memory.send_part(owner, owner);
        }
        self.send_parts_through_helpers(owner);
        self.has_unrung_parts = true;
        Ok(None)
    }
}

impl SharedMemory {
    fn send_part(&mut self, owner: usize, through: usize) {
        let (order, offset, bytes) = self.details[owner].split.take_part();
        self.details[through].owner = owner;
        // Taken out for a moment, because the list may be in the same slot.
        let buffer = self.slots[owner].buffer.take();
        let slot = &mut self.slots[through];

        let (prp, dwords_10_11, dword_12) = match (order.opcode, &buffer) {
            (Opcode::Flush, _) => ([0, 0], 0, 0),
            (Opcode::DatasetManagement, _) => {
                // Some drives read a whole page of ranges, however many there are.
                slot.list.fill(0);
                slot.list[4..8].copy_from_slice(&(order.blocks as u32).to_le_bytes());
                slot.list[8..16].copy_from_slice(&order.lba.to_le_bytes());
                ([slot.list.iova(), 0], DEALLOCATE_ONE_RANGE, 0)
            }
            (_, Some(data)) => {
                let prp =
                    prp::describe(data, data.translate(offset).0, offset, bytes, &mut slot.list);
                (prp, order.lba, order.dword_12())
            }
            (_, None) => ([0, 0], order.lba, order.dword_12()),
        };
        let Order { opcode, namespace_id, .. } = order;
        let id = slot.begin_part(order);
        self.submissions.push_io(IoEntry { opcode, id, namespace_id, prp, dwords_10_11, dword_12 });
        self.slots[owner].buffer = buffer;
    }
}
