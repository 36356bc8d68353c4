//! I/O queue pairs. This file is the whole path of an ordinary read or write.

mod checked;
mod lifecycle;
mod request;
mod slot;
mod split;
mod watchdog;

use std::{mem, sync::Arc};

pub(crate) use self::lifecycle::max_depth;
pub use self::request::{Completion, Direction, Rejected, Rejection};
use self::{
    slot::{Order, Slot, SlotDetails},
    watchdog::Watchdog,
};
use crate::{
    Buffer, Lba, Namespace, Result, Status,
    controller::{Controller, ControllerId},
    dma::DomainId,
    prp,
    ring::{CompletionRing, SubmissionRing},
    spec::command::IoEntry,
};

/// A submission queue and a completion queue, for one thread at a time.
///
/// Submit any number of requests, [`ring`](Self::ring) once, then [`poll`](Self::poll). Requests
/// complete in any order, each exactly once, and none of these calls locks, allocates or enters
/// the kernel. Dropping the queue waits for what is in flight.
pub struct QueuePair {
    /// Released only once the device has provably let go of it.
    memory: SharedMemory,
    /// The start of two chains through the slots: those for requests, and spare ones for splitting.
    first_free: usize,
    first_free_helper: usize,
    in_flight: usize,
    /// Polling has submitted further parts of a split request.
    has_unrung_parts: bool,
    watchdog: Watchdog,
    controller_id: ControllerId,
    domain_id: DomainId,
    id: u16,
    depth: usize,
    controller: Arc<Controller>,
}

/// All that the device may touch.
struct SharedMemory {
    submissions: SubmissionRing,
    completions: CompletionRing,
    slots: Box<[Slot]>,
    details: Box<[SlotDetails]>,
}

impl QueuePair {
    /// How many requests can be in flight.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// How many requests were submitted and have not been returned by [`poll`](Self::poll).
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Queues a read from `lba` that fills `buffer`'s window. `tag` comes back with the completion.
    #[inline]
    pub fn submit_read(
        &mut self,
        namespace: &Namespace,
        lba: Lba,
        buffer: Buffer,
        tag: u64,
    ) -> Result<(), Rejected> {
        self.submit_transfer(Direction::Read, namespace, lba, buffer, tag)
    }

    /// Queues a write of `buffer`'s window to `lba`.
    #[inline]
    pub fn submit_write(
        &mut self,
        namespace: &Namespace,
        lba: Lba,
        buffer: Buffer,
        tag: u64,
    ) -> Result<(), Rejected> {
        self.submit_transfer(Direction::Write, namespace, lba, buffer, tag)
    }

    /// Queues a read or a write, of any length.
    #[inline(always)]
    pub fn submit_transfer(
        &mut self,
        direction: Direction,
        namespace: &Namespace,
        lba: Lba,
        buffer: Buffer,
        tag: u64,
    ) -> Result<(), Rejected> {
        let (bytes, iova) = (buffer.len(), buffer.iova());
        let blocks = bytes as u64 >> namespace.block_shift;
        let last = lba.wrapping_add(blocks).wrapping_sub(1);
        // The boundary mask also catches a range that wraps around.
        let is_ordinary = namespace.controller == self.controller_id
            && (direction == Direction::Read || namespace.is_writable)
            && buffer.domain() == self.domain_id
            && iova.is_multiple_of(4)
            && bytes & namespace.within_block_mask == 0
            && blocks <= namespace.max_transfer_blocks
            && last < namespace.blocks
            && (lba ^ last) & namespace.boundary_mask == 0;
        let memory = &mut self.memory;
        let Some(slot) = memory.slots.get_mut(self.first_free).filter(|_| is_ordinary) else {
            return self.submit_unusual_transfer(direction, namespace, lba, buffer, tag);
        };

        self.first_free = slot.next_free;
        self.in_flight += 1;
        let order = Order::new(direction.opcode(), namespace, lba, blocks);
        memory.submissions.push_io(IoEntry {
            opcode: order.opcode,
            id: slot.begin(order),
            namespace_id: order.namespace_id,
            prp: prp::describe(&buffer, iova, 0, bytes, &mut slot.list),
            dwords_10_11: lba,
            dword_12: order.dword_12(),
        });
        slot.hold(Some(buffer), tag);
        Ok(())
    }

    /// Hands everything submitted so far to the drive, with one doorbell write.
    #[inline]
    pub fn ring(&mut self) {
        self.memory.submissions.ring();
    }

    /// Returns a finished request, if there is one. Call it until there is none: that last call
    /// acknowledges the batch, keeps split requests going and looks for timeouts.
    ///
    /// An error is about the queue, not one request. Whatever is in flight stays so, and its
    /// buffers stay with the queue.
    #[inline(always)]
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        loop {
            let memory = &mut self.memory;
            let Some(entry) = memory.completions.pop() else {
                self.finish_batch()?;
                return Ok(None);
            };
            let index = Slot::index_of(entry.id());
            if let Some(slot) = memory.slots.get_mut(index)
                && slot.is_plain_success(entry)
            {
                slot.end(entry.id());
                return Ok(Some(self.finish_request(index, Ok(()))));
            }
            if let Some((index, result)) = self.complete_unusual(entry)? {
                return Ok(Some(self.finish_request(index, result)));
            }
        }
    }

    #[inline(always)]
    fn finish_request(&mut self, index: usize, result: Result<(), Status>) -> Completion {
        let slot = &mut self.memory.slots[index];
        slot.next_free = mem::replace(&mut self.first_free, index);
        self.in_flight -= 1;
        Completion { tag: slot.tag, buffer: slot.buffer.take(), result }
    }

    #[inline]
    fn finish_batch(&mut self) -> Result<()> {
        let was_busy = self.memory.completions.acknowledge();
        if self.has_unrung_parts {
            self.has_unrung_parts = false;
            self.ring();
        }
        self.memory.completions.let_device_run();
        match self.watchdog.is_due(was_busy) {
            Some(now) => self.look_for_timeouts(now),
            None => Ok(()),
        }
    }
}
