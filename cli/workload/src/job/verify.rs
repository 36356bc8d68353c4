//! Reads back everything that a job wrote.

use std::sync::atomic::Ordering;

use vroom::{Completion, Direction, Result};
use vroom_results::Operation;

use super::{Control, Counter, Job, submit::next_window};
use crate::{
    pattern::mark_unread,
    slots::{FreeSlot, Tag},
    stream::Stream,
};

impl Job {
    /// How many distinct offsets the job must read back to verify its writes.
    pub fn places_to_verify(&self) -> u64 {
        let places = self.assignment.size / self.workload.bs;
        if self.workload.verify { self.changes.submitted.min(places) } else { 0 }
    }

    pub fn verify(&mut self, control: &Control, counter: &Counter) {
        if let Err(error) = self.read_back(control, counter) {
            self.counts.note_error(error);
        }
    }

    fn read_back(&mut self, control: &Control, counter: &Counter) -> Result<()> {
        // Every pass over the range writes in the same order, so write number `n` went to the same
        // offset as write number `n % places`.
        let bs = self.workload.bs;
        let places = self.assignment.size / bs;
        let writes = self.changes.submitted;
        let last_write_at = |turn: u64| turn + (writes - 1 - turn) / places * places;
        let mut order = Stream::new(&self.workload, &self.assignment, Operation::Write);
        let mut turns = 0..self.places_to_verify();
        let mut expected = vec![(0, 0); self.slots.in_flight.len()];

        loop {
            while !self.slots.free.is_empty()
                && !control.stop.load(Ordering::Relaxed)
                && let Some(turn) = turns.next()
            {
                let io = order.next();
                if !self.is_still_written(io.place) {
                    continue;
                }
                let Some(FreeSlot { tag, buffer: Some(mut buffer) }) =
                    self.slots.free.ready().pop()
                else {
                    unreachable!("a job that verifies has buffers")
                };
                if self.slots.moves_windows {
                    next_window(&mut buffer, bs as usize, io.bytes as usize);
                }
                mark_unread(&mut buffer);
                expected[tag.slot()] = (io.place, last_write_at(turn));
                self.queue.submit_read(
                    &self.namespace,
                    self.routing.landed(self.lba_of(io.place, bs)),
                    buffer,
                    tag.0,
                )?;
            }
            if self.queue.in_flight() == 0 {
                return Ok(());
            }
            self.queue.ring();
            while let Some(Completion { tag, buffer, result, retries, .. }) = self.queue.poll() {
                let tag = Tag(tag);
                let data = buffer.expect("a read has a buffer");
                let (place, sequence) = expected[tag.slot()];
                self.counts.retries += u64::from(retries);
                let problem = match result {
                    Ok(()) => self.stamp(place, sequence).find_mismatch(&data),
                    Err(status) => {
                        let (lba, bytes) =
                            (self.routing.landed(self.lba_of(place, bs)), data.len());
                        let error =
                            self.namespace.transfer_failure(Direction::Read, lba, bytes, status);
                        Some(error.to_string())
                    }
                };
                match problem {
                    None => self.counts.verified_bytes += data.len() as u64,
                    Some(problem) => self.counts.note_error(format!("verify: {problem}")),
                }
                self.slots.free.returned.push(FreeSlot { tag, buffer: Some(data) });
            }
            counter.0.store(turns.start, Ordering::Relaxed);
            if self.slots.free.is_empty() || turns.is_empty() {
                self.queue.idle(None);
            }
        }
    }
}
