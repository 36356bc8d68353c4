//! The quick path for a plain read or write whose buffer is mapped for that one command.
//!
//! The protection modes exist to measure what mapping costs, so this path must add as little else
//! as possible.

use std::mem;

use vroom_dma::{Buffer, protection::Access};
use vroom_error::Rejection;
use vroom_spec::{
    Lba,
    command::{CompletionEntry, SubmissionEntry},
};

use super::{
    Completion, QueuePair, Rejected,
    slot::{Slot, Transfer},
};
use crate::namespace::{Direction, Namespace};

impl QueuePair {
    /// Submits a transfer that both fast paths have declined. If it needs more than a mapping, it
    /// goes on to the slow path.
    ///
    /// The fields of `Transfer` are separate arguments so that callers can keep them in registers.
    #[inline(never)]
    pub(super) fn submit_lent_transfer(
        &mut self,
        direction: Direction,
        namespace: &Namespace,
        lba: Lba,
        nlb: u64,
        mut buffer: Buffer,
        tag: u64,
    ) -> Result<(), Rejected> {
        let transfer = Transfer { direction, namespace, lba, nlb };
        let is_plain = self.failure.is_none()
            && transfer.fits(namespace.max_plain_blocks, &buffer, self.submit_key());
        let Some(lender) = self.lender.as_mut().filter(|_| is_plain) else {
            return self.submit_transfer_slowly(direction, namespace, lba, buffer, tag);
        };
        let access = if direction == Direction::Read { Access::Write } else { Access::Read };
        if let Err(error) = lender.lend(&mut buffer, access) {
            return Err(Rejected { reason: Rejection::NotMapped(error.kind()), buffer });
        }
        let slot = &mut self.slots[self.first_free];
        self.first_free = slot.next_free;
        self.in_flight += 1;

        let entry = self.rings.submissions.push(SubmissionEntry {
            data_pointer: [buffer.iova(), 0],
            ..slot.begin_lent(transfer.command())
        });
        let (buffer, list) = slot.hold(buffer, tag);
        self.data_pointers.describe_buffer(entry, buffer, list);
        Ok(())
    }

    /// Finishes a request from this path, if `entry` reports that it succeeded at its first try.
    pub(super) fn finish_lent(&mut self, entry: CompletionEntry) -> Option<Completion> {
        let index = Slot::index_of(entry.id());
        let lender = self.lender.as_mut()?;
        let slot = self.slots.get_mut(index).filter(|slot| slot.is_lent_success(entry))?;
        let mut buffer = slot.buffer.take()?;
        slot.end();
        slot.next_free = mem::replace(&mut self.first_free, index);
        self.in_flight -= 1;
        lender.take_back(&mut buffer);
        Some(Completion::success(slot.tag, Some(buffer)))
    }
}
