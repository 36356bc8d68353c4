//! All that `poll` does when a completion is not a plain success, or the controller was reset.

use std::{collections::HashSet, mem, sync::atomic::Ordering, time::Duration};

use vroom_error::Error;
use vroom_spec::{Status, command::CompletionEntry};

use super::{NO_KEY, QueuePair, slot::Slot, watchdog::coarse_now};
use crate::controller::Aftermath;

const MAX_RETRIES: u8 = 5;
/// Each costs a whole timeout, so a command gets only one more chance after its first.
const MAX_TIMEOUTS: u8 = 2;
const ABORTED_ON_REQUEST: u16 = 0x007;
const NO_EPOCH: u64 = u64::MAX;
/// The coarse clock can be this far behind.
const CLOCK_TICK: Duration = Duration::from_millis(10);

impl QueuePair {
    /// Has the end of the batch come through `attend`.
    pub(super) fn call_for_attention(&mut self) {
        self.calm_epoch = NO_EPOCH;
    }

    fn exists(&self) -> bool {
        self.epoch == self.controller.epoch()
    }

    /// Returns the slot of a request that is over, if there is one.
    #[cold]
    pub(super) fn attend(&mut self, mut entry: Option<CompletionEntry>) -> Option<usize> {
        self.call_for_attention();
        while let Some(next) = entry {
            self.take_completion(next);
            entry = if self.finished.is_empty() { self.rings.completions.pop() } else { None };
        }
        if self.finished.is_empty() && !self.exists() && self.in_flight > 0 {
            self.rebuild();
        }
        if let Some((index, result)) = self.finished.pop_front() {
            self.release(index, result);
            return Some(index);
        }

        if let Some(lender) = &mut self.lender {
            lender.end_burst();
        }
        if self.exists() {
            if self.to_resend.is_empty() {
                self.calm_epoch = self.epoch;
            }
            self.resend_what_is_due();
            self.finish_batch();
            if mem::take(&mut self.needs_ring) {
                self.ring();
            }
        }
        None
    }

    fn release(&mut self, index: usize, result: Result<(), Status>) {
        let (request, slot) = (mem::take(&mut self.details[index].request), &mut self.slots[index]);
        slot.next_free = mem::replace(&mut self.first_free, index);
        self.in_flight -= 1;
        self.outcome = (result, request.retries);
        match (&mut slot.buffer, &mut self.lender) {
            (Some(buffer), _) if request.is_exposed => buffer.detach(),
            (Some(buffer), Some(lender)) if request.split.is_some() => lender.take_back(buffer),
            _ => {}
        }
    }

    fn take_completion(&mut self, entry: CompletionEntry) {
        let index = Slot::index_of(entry.id());
        let is_ours =
            |slot: &&mut Slot| slot.command_id() == Some(entry.id()) && entry.queue_id() == self.id;
        let Some(slot) = self.slots.get_mut(index).filter(is_ours) else {
            // If it stood for a real command, that one will time out.
            self.controller.stray_completions.fetch_add(1, Ordering::Relaxed);
            return;
        };
        let was_aborted = slot.is_aborted();
        slot.end();
        match entry.result() {
            Err(status) if was_aborted && status.code() == ABORTED_ON_REQUEST => {
                self.retry(index, Status::TIMED_OUT)
            }
            Err(status) if status.may_retry() => self.retry(index, status),
            result => self.conclude(index, result),
        }
    }

    /// Has a command sent again or, after too many tries, fail with `status`.
    fn retry(&mut self, index: usize, status: Status) {
        let owner = self.owner_of(index);
        let command = &mut self.details[index].command;
        if command.retries == MAX_RETRIES || command.timeouts == MAX_TIMEOUTS {
            return self.conclude(index, Err(status));
        }
        command.retries += 1;
        let delay = self.controller.inventory.controller.retry_delays()[status.retry_delay()];
        command.resend_at = (!delay.is_zero()).then(|| coarse_now() + delay + CLOCK_TICK);
        let total = &mut self.details[owner].request.retries;
        *total = total.saturating_add(1);
        self.to_resend.push(index);
    }

    fn resend_what_is_due(&mut self) {
        for index in mem::take(&mut self.to_resend) {
            if self.details[index].command.resend_at.is_some_and(|due| coarse_now() < due) {
                self.to_resend.push(index);
            } else {
                self.send(index, self.slots[index].order);
                self.needs_ring = true;
            }
        }
    }

    /// Settles the commands that a reset has cut off, and has the controller make the queues anew.
    fn rebuild(&mut self) {
        let Some(aftermath) = self.controller.try_aftermath(self.epoch) else { return };
        if let Aftermath::Dead { status, .. } = aftermath {
            self.give_up(status);
        }
        while let Some(entry) = self.rings.completions.pop() {
            self.take_completion(entry);
        }

        let unsent: HashSet<_> = self.rings.submissions.unannounced_ids().into_iter().collect();
        for index in 0..self.slots.len() {
            let Some(id) = self.slots[index].command_id() else { continue };
            let has_timed_out = self.slots[index].is_aborted();
            self.slots[index].end();
            match aftermath {
                _ if unsent.contains(&id) => self.to_resend.push(index),
                Aftermath::Reset => {
                    self.retry(index, if has_timed_out { Status::TIMED_OUT } else { Status::RESET })
                }
                Aftermath::Failed => self.conclude(index, Err(Status::FATAL)),
                Aftermath::Dead { status, has_stopped } => {
                    let owner = self.owner_of(index);
                    self.details[owner].request.is_exposed |= !has_stopped;
                    self.conclude(index, Err(status));
                }
            }
        }

        if self.failure.is_none() {
            self.rings.restart();
            match self.controller.create_queues(self.id, &self.rings) {
                Ok(epoch) => self.epoch = epoch,
                Err(Error::Removed) => self.give_up(Status::REMOVED),
                Err(_) => self.give_up(Status::FATAL),
            }
        }
        if let Some(status) = self.failure {
            mem::take(&mut self.to_resend)
                .into_iter()
                .for_each(|index| self.conclude(index, Err(status)));
        }
    }

    /// From now on nothing is written to the rings or lists, which the controller may still read.
    fn give_up(&mut self, status: Status) {
        (self.failure, self.ordinary_key) = (Some(status), NO_KEY);
    }
}
