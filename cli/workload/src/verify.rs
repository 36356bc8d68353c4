//! Reads back everything that a job wrote.

use std::sync::atomic::Ordering;

use vroom::{Completion, Direction, Result};

use crate::job::{Control, Counter, Job, offsets};

impl Job {
    /// How many different places the job has written to.
    pub fn written_places(&self) -> u64 {
        self.writes_submitted.min(self.assignment.size / self.workload.bs)
    }

    pub fn verify(&mut self, control: &Control, counter: &Counter) {
        if let Err(error) = self.read_back(control, counter) {
            self.measured.note_error(error);
        }
    }

    fn read_back(&mut self, control: &Control, counter: &Counter) -> Result<()> {
        // Every pass has the same order, so write number n went where number n % places did.
        let (places, writes) = (self.assignment.size / self.workload.bs, self.writes_submitted);
        let last_write_at = |turn: u64| turn + (writes - 1 - turn) / places * places;
        let mut order = offsets(&self.workload, &self.assignment, Direction::Write);
        let mut turns = 0..self.written_places();
        let mut expected = vec![(0, 0); self.queue.depth()];

        loop {
            while !self.idle.is_empty()
                && !control.stop.load(Ordering::Relaxed)
                && let Some(turn) = turns.next()
            {
                let (tag, mut buffer) = self.idle.pop_front().expect("there is an idle buffer");
                // A drive that moves no data must not pass on what the buffer still holds.
                buffer.fill(0);
                let place = order.next();
                expected[tag as usize] = (place, last_write_at(turn));
                self.queue.submit_read(&self.namespace, self.lba_of(place), buffer, tag)?;
            }
            if self.queue.in_flight() == 0 {
                return Ok(());
            }
            self.queue.ring();
            while let Some(Completion { tag, buffer, result, retries, .. }) = self.queue.poll() {
                let (data, (place, sequence)) = (buffer.expect("a read"), expected[tag as usize]);
                self.measured.retries += u64::from(retries);
                let problem = match result {
                    Ok(()) => self.stamp(place, sequence).find_mismatch(&data),
                    Err(status) => {
                        let lba = self.lba_of(place);
                        let error = self.namespace.transfer_failure(
                            Direction::Read,
                            lba,
                            data.len(),
                            status,
                        );
                        Some(error.to_string())
                    }
                };
                match problem {
                    None => self.measured.verified_bytes += data.len() as u64,
                    Some(problem) => self.measured.note_error(format!("verify: {problem}")),
                }
                self.idle.push_back((tag, data));
            }
            counter.0.store(turns.start, Ordering::Relaxed);
            if self.idle.is_empty() || turns.is_empty() {
                self.queue.idle(None);
            }
        }
    }
}
