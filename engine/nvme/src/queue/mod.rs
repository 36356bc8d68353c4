//! I/O queue pairs. This file is the fast path: all that a plain read or write goes through.

mod checks;
mod completion;
mod details;
mod lent;
mod lifecycle;
mod metadata;
mod mismatch;
mod parts;
mod recovery;
mod request;
mod slot;
mod split;
mod tagged;
mod wait;
mod watchdog;
mod zone_order;

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use vroom_dma::{Buffer, Lender};
use vroom_spec::{Lba, Status, command::SubmissionEntry};

use self::{
    details::SlotDetails,
    slot::{Slot, Transfer},
    wait::Sleeper,
    watchdog::Watchdog,
    zone_order::ZoneOrder,
};
use crate::{
    controller::{Connection, Controller, QueueId},
    data_pointer::Policy,
    namespace::{Direction, Namespace},
    ring::Rings,
};

pub use self::{
    completion::Completion,
    request::{Payload, Rejected, RejectedRequest, Request},
};

/// A value that no real submit key or epoch has. Storing it closes the fast path.
const NEVER: u64 = u64::MAX;

/// A submission queue and a completion queue, for one thread at a time.
///
/// Submit any number of requests, [`ring`](Self::ring) once, then [`poll`](Self::poll). Requests
/// complete in any order, each exactly once, whatever the drive does. For a plain read or write,
/// none of these calls locks, allocates or enters the kernel. Dropping the queue waits for what is
/// in flight.
///
/// A buffer belongs to the queue from its submission to its completion, so the compiler rejects a
/// program that touches or frees it in between.
pub struct QueuePair {
    rings: Rings,
    slots: Box<[Slot]>,
    /// The start of the chain of free slots.
    first_free: usize,
    in_flight: usize,
    watchdog: Watchdog,
    data_pointers: Policy,
    /// The IDs of the controller and the DMA domain that a request must have to take the fast path.
    /// It is `NEVER` while buffers need mapping, while `unclean_entries` is not zero, and once the
    /// queue has failed.
    fast_submit_key: u64,
    /// `poll` takes its fast path while this equals the controller's epoch. It is `NEVER` while
    /// there is other work, such as a retry.
    fast_poll_epoch: u64,
    /// The epoch in which this queue pair was created. Each controller reset starts a new epoch,
    /// and deletes the pair.
    epoch: u64,
    controller_epoch: Arc<AtomicU64>,

    // The fast path touches none of the fields below.
    details: Box<[SlotDetails]>,
    /// Like `fast_submit_key`, for reads and writes whose protection information the controller
    /// makes and checks. They leave a tag in the ring entry, so this path is open only while the
    /// whole ring already counts as unclean.
    tagged_submit_key: u64,
    zone_order: ZoneOrder,
    depth: usize,
    /// The start of the chain of spare slots, for the parts of split requests.
    first_spare: usize,
    /// A ring entry is unclean if it may hold fields that the fast path does not overwrite, such as
    /// a metadata pointer. This counts the entries that the slow path must rewrite before all are
    /// clean.
    unclean_entries: usize,
    /// `poll` has itself submitted commands, so it must ring the doorbell.
    needs_ring: bool,
    /// A timeout scan or a recovery step is waiting for the admin lock.
    needs_session: bool,
    /// After a reset, an admin job is creating this queue pair again.
    is_being_created: bool,
    /// The slots whose commands are to be sent again.
    to_resend: Vec<usize>,
    /// The slots and results of requests that are over, and that `poll` has yet to return.
    finished: VecDeque<(usize, Result<(), Status>)>,
    /// The status that every request gets once the queue has failed for good.
    failure: Option<Status>,
    /// The completion that the slow path has prepared for `poll` to return.
    outgoing: Completion,
    lender: Option<Lender>,
    sleeper: Option<Box<Sleeper>>,
    connection: Connection,
    id: QueueId,
    controller: Arc<Controller>,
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
        // NLB is the block count minus one. A rotation is used instead of a shift so that a length
        // with a partial block gives a huge count, which the checks below refuse.
        let beyond_first = buffer.len().wrapping_sub(namespace.block_bytes()) as u64;
        let nlb = beyond_first.rotate_right(namespace.block_shift);
        let last = lba.wrapping_add(nlb);
        // The boundary mask also catches a range that wraps around.
        let slot = if last < namespace.blocks
            && let Some(slot) = self.slots.get_mut(self.first_free)
            && (lba ^ last) & namespace.boundary_mask == 0
            && (direction == Direction::Read || namespace.has_fast_writes)
        {
            slot
        } else {
            return self.submit_transfer_slowly(direction, namespace, lba, buffer, tag);
        };
        let transfer = Transfer { direction, namespace, lba, nlb };
        if !transfer.fits(namespace.max_plain_blocks, &buffer, self.fast_submit_key) {
            return self.submit_tagged_transfer(transfer, buffer, tag);
        }
        self.first_free = slot.next_free;
        self.in_flight += 1;

        let entry = self.rings.submissions.push_plain(SubmissionEntry {
            data_pointer: [buffer.iova(), 0],
            ..slot.begin(transfer.command())
        });
        let (buffer, list) = slot.hold(buffer, tag);
        self.data_pointers.describe_buffer(entry, buffer, list);
        Ok(())
    }

    /// Whether this queue pair exists on the controller. A reset deletes it.
    #[inline(always)]
    fn exists(&self) -> bool {
        self.epoch == self.controller_epoch.load(Ordering::Relaxed)
    }

    /// Hands everything submitted so far to the drive, with one doorbell write.
    #[inline(always)]
    pub fn ring(&mut self) {
        // After a reset the doorbell is gone. `poll` rebuilds the queue, and rings then.
        if self.exists() {
            self.rings.submissions.ring();
        }
    }

    /// Returns a finished request, if there is one. Call this until it returns `None`. That last
    /// call acknowledges the completions to the drive, continues split requests, and handles
    /// retries and timeouts.
    ///
    /// This never waits. An abort or a reset advances by one step in each call.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Completion> {
        let Some(entry) = self.rings.completions.peek() else {
            if self.fast_poll_epoch == self.controller_epoch.load(Ordering::Relaxed) {
                self.finish_batch();
                return None;
            }
            return self.poll_slowly();
        };
        let index = Slot::index_of(entry.id());
        let Some(slot) = self.slots.get_mut(index).filter(|slot| slot.is_plain_success(entry))
        else {
            return self.poll_slowly();
        };
        self.rings.completions.advance();
        slot.end();
        slot.next_free = mem::replace(&mut self.first_free, index);
        self.in_flight -= 1;
        Some(Completion::success(slot.tag, slot.buffer.take()))
    }

    /// The slow path leaves its completion in `outgoing` instead of returning it. That lets the
    /// compiler keep the fast path's completion in registers.
    #[inline(always)]
    fn poll_slowly(&mut self) -> Option<Completion> {
        self.handle_slow_path().then(|| self.outgoing.take())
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
