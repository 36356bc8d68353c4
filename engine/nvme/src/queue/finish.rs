//! Completing a command that needs more work after its success than returning a buffer. Such a
//! command is a part of a split request, or has other requests waiting for it, or has memory that
//! must be unmapped, copied or checked.

use std::mem;

use vroom_spec::{Status, command::CompletionEntry};

use super::{
    Completion, QueuePair, QueueState,
    command::{IoCommand, Traits},
};
use crate::events::{CommandSummary, Event, EventKind};

/// The `FOLLOW_UP` traits of a command that is part of a split request, if that request needs
/// neither zone ordering nor a temporary mapping of its buffer.
const ONLY_A_PART: Traits = Traits::HELD.union(Traits::PART);

/// A request that has finished, but whose slot has not been freed yet.
#[derive(Clone, Copy)]
pub struct Finished {
    pub index: usize,
    pub result: Result<(), Status>,
    /// Dwords 0 and 1 of the request's last completion.
    pub value: u64,
}

impl QueuePair {
    /// Handles a completion that the fast path of `poll` could not handle. Returns true if a
    /// request has finished, and then leaves the request's `Completion` in `outgoing`.
    /// `without_head` is the completion entry shifted right by 16 bits. `poll` has already computed
    /// that value for its comparison, and so need not keep the unshifted entry.
    ///
    /// This function only dispatches to other functions. It is marked cold so that the compiler
    /// keeps the fast path in its callers' loops as straight-line code.
    #[cold]
    #[inline(never)]
    pub(super) fn poll_further(&mut self, without_head: u64) -> bool {
        let entry = CompletionEntry(without_head << 16);
        match self.slots.end_success(entry, None) {
            Some((index, Traits::LENT)) => self.finish_lent(index),
            Some((index, Traits::ORDERED)) => self.finish_ordered(index),
            Some((index, ONLY_A_PART)) => self.finish_parts(index),
            Some((index, follow_up)) => self.finish_any(index, follow_up),
            None => self.handle_trouble(),
        }
    }

    /// The slow path of `poll` for when the completion ring is empty. Like `poll_further`, it
    /// returns true if it has left a finished request's completion in `outgoing`.
    #[cold]
    #[inline(never)]
    pub(super) fn poll_without_completion(&mut self) -> bool {
        self.poll_after_batch()
    }

    #[inline(never)]
    fn finish_lent(&mut self, index: usize) -> bool {
        self.finish(index, Traits::LENT)
    }

    #[inline(never)]
    fn finish_ordered(&mut self, index: usize) -> bool {
        self.finish(index, Traits::ORDERED)
    }

    #[inline(never)]
    fn finish_parts(&mut self, index: usize) -> bool {
        self.finish_until_a_request_ends(index, ONLY_A_PART, Some(ONLY_A_PART))
    }

    #[inline(never)]
    fn finish_any(&mut self, index: usize, follow_up: Traits) -> bool {
        self.finish_until_a_request_ends(index, follow_up, None)
    }

    /// Finishes the successful command in slot `index`, and then processes further completions
    /// until a whole request has finished. Returns whether a request has finished. If `only` is
    /// given, a completion whose command has different follow-up traits is passed to
    /// `poll_further`.
    #[inline(always)]
    fn finish_until_a_request_ends(
        &mut self,
        mut index: usize,
        mut follow_up: Traits,
        only: Option<Traits>,
    ) -> bool {
        while !self.finish(index, follow_up) {
            let Some(entry) = self.rings.completions.peek() else { return self.poll_after_batch() };
            (index, follow_up) = match self.slots.end_success(entry, only) {
                Some(next) => next,
                None if only.is_some() => return self.poll_further(entry.0 >> 16),
                None => return self.handle_trouble(),
            };
        }
        true
    }

    /// Consumes the successful completion of the command in slot `index`. Returns whether the
    /// command's whole request has now finished.
    #[inline(always)]
    fn finish(&mut self, index: usize, follow_up: Traits) -> bool {
        let value = self.rings.completions.advance();
        let Some(finished) = self.conclude(index, follow_up, Ok(()), value) else { return false };
        self.release(finished, follow_up);
        if follow_up.contains(Traits::ORDERED) {
            if let Some(next) = self.zone_order.leave(finished.index) {
                self.send_in_turn(next);
            }
            if self.zone_order.holds_any() {
                self.send_held();
            }
        }
        true
    }

    #[cold]
    fn send_held(&mut self) {
        while let Some(next) = self.zone_order.next_held() {
            self.send_in_turn(next);
        }
    }

    #[inline(never)]
    fn poll_after_batch(&mut self) -> bool {
        let is_calm = self.state == QueueState::Running
            && self.finished.is_empty()
            && self.to_resend.is_empty();
        if !is_calm || !self.exists() {
            return self.handle_trouble();
        }
        self.gates.poll_epoch = self.epoch;
        self.end_batch();
        false
    }

    /// Ends a batch of completions: ends the lender's current burst of buffer unmappings,
    /// acknowledges the completions, and rings the submission doorbell if `poll` has submitted
    /// commands. The queue pair must exist on the controller.
    #[inline(always)]
    pub(super) fn end_batch(&mut self) {
        if let Some(lender) = &mut self.lender {
            lender.end_burst();
        }
        self.acknowledge_batch();
        if mem::take(&mut self.needs_ring) {
            self.ring();
        }
    }

    /// Handles the final result of the command in slot `index`. Returns the command's request if
    /// the whole request has now finished.
    #[inline(always)]
    pub(super) fn conclude(
        &mut self,
        index: usize,
        traits: Traits,
        result: Result<(), Status>,
        value: u64,
    ) -> Option<Finished> {
        let (index, result) = if traits.contains(Traits::PART) {
            self.conclude_part(index, result)?
        } else {
            (index, result)
        };
        Some(Finished { index, result, value })
    }

    /// Frees the slot of a finished request, takes the request's memory back from the drive, and
    /// leaves its completion in `outgoing`.
    #[inline(always)]
    pub(super) fn release(&mut self, finished: Finished, traits: Traits) {
        let Finished { index, result, value } = finished;
        let (tag, buffer) = self.slots.free(index);
        self.outgoing.set(Completion { tag, buffer, result, retries: 0, value });
        if traits.contains(Traits::HELD) {
            if self.slots[index].command.traits() == Traits::PLAIN_PART {
                self.finish_held(index, Traits::PLAIN_PART);
            } else {
                self.finish_any_held(index);
            }
        } else if traits.contains(Traits::LENT) {
            let lender = self.lender.as_mut().expect("only a queue with a lender lends");
            // Make `poll` end this batch of completions on its slow path, which also ends the
            // lender's burst of buffer unmappings.
            self.gates.close_poll();
            lender.take_back(self.outgoing.buffer.as_mut().expect("a buffer was lent"));
        }
    }

    #[inline(never)]
    fn finish_any_held(&mut self, index: usize) {
        self.finish_held(index, self.slots[index].command.traits());
    }

    /// Moves the buffers of a finished request from the `SlotDetails` of slot `index` into the
    /// completion in `outgoing`.
    #[inline(always)]
    fn finish_held(&mut self, index: usize, traits: Traits) {
        let command = self.slots[index].command;
        let result = self.outgoing.result;
        self.outgoing.retries = mem::take(&mut self.details[index].request_retries);
        let mut checked = result;
        if traits.contains(Traits::HOST_METADATA) {
            checked = self.details[index].finish_metadata(command, result);
            if let (Ok(()), Err(mismatch)) = (result, checked) {
                self.record_mismatch(index, command, mismatch);
            }
        }
        self.outgoing.result = checked;
        self.outgoing.buffer = self.return_held_memory(index, command, traits, result.is_ok());
    }

    #[cold]
    fn record_mismatch(&self, index: usize, command: IoCommand, status: Status) {
        let plan = &self.details[index].metadata_plan;
        let whole =
            CommandSummary { lba: Some(plan.lba), blocks: Some(plan.blocks), ..command.summary() };
        self.controller.events().record(Event::new(EventKind::Error).on(whole).with_status(status));
    }
}
