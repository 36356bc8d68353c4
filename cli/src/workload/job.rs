//! One job: a thread's loop around one queue pair.

use std::{
    collections::VecDeque,
    hint, mem,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    thread,
    time::{Duration, Instant},
};

use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;
use vroom::{
    Buffer, Completion, Direction, Lba, Namespace, QueuePair, Result, dma::protection::MappingCosts,
};

use super::{
    Workload,
    offsets::Offsets,
    pattern::{self, Stamp},
    random::{self, Random},
    tally::Tally,
};

const SECOND_NS: u64 = 1_000_000_000;
/// A rate-limited job that has nothing to do sleeps in steps of at most this, and spins the rest.
const MAX_NAP_NS: u64 = 20_000_000;
const NAP_MARGIN_NS: u64 = 300_000;
/// Looking at read data costs a cache miss, so only one read in this many is looked at.
const BLANK_SAMPLE_INTERVAL: u64 = 256;

/// Making write data takes time in which nothing is rung or polled, so a batch makes only this much.
const MAX_FILL_BYTES: usize = 128 << 10;

/// What a job was given, as the results record it.
#[derive(Clone, Debug, Serialize)]
pub struct Assignment {
    /// An index into the targets.
    pub target: usize,
    pub seed: u64,
    pub cpu: Option<usize>,
    pub offset: u64,
    pub size: u64,
}

/// What the jobs of a run share with the thread that watches them.
#[derive(Default)]
pub struct Control {
    pub stop: AtomicBool,
}

/// A job's count of finished I/Os, on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Counter(pub AtomicU64);

/// The totals of both directions at the end of a second.
pub type Snapshot = [(u64, u128); 2];

#[derive(Default)]
pub struct Measured {
    /// Reads, then writes.
    pub tallies: [Tally; 2],
    pub snapshots: Vec<Snapshot>,
    pub elapsed_ns: u64,
    pub sampled_reads: u64,
    pub blank_reads: u64,
    pub verified_bytes: u64,
    /// Commands that were sent again.
    pub retries: u64,
    pub cpu_ns: u64,
    /// The time in which there was nothing to do but wait for the drive, or for the rate limit.
    pub waiting_ns: u64,
    pub mapping: Option<MappingCosts>,
    pub errors: u64,
    pub first_error: Option<String>,
}

impl Measured {
    pub fn snapshot(&self) -> Snapshot {
        self.tallies.each_ref().map(|tally| (tally.ios, tally.total_ns))
    }

    #[cold]
    pub fn note_error(&mut self, message: impl ToString) {
        self.errors += 1;
        self.first_error.get_or_insert_with(|| message.to_string());
    }
}

/// One place in the queue. A request's tag is the index of its place.
#[derive(Clone, Copy)]
struct Flight {
    direction: Direction,
    lba: Lba,
    rung_ns: u64,
    window: usize,
}

pub struct Job {
    pub assignment: Assignment,
    pub measured: Measured,
    pub(super) workload: Workload,
    pub(super) queue: QueuePair,
    pub(super) namespace: Namespace,
    /// First in, first out, so that even a slow job uses all of its buffers.
    pub(super) idle: VecDeque<(u64, Buffer)>,
    pub(super) writer: u64,
    pub(super) writes_submitted: u64,
    flights: Vec<Flight>,
    /// For reads, then for writes.
    offsets: [Offsets; 2],
    mixer: Random,
    first_lba: Lba,
    io_blocks: u64,
    /// With verify, the queue drains after this many writes, so that two to one place never race.
    end_of_pass: u64,
    reads_until_sample: u64,
}

impl Job {
    pub fn new(
        workload: &Workload,
        assignment: Assignment,
        namespace: Namespace,
        queue: QueuePair,
        buffers: impl Iterator<Item = Buffer>,
    ) -> Self {
        let block_bytes = namespace.block_bytes() as u64;
        let mut idle: VecDeque<_> = (0..).zip(buffers).collect();
        idle.iter_mut().for_each(|(_, buffer)| buffer.set_window(0..workload.bs as usize));
        let flight = Flight { direction: Direction::Read, lba: 0, rung_ns: 0, window: 0 };
        Self {
            measured: Measured::default(),
            workload: workload.clone(),
            queue,
            namespace,
            flights: vec![flight; idle.len()],
            idle,
            writer: fastrand::u64(..),
            writes_submitted: 0,
            offsets: [Direction::Read, Direction::Write]
                .map(|way| offsets(workload, &assignment, way)),
            mixer: Random(random::mix(assignment.seed, 2)),
            first_lba: assignment.offset / block_bytes,
            io_blocks: workload.bs / block_bytes,
            end_of_pass: if workload.verify { assignment.size / workload.bs } else { u64::MAX },
            reads_until_sample: 0,
            assignment,
        }
    }

    #[inline]
    pub(super) fn lba_of(&self, place: u64) -> Lba {
        self.first_lba + place * self.io_blocks
    }

    pub fn into_result(self) -> (Assignment, Measured) {
        (self.assignment, Measured { mapping: self.queue.mapping_costs(), ..self.measured })
    }

    /// Warms up and measures. All jobs count time from the same `start`.
    pub fn run(&mut self, start: Instant, control: &Control, counter: &Counter) {
        self.measured.cpu_ns = thread_cpu_ns();
        if let Err(error) = self.run_loop(start, control, counter) {
            self.measured.note_error(error);
        }
        self.measured.cpu_ns = thread_cpu_ns() - self.measured.cpu_ns;
        if self.measured.errors > 0 {
            control.stop.store(true, Ordering::Relaxed);
        }
    }

    fn run_loop(&mut self, start: Instant, control: &Control, counter: &Counter) -> Result<()> {
        let clock = || start.elapsed().as_nanos() as u64;
        let Workload { runtime, ramp_time, number_ios, rate_iops, .. } = self.workload;
        let ramp_ns = ramp_time.as_nanos() as u64;
        let end_ns = runtime.map_or(u64::MAX, |runtime| ramp_ns + runtime.as_nanos() as u64);
        let limit = number_ios.unwrap_or(u64::MAX);
        // I/Os in flight at the end of the warm-up are measured, so they must not exceed the limit.
        self.idle.truncate(limit.try_into().unwrap_or(usize::MAX));

        let mut pace = Pace { rate_iops, since_ns: 0, submitted: 0 };
        let mut is_warming_up = ramp_ns > 0;
        let mut next_second_ns = ramp_ns + SECOND_NS;
        let mut finished = Vec::with_capacity(self.idle.len());
        let mut unrung = Vec::with_capacity(self.idle.len());
        let mut now = clock();
        loop {
            let left = if is_warming_up { u64::MAX } else { limit - pace.submitted };
            let is_over = left == 0
                || now >= end_ns
                || self.measured.errors > 0
                || control.stop.load(Ordering::Relaxed);
            if !is_over && !self.idle.is_empty() {
                self.submit(left.min(pace.allowance(now)), &mut unrung)?;
                if !unrung.is_empty() {
                    pace.submitted += unrung.len() as u64;
                    let rung_ns = clock();
                    self.queue.ring();
                    unrung.drain(..).for_each(|tag| self.flights[tag].rung_ns = rung_ns);
                }
            }
            if self.queue.in_flight() == 0 {
                if is_over {
                    break;
                }
                pace.nap(now, end_ns);
            }

            self.poll(&mut finished);
            // After the poll, so that no completion gets a time from before it was there.
            let before = mem::replace(&mut now, clock());
            if is_warming_up && now >= ramp_ns {
                is_warming_up = false;
                (self.measured.cpu_ns, self.measured.waiting_ns) = (thread_cpu_ns(), 0);
                let carried_over = (self.queue.in_flight() + finished.len()) as u64;
                pace = Pace { since_ns: ramp_ns, submitted: carried_over, ..pace };
            }
            while now >= next_second_ns {
                self.measured.snapshots.push(self.measured.snapshot());
                next_second_ns += SECOND_NS;
            }
            self.measured.elapsed_ns = now.saturating_sub(ramp_ns);
            if finished.is_empty() {
                self.measured.waiting_ns += now - before;
                hint::spin_loop();
            } else {
                self.account(&mut finished, now, !is_warming_up);
                let [reads, writes] = &self.measured.tallies;
                counter.0.store(reads.ios + writes.ios, Ordering::Relaxed);
            }
        }
        Ok(())
    }

    #[inline]
    fn submit(&mut self, most: u64, unrung: &mut Vec<usize>) -> Result<()> {
        let (bs, read_percent) = (self.workload.bs as usize, self.workload.rwmixread);
        let mut filled_bytes = 0;
        for _ in 0..most {
            if filled_bytes >= MAX_FILL_BYTES {
                break;
            }
            if self.writes_submitted == self.end_of_pass {
                if self.queue.in_flight() > 0 {
                    break;
                }
                self.end_of_pass += self.assignment.size / self.workload.bs;
            }
            let Some((tag, mut buffer)) = self.idle.pop_front() else { break };
            let is_read = read_percent == 100 || self.mixer.below(100) < read_percent.into();
            let direction = if is_read { Direction::Read } else { Direction::Write };
            let place = self.offsets[direction as usize].next();
            let lba = self.lba_of(place);

            let flight = &mut self.flights[tag as usize];
            (flight.direction, flight.lba) = (direction, lba);
            if buffer.capacity() > bs {
                buffer.set_window(flight.window..flight.window + bs);
                flight.window += bs;
                if flight.window == buffer.capacity() {
                    flight.window = 0;
                }
            }
            if !is_read {
                self.stamp(place, self.writes_submitted).fill(&mut buffer);
                self.writes_submitted += 1;
                filled_bytes += bs;
            }
            self.queue.submit_transfer(direction, &self.namespace, lba, buffer, tag)?;
            unrung.push(tag as usize);
        }
        Ok(())
    }

    pub(super) fn stamp(&self, place: u64, sequence: u64) -> Stamp {
        let offset = self.assignment.offset + place * self.workload.bs;
        Stamp { writer: self.writer, offset, sequence }
    }

    #[inline]
    fn poll(&mut self, finished: &mut Vec<Completion>) {
        while let Some(completion) = self.queue.poll() {
            finished.push(completion);
        }
    }

    #[inline]
    fn account(&mut self, finished: &mut Vec<Completion>, now: u64, is_measuring: bool) {
        // I/Os that were rung together and found together have one latency, and are recorded once.
        let (mut key, mut count) = ((0, Direction::Read), 0);
        for Completion { tag, buffer, result, retries } in finished.drain(..) {
            self.measured.retries += u64::from(retries);
            let buffer = buffer.expect("a transfer has a buffer");
            let Flight { direction, lba, rung_ns, .. } = self.flights[tag as usize];
            if let Err(status) = result {
                let failure = self.namespace.transfer_failure(direction, lba, buffer.len(), status);
                self.measured.note_error(failure);
            } else if is_measuring {
                if key != (rung_ns, direction) {
                    let (rung_ns, direction) = mem::replace(&mut key, (rung_ns, direction));
                    self.measured.record(direction, now - rung_ns, mem::take(&mut count));
                }
                count += 1;
                if direction == Direction::Read {
                    self.reads_until_sample = match self.reads_until_sample {
                        0 => self.measured.sample(&buffer),
                        left => left - 1,
                    };
                }
            }
            self.idle.push_back((tag, buffer));
        }
        self.measured.record(key.1, now - key.0, count);
    }
}

impl Measured {
    #[inline]
    fn record(&mut self, direction: Direction, latency_ns: u64, ios: u64) {
        if ios > 0 {
            self.tallies[direction as usize].record(latency_ns, ios);
        }
    }

    /// Returns how many further reads this one stands for. Short runs are looked at more closely.
    #[cold]
    fn sample(&mut self, data: &[u8]) -> u64 {
        let passed_over = (self.sampled_reads / 256).min(BLANK_SAMPLE_INTERVAL);
        self.sampled_reads += 1 + passed_over;
        self.blank_reads += (1 + passed_over) * u64::from(pattern::is_blank(data));
        passed_over
    }
}

fn thread_cpu_ns() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}

pub(super) fn offsets(workload: &Workload, job: &Assignment, direction: Direction) -> Offsets {
    let (places, key) = (job.size / workload.bs, random::mix(job.seed, direction as u64));
    match (workload.rw.is_random(), workload.verify && direction == Direction::Write) {
        (false, _) => Offsets::Sequential { places, next: 0 },
        (true, false) => Offsets::Uniform { places, random: Random(key) },
        (true, true) => Offsets::Shuffled { places, next: 0, key },
    }
}

/// Holds a job to its rate on average: like fio, it catches up after a stall.
#[derive(Clone, Copy)]
struct Pace {
    rate_iops: Option<u64>,
    since_ns: u64,
    submitted: u64,
}

impl Pace {
    #[inline]
    fn allowance(&self, now: u64) -> u64 {
        self.rate_iops.map_or(u64::MAX, |rate| {
            let due = u128::from(now - self.since_ns) * u128::from(rate) / u128::from(SECOND_NS);
            u64::try_from(due).unwrap_or(u64::MAX).saturating_sub(self.submitted)
        })
    }

    fn nap(&self, now: u64, end_ns: u64) {
        let Some(rate) = self.rate_iops else { return };
        let after = u128::from(self.submitted + 1) * u128::from(SECOND_NS) / u128::from(rate);
        let wait_ns = (self.since_ns + after as u64).min(end_ns).saturating_sub(now);
        if wait_ns > NAP_MARGIN_NS {
            thread::sleep(Duration::from_nanos((wait_ns - NAP_MARGIN_NS).min(MAX_NAP_NS)));
        }
    }
}
