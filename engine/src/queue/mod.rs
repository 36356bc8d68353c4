//! I/O queue pairs. This file is the whole path of an ordinary read or write.

mod lifecycle;
mod request;
mod slot;
mod split;
mod watchdog;

use std::{mem, sync::Arc};

pub(crate) use self::lifecycle::max_depth;
pub use self::request::{Completion, Direction, Rejected, Rejection};
use self::{
    slot::{Order, Slot},
    watchdog::Watchdog,
};
use crate::{
    Buffer, Lba, Namespace, Result,
    controller::{Controller, ControllerId},
    dma::DomainId,
    prp,
    ring::{CompletionRing, SubmissionRing},
    spec::command::{IoEntry, Opcode},
};

/// A submission queue and a completion queue, for one thread at a time.
///
/// Submit any number of requests, [`ring`](Self::ring) once, then [`poll`](Self::poll). Requests
/// complete in any order, each exactly once, and none of these calls locks, allocates or enters
/// the kernel. Dropping the queue waits for what is in flight.
pub struct QueuePair {
    /// Released only once the device has provably let go of it.
    memory: mem::ManuallyDrop<SharedMemory>,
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
        let blocks = match self.check_transfer(direction, namespace, lba, &buffer) {
            Ok(blocks) => blocks,
            Err(reason) => return Err(Rejected { reason, buffer }),
        };
        let memory = &mut *self.memory;
        let Some(slot) = memory.slots.get_mut(self.first_free) else {
            return Err(Rejected { reason: Rejection::QueueFull, buffer });
        };
        let order = Order { opcode: direction.opcode(), namespace_id: namespace.id, lba, blocks };
        let crosses_boundary = (lba ^ (lba + blocks - 1)) & namespace.boundary_mask != 0;
        if blocks > namespace.max_transfer_blocks || crosses_boundary {
            self.submit_in_parts(order, namespace, Some(buffer), tag);
            return Ok(());
        }

        self.first_free = slot.next_free;
        self.in_flight += 1;
        memory.submissions.push_io(IoEntry {
            opcode: order.opcode,
            id: slot.begin(order),
            namespace_id: namespace.id,
            prp: prp::describe(&buffer, 0, buffer.len(), &mut slot.list),
            dwords_10_11: lba,
            dword_12: blocks as u32 - 1,
        });
        slot.hold(Some(buffer), tag);
        Ok(())
    }

    #[inline(always)]
    fn check_transfer(
        &self,
        direction: Direction,
        namespace: &Namespace,
        lba: Lba,
        buffer: &Buffer,
    ) -> Result<u64, Rejection> {
        self.check_access(namespace, direction == Direction::Write)?;
        if buffer.domain() != self.domain_id {
            return Err(Rejection::ForeignBuffer);
        }
        if !buffer.iova().is_multiple_of(4) {
            return Err(Rejection::MisalignedBuffer);
        }
        let blocks = namespace.blocks_in(buffer.len() as u64)?;
        namespace.check_range(lba, blocks)?;
        Ok(blocks)
    }

    #[inline(always)]
    fn check_access(&self, namespace: &Namespace, changes_data: bool) -> Result<(), Rejection> {
        if namespace.controller != self.controller_id {
            return Err(Rejection::ForeignNamespace);
        }
        if changes_data && !namespace.is_writable {
            return Err(Rejection::ReadOnly);
        }
        Ok(())
    }

    /// Queues a flush, which makes the writes that have *completed* by now survive a power cut.
    pub fn submit_flush(&mut self, namespace: &Namespace, tag: u64) -> Result<(), Rejection> {
        self.check_access(namespace, false)?;
        self.submit_without_data(Opcode::Flush, namespace, 0, 1, tag)
    }

    /// Queues a hint that the blocks are unused. What they read as afterwards is up to the drive.
    pub fn submit_trim(
        &mut self,
        namespace: &Namespace,
        lba: Lba,
        blocks: u64,
        tag: u64,
    ) -> Result<(), Rejection> {
        self.check_access(namespace, true)?;
        if namespace.max_trim_blocks == 0 {
            return Err(Rejection::Unsupported("trim (Dataset Management)"));
        }
        self.submit_without_data(Opcode::DatasetManagement, namespace, lba, blocks, tag)
    }

    /// Queues a request that makes the blocks read as zeroes.
    pub fn submit_write_zeroes(
        &mut self,
        namespace: &Namespace,
        lba: Lba,
        blocks: u64,
        tag: u64,
    ) -> Result<(), Rejection> {
        self.check_access(namespace, true)?;
        if namespace.max_write_zeroes_blocks == 0 {
            return Err(Rejection::Unsupported("Write Zeroes"));
        }
        self.submit_without_data(Opcode::WriteZeroes, namespace, lba, blocks, tag)
    }

    fn submit_without_data(
        &mut self,
        opcode: Opcode,
        namespace: &Namespace,
        lba: Lba,
        blocks: u64,
        tag: u64,
    ) -> Result<(), Rejection> {
        namespace.check_range(lba, blocks)?;
        if blocks == 0 {
            return Err(Rejection::Empty);
        }
        if self.in_flight == self.depth {
            return Err(Rejection::QueueFull);
        }
        let order = Order { opcode, namespace_id: namespace.id, lba, blocks };
        self.submit_in_parts(order, namespace, None, tag);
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
            let memory = &mut *self.memory;
            let Some(entry) = memory.completions.pop() else {
                self.finish_batch()?;
                return Ok(None);
            };
            let index = Slot::index_of(entry.id());
            let (index, result) = match memory.slots.get_mut(index) {
                Some(slot) if slot.is_plainly_waiting_for(entry.id()) => {
                    slot.end();
                    (index, entry.result())
                }
                _ => match self.complete_unusual(entry)? {
                    Some(finished) => finished,
                    None => continue,
                },
            };
            let slot = &mut self.memory.slots[index];
            slot.next_free = mem::replace(&mut self.first_free, index);
            self.in_flight -= 1;
            return Ok(Some(Completion { tag: slot.tag, buffer: slot.buffer.take(), result }));
        }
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
