//! The slow path of `poll`: all that it does unless a completion is a plain success.

use std::{collections::HashSet, mem, sync::atomic::Ordering, time::Duration};

use vroom_dma::Buffer;
use vroom_spec::{
    Status,
    command::{CompletionEntry, Opcode},
};

use super::{
    Completion, NEVER, QueuePair,
    checks::copy_pieces,
    request::{Operation, Payload},
    slot::{RequestDetails, Slot},
    watchdog::coarse_now,
};
use crate::controller::ResetOutcome;

const MAX_RETRIES: u8 = 5;
/// A command that has timed out is sent only once more, because each try can take a whole timeout.
const MAX_TIMEOUTS: u8 = 2;
/// A path comes back when a reset ends, which can take long. Each delay is four times the last.
const FIRST_PATH_DELAY: Duration = Duration::from_millis(100);
const ABORTED_ON_REQUEST: u16 = 0x007;
const COMPARE_FAILURE: u16 = 0x285;
/// What a write to a zone gets if the write pointer has moved on: Zone Is Full, or Zone Invalid Write.
const BEHIND_WRITE_POINTER: [u16; 2] = [0x1b9, 0x1bc];
/// The coarse clock can be this far behind.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// A PI mismatch or a failed Compare is final even without Do Not Retry, because a retry that
/// happened to pass would hide corruption.
fn is_worth_retrying(status: Status) -> bool {
    status.may_retry() && status.mismatch().is_none() && status.code() != COMPARE_FAILURE
}

impl QueuePair {
    /// Has the next `poll` that finds no completion take the slow path.
    pub(super) fn leave_fast_path(&mut self) {
        self.fast_poll_epoch = NEVER;
    }

    /// Returns whether a request is over. Its completion is then in `outgoing`.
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

    /// Frees the slot of a request that is over, and takes its memory back from the device.
    fn release(&mut self, index: usize, result: Result<(), Status>) -> Completion {
        let (slot, details) = (&mut self.slots[index], &mut self.details[index]);
        let (moved_data, result) = (result.is_ok(), details.finish_metadata(result));
        let RequestDetails { split, payload, metadata, value, retries, is_exposed } =
            mem::take(&mut details.request);
        // A queue that has failed gives a request neither a command nor a mapping.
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
            // One that was detached is of no further use.
            details.bounce.take_if(|bounce| bounce.domain() != self.controller.domain.id());
        }

        let mut done = Completion { result, retries, value, ..Completion::success(slot.tag, None) };
        match payload {
            Payload::Buffer(buffer) => done.buffer = Some(buffer),
            Payload::List(buffers) => done.buffer = Buffer::chain(buffers),
            // The drive may still read it, so it must never be freed or become writable again.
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

    /// `entry` must be the one that was popped last.
    fn take_completion(&mut self, entry: CompletionEntry) {
        let (index, queue_id) = (Slot::index_of(entry.id()), self.id.number);
        let is_ours = |slot: &&mut Slot| {
            slot.command_id() == Some(entry.id()) && entry.queue_id() == queue_id
        };
        let Some(slot) = self.slots.get_mut(index).filter(is_ours) else {
            // If it stood for a real command, that one will time out.
            self.controller.stray_completions.fetch_add(1, Ordering::Relaxed);
            return;
        };
        let was_aborted = slot.is_aborted();
        slot.end();
        let owner = self.owner_of(index);
        self.details[owner].request.value = self.rings.completions.last_value();
        let may_have_run = self.details[index].command.may_have_run;
        match entry.result() {
            Err(status) if was_aborted && status.code() == ABORTED_ON_REQUEST => {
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
        self.details[self.owner_of(index)].request.split.as_ref().is_none_or(|it| it.may_retry)
    }

    /// Has a command sent again or, after too many tries, fail with `status`.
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
        let delay = match status.is_path_related() {
            true => FIRST_PATH_DELAY * 4u32.pow(command.retries.into()),
            false => self.controller.inventory.controller.retry_delays()[status.retry_delay()],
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

    /// A queue that has nothing to do is rebuilt only when it is used again.
    pub(super) fn needs_rebuilding(&self) -> bool {
        !self.exists() && (self.in_flight > 0 || self.is_being_created || self.needs_session)
    }

    /// Takes the next step after a reset. First the reset has to end. Then the commands that it has
    /// cut off are settled, and a job creates the pair again. Last, that job has to end.
    fn rebuild(&mut self) {
        let controller = self.controller.clone();
        let link = controller.pci().expect("the kernel's resets end no epoch");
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
            // What was submitted meanwhile has had no doorbell.
            Ok(epoch) => (self.epoch, self.needs_ring) = (epoch, true),
            Err(status) => self.settle_commands(ResetOutcome::Dead { status, has_stopped: true }),
        }
    }

    /// Ends or queues again every command that is in the rings, which the controller has lost.
    fn settle_commands(&mut self, outcome: ResetOutcome) {
        if let ResetOutcome::Dead { status, .. } = outcome {
            // From now on nothing is written to the rings or lists, which it may still read.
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
        // Namespace Not Ready, a guard check error and a compare failure, all without DNR.
        assert_eq!([0x082, 0x282, 0x285].map(is_retried), [true, false, false]);
    }
}
