//! I/O queue pairs. This file is the whole path of an ordinary read or write.

mod checked;
mod lifecycle;
mod recovery;
mod request;
mod slot;
mod split;
mod wait;
mod watchdog;

use std::{collections::VecDeque, mem, sync::Arc};

use vroom_dma::{Buffer, Lender};
use vroom_spec::{
    Lba, Status,
    command::{CompletionEntry, IoEntry},
};

use self::{
    slot::{Order, Slot, SlotDetails},
    watchdog::Watchdog,
};
use crate::{
    controller::Controller,
    namespace::{Direction, Namespace},
    prp,
    ring::Rings,
};

pub use self::request::{Completion, Rejected};

const NO_KEY: u64 = u64::MAX;

/// A submission queue and a completion queue, for one thread at a time.
///
/// Submit any number of requests, [`ring`](Self::ring) once, then [`poll`](Self::poll). Requests
/// complete in any order, each exactly once, whatever the drive does. While it behaves, none of
/// these calls locks, allocates or enters the kernel. Dropping the queue waits for what is in flight.
pub struct QueuePair {
    rings: Rings,
    slots: Box<[Slot]>,
    /// The start of the chain of free slots.
    first_free: usize,
    in_flight: usize,
    watchdog: Watchdog,
    /// The controller's epoch for as long as nothing needs attention, and otherwise none.
    calm_epoch: u64,
    /// The controller and the domain that an ordinary request has. None has, if buffers need
    /// mapping or all has failed.
    ordinary_key: u64,
    /// The epoch in which the controller has these queues.
    epoch: u64,
    controller: Arc<Controller>,

    // The ordinary path touches none of the rest.
    details: Box<[SlotDetails]>,
    id: u16,
    depth: usize,
    /// The start of the chain of spare slots, for the parts of split requests.
    first_free_helper: usize,
    /// Polling has submitted commands.
    needs_ring: bool,
    /// The slots whose commands are to be sent again.
    to_resend: Vec<usize>,
    /// The slots and results of requests that are over, and that `poll` has yet to return.
    finished: VecDeque<(usize, Result<(), Status>)>,
    /// Set once no command can be sent any more.
    failure: Option<Status>,
    /// The result and the retries of the request that `attend` has just chosen.
    outcome: (Result<(), Status>, u8),
    lender: Option<Lender>,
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
    #[inline(always)]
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
    #[inline(always)]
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
        let bytes = buffer.len();
        let blocks = bytes as u64 >> namespace.block_shift;
        let last = lba.wrapping_add(blocks).wrapping_sub(1);
        // The boundary mask also catches a range that wraps around.
        let is_ordinary = namespace.controller.with_domain(buffer.domain_if_aligned())
            == self.ordinary_key
            && (direction == Direction::Read || namespace.is_writable)
            && bytes & namespace.within_block_mask == 0
            && blocks <= namespace.max_transfer_blocks
            && last < namespace.blocks
            && (lba ^ last) & namespace.boundary_mask == 0;
        let Some(slot) = self.slots.get_mut(self.first_free).filter(|_| is_ordinary) else {
            return self.submit_unusual_transfer(direction, namespace, lba, buffer, tag);
        };
        self.first_free = slot.next_free;
        self.in_flight += 1;

        let order = Order::new(direction.opcode(), namespace, lba, blocks);
        let rest = buffer.bytes_after_first_page();
        let second = if rest == 0 {
            0
        } else {
            prp::second_entry(&buffer, bytes - rest, rest, &mut slot.list)
        };
        let (header, prp) = (slot.begin(order), [buffer.iova(), second]);
        self.rings.submissions.push_io(IoEntry {
            header,
            prp,
            dwords_10_11: lba,
            dword_12: order.dword_12,
        });
        slot.hold(Some(buffer), tag);
        Ok(())
    }

    /// Hands everything submitted so far to the drive, with one doorbell write.
    #[inline(always)]
    pub fn ring(&mut self) {
        // After a reset there is no doorbell, and `poll` does the rest.
        if self.epoch == self.controller.epoch() {
            self.rings.submissions.ring();
        }
    }

    /// Returns a finished request, if there is one. Call it until there is none: that last call
    /// acknowledges the batch, keeps split requests going, and sees to retries and timeouts.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Completion> {
        let Some(entry) = self.rings.completions.pop() else {
            if self.calm_epoch == self.controller.epoch() {
                self.finish_batch();
                return None;
            }
            return self.poll_slowly(None);
        };
        let index = Slot::index_of(entry.id());
        let Some(slot) = self.slots.get_mut(index).filter(|slot| slot.is_plain_success(entry))
        else {
            return self.poll_slowly(Some(entry));
        };
        slot.end();
        slot.next_free = mem::replace(&mut self.first_free, index);
        self.in_flight -= 1;
        Some(Completion { tag: slot.tag, buffer: slot.buffer.take(), result: Ok(()), retries: 0 })
    }

    /// The completion is put together here, so that the ordinary one can stay in registers.
    #[inline(always)]
    fn poll_slowly(&mut self, entry: Option<CompletionEntry>) -> Option<Completion> {
        let index = self.attend(entry)?;
        let (slot, (result, retries)) = (&mut self.slots[index], self.outcome);
        Some(Completion { tag: slot.tag, buffer: slot.buffer.take(), result, retries })
    }

    #[inline(always)]
    fn finish_batch(&mut self) {
        let was_busy = self.rings.completions.acknowledge();
        if !was_busy {
            self.rings.completions.let_device_run();
        }
        if self.watchdog.is_due(was_busy) {
            self.look_for_timeouts();
        }
    }
}
