//! The way back for a command whose success takes more than handing a buffer back: one that is a
//! part, that others wait for, or whose memory must be unmapped, copied or checked.

use std::mem;

use vroom_dma::Buffer;
use vroom_spec::Status;

use super::{
    Completion, QueuePair, QueueState,
    command::{IoCommand, Traits},
};
use crate::events::{CommandSummary, Event, EventKind};

/// A request that is over, and still has its slot.
#[derive(Clone, Copy)]
pub struct Finished {
    pub index: usize,
    pub result: Result<(), Status>,
    /// Dwords 0 and 1 of the request's last completion.
    pub value: u64,
}

impl QueuePair {
    /// Does what `poll` could not do by itself. Returns true if a request has finished, and leaves
    /// its completion in `outgoing`.
    #[inline(never)]
    pub(super) fn poll_further(&mut self) -> bool {
        while let Some(entry) = self.rings.completions.peek() {
            let Some(index) = self.slots.end_success(entry, Traits::FOLLOW_UP) else {
                return self.handle_trouble();
            };
            let traits = self.slots[index].command.traits();
            let value = self.rings.completions.advance();
            let Some(finished) = self.conclude(index, traits, Ok(()), value) else { continue };
            if traits.contains(Traits::ORDERED) {
                self.zone_order.leave(finished.index);
                while let Some(next) = self.zone_order.next_turn() {
                    self.send_kept(next);
                    self.ring_later();
                }
            }
            self.release(finished);
            return true;
        }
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

    /// The queue pair must exist on the controller.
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

    /// Takes the final result of the command in slot `index`. Returns its request, if that is over.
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
    pub(super) fn release(&mut self, finished: Finished) {
        let Finished { index, mut result, value } = finished;
        let command = self.slots[index].command;
        let traits = command.traits();
        let (tag, mut buffer) = self.slots.free(index);
        let mut retries = 0;
        if traits.contains(Traits::HELD) {
            retries = mem::take(&mut self.details[index].request_retries);
            (buffer, result) = self.finish_held(index, command, result);
        } else if traits.contains(Traits::LENT) {
            self.take_back(buffer.as_mut().expect("a buffer was lent"));
        }
        self.outgoing.set(Completion { tag, buffer, result, retries, value });
    }

    #[inline(never)]
    fn finish_held(
        &mut self,
        index: usize,
        command: IoCommand,
        result: Result<(), Status>,
    ) -> (Option<Buffer>, Result<(), Status>) {
        let mut checked = result;
        if command.traits().contains(Traits::HOST_METADATA) {
            checked = self.details[index].finish_metadata(command, result);
            if let (Ok(()), Err(mismatch)) = (result, checked) {
                self.record_mismatch(index, command, mismatch);
            }
        }
        (self.return_held_memory(index, command, result.is_ok()), checked)
    }

    #[cold]
    fn record_mismatch(&self, index: usize, command: IoCommand, status: Status) {
        let plan = &self.details[index].metadata_plan;
        let whole =
            CommandSummary { lba: Some(plan.lba), blocks: Some(plan.blocks), ..command.summary() };
        self.controller.events().record(Event::new(EventKind::Error).on(whole).with_status(status));
    }
}
