//! The slow path of `poll`: errors, retries, split requests, and rebuilding the queue after a
//! reset.

use std::{collections::HashSet, mem, sync::atomic::Ordering, time::Duration};

use vroom_dma::Buffer;
use vroom_spec::{
    Status,
    command::{CompletionEntry, Opcode},
    status_code as code,
};

use super::{
    Completion, NEVER, QueuePair,
    checks::copy_pieces,
    details::RequestDetails,
    request::{Operation, Payload},
    slot::Slot,
    watchdog::coarse_now,
};
use crate::controller::ResetOutcome;

const MAX_RETRIES: u8 = 5;
/// A command that has timed out is sent only once more, because each try can take a whole timeout.
const MAX_TIMEOUTS: u8 = 2;
/// The first delay after a path error. A path returns only when a reset has ended, which can take
/// long, so each further delay is four times the last.
const FIRST_PATH_DELAY: Duration = Duration::from_millis(100);

/// The statuses that a repeated write to a zone gets if its first try had moved the write pointer.
const BEHIND_WRITE_POINTER: [u16; 2] = [code::ZONE_IS_FULL, code::ZONE_INVALID_WRITE];
/// The coarse clock can be this far behind.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// A PI mismatch or a failed Compare is final even without Do Not Retry, because a retry that
/// happened to pass would hide corruption.
fn is_worth_retrying(status: Status) -> bool {
    status.may_retry() && status.mismatch().is_none() && status.code() != code::COMPARE_FAILURE
}

impl QueuePair {
    /// Makes the next `poll` take the slow path even if no completion has arrived.
    pub(super) fn leave_fast_path(&mut self) {
        self.fast_poll_epoch = NEVER;
    }

    /// Does one round of slow-path work. Returns true if a request has finished, and leaves its
    /// completion in `outgoing`.
    #[cold]
    pub(super) fn handle_slow_path(&mut self) -> bool {
        self.leave_fast_path();
        while let Some(entry) = self.rings.completions.pop() {
            if let Some(done) = self.finish_lent(entry) {
                self.outgoing = done;
                return true;
            }
            self.take_completion(entry);
            if !self.finished.is_empty() {
                break;
            }
        }
        if self.finished.is_empty() && self.needs_rebuilding() {
            self.rebuild();
        }
        if let Some((index, result)) = self.finished.pop_front() {
            self.outgoing = self.release(index, result);
            return true;
        }

        if let Some(lender) = &mut self.lender {
            lender.end_burst();
        }
        if self.exists() {
            if self.to_resend.is_empty() {
                self.fast_poll_epoch = self.epoch;
            }
            self.resend_what_is_due();
            self.finish_batch();
            if mem::take(&mut self.needs_ring) {
                self.ring();
            }
            if self.needs_session {
                self.watch();
            }
        }
        false
    }

    /// Frees the slot of a finished request, and takes the request's memory back from the device.
    fn release(&mut self, index: usize, result: Result<(), Status>) -> Completion {
        let slot = &mut self.slots[index];
        let details = &mut self.details[index];
        let moved_data = result.is_ok();
        let result = details.finish_metadata(result);
        let RequestDetails { split, payload, metadata, value, retries, is_exposed } =
            mem::take(&mut details.request);
        // A request that was submitted after the queue failed was never sent or mapped.
        let was_sent = split.is_some() || slot.buffer.is_some();
        let mut payload = slot.buffer.take().map_or(payload, Payload::Buffer);
        slot.next_free = mem::replace(&mut self.first_free, index);
        self.in_flight -= 1;

        let bounced = split.as_ref().filter(|split| split.is_bounced);
        let used =
            if bounced.is_some() { details.bounce.as_mut_slice() } else { payload.owned_buffers() };
        match (used, &mut self.lender) {
            (used, _) if is_exposed => used.iter_mut().for_each(Buffer::detach),
            ([buffer], Some(lender)) if was_sent => lender.take_back(buffer),
            _ => {}
        }
        if let (Some(split), Some(bounce)) = (bounced, &details.bounce) {
            if split.operation.receives_data() && moved_data {
                let (stride, bytes) = split.bounce_layout(bounce);
                let into = payload.owned_buffers().iter_mut().map(|buffer| &mut buffer[..]);
                copy_pieces(bounce.chunks(stride).map(|piece| &piece[..bytes]), into);
            }
            // A bounce buffer that was detached above can no longer be used, so drop it.
            details.bounce.take_if(|bounce| bounce.domain() != self.controller.domain.id());
        }

        let mut done = Completion { result, retries, value, ..Completion::success(slot.tag, None) };
        match payload {
            Payload::Buffer(buffer) => done.buffer = Some(buffer),
            Payload::List(buffers) => done.buffer = Buffer::chain(buffers),
            // The drive may still read this buffer, so it must never be freed or become writable
            // again.
            Payload::Shared(shared) if is_exposed => mem::forget(shared),
            Payload::Shared(_) | Payload::None => {}
        }
        if let Some(metadata) = metadata {
            let mut all = done.buffer.map_or(Vec::new(), Buffer::unchain);
            all.push(metadata);
            done.buffer = Buffer::chain(all);
        }
        done
    }

    /// Handles one completion. `entry` must be the last one that was popped from the ring.
    fn take_completion(&mut self, entry: CompletionEntry) {
        let index = Slot::index_of(entry.id());
        let queue_id = self.id.number;
        let is_ours = |slot: &&mut Slot| {
            slot.command_id() == Some(entry.id()) && entry.queue_id() == queue_id
        };
        let Some(slot) = self.slots.get_mut(index).filter(is_ours) else {
            // This completion matches no command in flight. If it was meant for one, that command
            // will time out.
            self.controller.stray_completions.fetch_add(1, Ordering::Relaxed);
            return;
        };
        let was_aborted = slot.is_aborted();
        slot.end();
        let owner = self.owner_of(index);
        self.details[owner].request.value = self.rings.completions.last_value();
        let may_have_run = self.details[index].command.may_have_run;
        match entry.result() {
            Err(status) if was_aborted && status.code() == code::ABORTED_ON_REQUEST => {
                self.retry(index, Status::TIMED_OUT)
            }
            Err(status) if may_have_run && BEHIND_WRITE_POINTER.contains(&status.code()) => {
                self.conclude(index, Err(Status::OUTCOME_UNKNOWN))
            }
            Err(status) if is_worth_retrying(status) => self.retry(index, status),
            result => {
                if let Some(result) = self.locate_mismatch(index, result) {
                    self.conclude(index, result);
                }
            }
        }
    }

    pub(super) fn may_resend(&self, index: usize) -> bool {
        self.details[self.owner_of(index)]
            .request
            .split
            .as_ref()
            .is_none_or(|split| split.may_retry)
    }

    /// Queues the command in slot `index` to be sent again. If it may not be retried any more, it
    /// fails with `status`.
    fn retry(&mut self, index: usize, status: Status) {
        let owner = self.owner_of(index);
        let is_lost = status.is_from_driver() || status.is_path_related();
        let operation = self.details[owner].request.split.as_ref().map(|split| split.operation);
        if is_lost && operation == Some(Operation::Transfer(Opcode::ZoneAppend)) {
            return self.conclude(index, Err(Status::OUTCOME_UNKNOWN));
        }
        let is_allowed = self.may_resend(index);
        let command = &mut self.details[index].command;
        command.may_have_run |= is_lost;
        if !is_allowed || command.retries == MAX_RETRIES || command.timeouts == MAX_TIMEOUTS {
            return self.conclude(index, Err(status));
        }
        let delay = if status.is_path_related() {
            FIRST_PATH_DELAY * 4u32.pow(command.retries.into())
        } else {
            self.controller.inventory.controller.retry_delays()[status.retry_delay()]
        };
        command.retries += 1;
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
                self.send(index, self.slots[index].command);
                self.needs_ring = true;
            }
        }
    }

    /// Whether a reset has deleted this queue, and it has work to do. An idle queue is rebuilt only
    /// when it is next used.
    pub(super) fn needs_rebuilding(&self) -> bool {
        !self.exists() && (self.in_flight > 0 || self.is_being_created || self.needs_session)
    }

    /// Takes the next step of rebuilding the queue after a reset. The steps are to wait for the
    /// reset to end, to settle the commands that it cut off, to start an admin job that creates the
    /// pair again, and to wait for that job.
    fn rebuild(&mut self) {
        let controller = self.controller.clone();
        let link = controller.pci().expect("only our own driver starts a new epoch");
        let Some(mut session) = link.session.try_lock() else { return };
        self.needs_session = false;
        if !self.is_being_created {
            self.settle_commands(session.outcome_of(self.epoch));
            if self.failure.is_some() {
                return;
            }
            self.is_being_created = true;
            let create = self.connection.restart(link, &mut self.rings);
            let Some(at_once) = session.start(create) else { return };
            session = at_once;
        }
        self.is_being_created = false;
        match session.take_created(self.id.number).expect("the job has ended") {
            // The doorbell has not been rung for the commands that were submitted during the
            // rebuild.
            Ok(epoch) => (self.epoch, self.needs_ring) = (epoch, true),
            Err(status) => self.settle_commands(ResetOutcome::Dead { status, has_stopped: true }),
        }
    }

    /// Settles the commands that the controller lost in a reset. Each one either fails or is queued
    /// to be sent again.
    fn settle_commands(&mut self, outcome: ResetOutcome) {
        if let ResetOutcome::Dead { status, .. } = outcome {
            // The controller may still read the rings and lists, so from now on nothing is written
            // to them.
            self.failure = Some(status);
            self.set_unclean_entries(0);
        }
        while let Some(entry) = self.rings.completions.pop() {
            self.take_completion(entry);
        }

        let unsent: HashSet<_> = self.rings.submissions.unannounced_ids().into_iter().collect();
        for index in 0..self.slots.len() {
            let Some(id) = self.slots[index].command_id() else { continue };
            let has_timed_out = self.slots[index].is_aborted();
            self.slots[index].end();
            match outcome {
                _ if unsent.contains(&id) => self.to_resend.push(index),
                ResetOutcome::Recovered if has_timed_out => self.retry(index, Status::TIMED_OUT),
                ResetOutcome::Recovered => self.retry(index, Status::RESET),
                ResetOutcome::RecoveredFromFatal => self.conclude(index, Err(Status::FATAL)),
                ResetOutcome::Dead { status, has_stopped } => {
                    let owner = self.owner_of(index);
                    self.details[owner].request.is_exposed |= !has_stopped;
                    self.conclude(index, Err(status));
                }
            }
        }
        if let Some(status) = self.failure {
            // Failing a write can add the next one for its zone to this list.
            while let Some(index) = self.to_resend.pop() {
                self.conclude(index, Err(status));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_that_differs_is_not_retried_even_if_the_drive_allows_it() {
        let is_retried = |field| is_worth_retrying(Status::check(field).unwrap_err());
        // These are Namespace Not Ready, a guard check error and a compare failure, all without the
        // Do Not Retry bit.
        assert_eq!([0x082, 0x282, 0x285].map(is_retried), [true, false, false]);
    }
}
