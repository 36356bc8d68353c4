//! One job: a thread's loop around one queue pair.

use std::{
    collections::VecDeque,
    mem,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    time::{Duration, Instant},
};

use serde::Serialize;
use vroom::{
    Buffer, Completion, CompletionMode, Direction, Lba, Namespace, QueuePair, Request, Result,
    SharedBuffer,
};

use crate::{
    measured::{Measured, SECOND_NS, thread_cpu_ns},
    offsets::Offsets,
    pattern::Stamp,
    random::{self, Random},
    schedule::Schedule,
    workload::Workload,
};

/// A batch generates at most this much write data, since the job neither rings nor polls meanwhile.
const MAX_FILL_BYTES: u64 = 128 << 10;

/// What a job was given, as the results record it.
#[derive(Clone, Debug, Serialize)]
pub struct Assignment {
    /// An index into the targets.
    pub target: usize,
    pub seed: u64,
    pub cpu: Option<usize>,
    /// Without a CPU of its own: those of the drive's NUMA node, if it is kept on them.
    pub node_cpus: Option<Vec<usize>>,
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

/// The time of an I/O's doorbell write and its direction, packed into one word. I/Os that share it
/// and complete in the same poll have the same latency, and are recorded together.
#[derive(Clone, Copy, PartialEq)]
struct Submission(u64);

impl Submission {
    fn new(direction: Direction) -> Self {
        Self(direction as u64)
    }

    fn set_rung(&mut self, rung_ns: u64) {
        self.0 |= rung_ns << 1;
    }

    fn rung_ns(self) -> u64 {
        self.0 >> 1
    }

    fn direction(self) -> Direction {
        if self.0 & 1 == 0 { Direction::Read } else { Direction::Write }
    }
}

/// An I/O in flight. Its tag is its index in `Job::in_flight`.
#[derive(Clone, Copy)]
struct InFlight {
    submission: Submission,
    lba: Lba,
}

pub struct Job {
    pub assignment: Assignment,
    pub measured: Measured,
    pub(crate) workload: Workload,
    pub(crate) queue: QueuePair,
    pub(crate) namespace: Namespace,
    /// The buffers that are not in flight, with their tags. They are used first in, first out, so
    /// that even a slow job uses all of its buffers.
    pub(crate) idle: VecDeque<(u64, Buffer)>,
    /// The data of every write, if they share one buffer. The others then only stand for their tags.
    pub(crate) shared: Option<SharedBuffer>,
    /// Those whose tags are in flight with the shared one.
    parked: Vec<Buffer>,
    pub(crate) writer: u64,
    pub(crate) writes_submitted: u64,
    in_flight: Vec<InFlight>,
    /// With a rate: when the I/O with each tag was due. None once it has failed.
    due_ns: Vec<Option<u64>>,
    /// Whether each buffer is larger than an I/O, so that successive I/Os use successive parts of it.
    cycles_windows: bool,
    /// For reads, then for writes.
    offsets: [Offsets; 2],
    mixer: Random,
    first_lba: Lba,
    io_blocks: u64,
    /// With verify, the queue drains after this many writes, so that two to one offset never race.
    end_of_pass: u64,
    ios_until_sample: usize,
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
        let flight = InFlight { submission: Submission::new(Direction::Read), lba: 0 };
        Self {
            measured: Measured::default(),
            workload: workload.clone(),
            queue,
            namespace,
            in_flight: vec![flight; idle.len()],
            due_ns: vec![None; idle.len()],
            cycles_windows: idle.iter().any(|(_, buffer)| buffer.capacity() > buffer.len()),
            idle,
            shared: None,
            parked: Vec::new(),
            writer: fastrand::u64(..),
            writes_submitted: 0,
            offsets: [Direction::Read, Direction::Write]
                .map(|way| offsets(workload, &assignment, way)),
            mixer: Random(random::mix(assignment.seed, 2)),
            first_lba: assignment.offset / block_bytes,
            io_blocks: workload.bs / block_bytes,
            end_of_pass: if workload.verify { assignment.size / workload.bs } else { u64::MAX },
            ios_until_sample: 0,
            assignment,
        }
    }

    /// Has all writes send this buffer.
    pub(crate) fn share(&mut self, mut buffer: Buffer) {
        fastrand::fill(&mut buffer);
        self.shared = Some(buffer.into_shared());
    }

    #[inline]
    pub(crate) fn lba_of(&self, place: u64) -> Lba {
        self.first_lba + place * self.io_blocks
    }

    pub fn into_result(self) -> (Assignment, Measured) {
        (self.assignment, Measured { mapping: self.queue.mapping_costs(), ..self.measured })
    }

    /// Runs for `ramp_time` and then measures. All jobs count time from the same `start`.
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
        let Workload { runtime, ramp_time, number_ios, rate_iops, rate_process, .. } =
            self.workload;
        let ramp_ns = ramp_time.as_nanos() as u64;
        let end_ns = runtime.map_or(u64::MAX, |runtime| ramp_ns + runtime.as_nanos() as u64);
        let limit = number_ios.unwrap_or(u64::MAX);
        // I/Os in flight at the end of the ramp time are measured, so they must not exceed the limit.
        self.idle.truncate(limit.try_into().unwrap_or(usize::MAX));

        let arrival_seed = random::mix(self.assignment.seed, 3);
        let mut schedule = rate_iops.map(|rate| Schedule::new(rate, rate_process, arrival_seed));
        let (mut submitted, mut sending_until_ns) = (0, 0);
        let is_plain_read = !self.workload.writes() && !self.cycles_windows;
        let mut is_ramping = ramp_ns > 0;
        let mut next_second_ns = ramp_ns + SECOND_NS;
        let mut found = Vec::with_capacity(self.idle.len());
        let mut unrung = Vec::with_capacity(self.idle.len());
        let may_sleep = self.queue.completion_mode() != CompletionMode::Poll;
        let mut now = clock();
        loop {
            let left = if is_ramping { u64::MAX } else { limit - submitted };
            let is_stopped =
                left == 0 || self.measured.errors > 0 || control.stop.load(Ordering::Relaxed);
            let is_over = is_stopped || now >= end_ns;
            let allowed = match &mut schedule {
                // The first pass after the end still sends what was due by then.
                Some(schedule) if !is_stopped && sending_until_ns < end_ns => {
                    sending_until_ns = now.min(end_ns);
                    schedule.ready(sending_until_ns, left.min(self.idle.len() as u64))
                }
                None if !is_over => left,
                // A job that gets its CPU only after the end still measures one batch.
                None if submitted == 0 && !is_stopped => left,
                _ => 0,
            };
            if allowed > 0 && !self.idle.is_empty() {
                match is_plain_read {
                    true => self.submit::<true>(allowed, &mut unrung)?,
                    false => self.submit::<false>(allowed, &mut unrung)?,
                }
                if !unrung.is_empty() {
                    submitted += unrung.len() as u64;
                    let rung_ns = clock();
                    self.queue.ring();
                    if let Some(schedule) = &mut schedule {
                        unrung.iter().for_each(|&tag| self.due_ns[tag] = Some(schedule.take()));
                    }
                    let in_flight = &mut self.in_flight[..];
                    unrung.drain(..).for_each(|tag| in_flight[tag].submission.set_rung(rung_ns));
                }
            }
            if self.queue.in_flight() == 0 {
                if is_over {
                    break;
                }
                let phase_end_ns = if is_ramping { ramp_ns } else { end_ns };
                let is_exact = self.queue.completion_mode() != CompletionMode::Interrupt;
                schedule.iter().for_each(|it| it.sleep_while_idle(now, phase_end_ns, is_exact));
            }

            let were_idle = self.idle.len();
            self.poll(&mut found);
            // After the poll, so that no completion gets a time from before it was there.
            let before = mem::replace(&mut now, clock());
            if is_ramping && now >= ramp_ns {
                is_ramping = false;
                (self.measured.cpu_ns, self.measured.waiting_ns) = (thread_cpu_ns(), 0);
                let carried_over = (self.queue.in_flight() + self.idle.len() - were_idle) as u64;
                self.measured.ramp_ios = mem::replace(&mut submitted, carried_over) - carried_over;
                if let Some(schedule) = &mut schedule {
                    schedule.restart(ramp_ns, submitted);
                    self.forget_ramp_backlog();
                }
            }
            while now >= next_second_ns {
                self.measured.snapshots.push(self.measured.snapshot());
                next_second_ns += SECOND_NS;
            }
            self.measured.elapsed_ns = now.saturating_sub(ramp_ns);
            if found.is_empty() {
                // No pause instruction: it would add to latencies, and QEMU takes a lock for each.
                self.measured.waiting_ns += now - before;
                if may_sleep && self.queue.in_flight() > 0 {
                    // With a buffer to spare, the next I/O must not be slept through.
                    let has_more = !self.idle.is_empty() && !is_over;
                    let due_ns =
                        has_more.then(|| schedule.as_ref().map_or(now, Schedule::next_due_ns));
                    let due_ns = due_ns.filter(|_| self.writes_submitted != self.end_of_pass);
                    self.queue.idle(
                        due_ns.map(|due_ns| start + Duration::from_nanos(due_ns.min(end_ns))),
                    );
                    let before = mem::replace(&mut now, clock());
                    self.measured.waiting_ns += now - before;
                }
            } else if is_ramping {
                found.clear();
            } else {
                let tallies = if schedule.is_some() {
                    self.record_from_due(were_idle, now);
                    &mut self.measured.service_tallies
                } else {
                    &mut self.measured.tallies
                };
                for (submission, ios) in found.drain(..) {
                    tallies[submission.direction() as usize]
                        .record(now - submission.rung_ns(), ios);
                }
                counter.0.store(tallies[0].ios + tallies[1].ios, Ordering::Relaxed);
                self.sample(self.idle.len() - were_idle);
            }
        }
        if let Some(schedule) = schedule.filter(|_| !is_ramping) {
            let backlog = schedule.backlog(sending_until_ns);
            self.measured.due_ios = submitted.saturating_add(backlog);
            self.record_unsent(&schedule, backlog.min(limit - submitted), now);
        }
        Ok(())
    }

    /// The I/Os in flight at the end of the ramp time count as if they had been sent on time.
    #[cold]
    fn forget_ramp_backlog(&mut self) {
        for (due_ns, flight) in self.due_ns.iter_mut().zip(&self.in_flight) {
            *due_ns = due_ns.and(Some(flight.submission.rung_ns()));
        }
    }

    /// Records the I/Os whose buffers came back after the first `were_idle`.
    #[inline(never)]
    fn record_from_due(&mut self, were_idle: usize, now: u64) {
        for &(tag, _) in self.idle.range(were_idle..) {
            if let Some(due_ns) = self.due_ns[tag as usize] {
                let direction = self.in_flight[tag as usize].submission.direction();
                self.measured.tallies[direction as usize].record(now - due_ns, 1);
            }
        }
    }

    /// Records the I/Os that were due and never sent, each with the lowest latency that it could have
    /// had. Leaving them out would hide a stall at the end of the run.
    #[cold]
    fn record_unsent(&mut self, schedule: &Schedule, ios: u64, now: u64) {
        for (due_ns, ios) in schedule.overdue(ios) {
            let is_read = self.mixer.below(100) < u64::from(self.workload.rwmixread);
            let direction = if is_read { Direction::Read } else { Direction::Write } as usize;
            let service_ns = self.measured.service_tallies[direction].min_ns().unwrap_or(0);
            let latency_ns = now.saturating_sub(due_ns) + service_ns;
            self.measured.tallies[direction].record_unsent(latency_ns, ios);
        }
    }

    /// Makes what was written durable. The queue has drained, unless the job has failed.
    pub fn flush(&mut self) {
        if self.measured.errors == 0
            && let Err(error) = self.queue.flush(&self.namespace)
        {
            self.measured.note_error(error);
        }
    }

    // This and `poll` stay out of line, where each has the registers to itself.
    // A job of plain reads gets a copy of its own, which tests for no other feature.
    #[inline(never)]
    fn submit<const IS_PLAIN_READ: bool>(
        &mut self,
        most: u64,
        unrung: &mut Vec<usize>,
    ) -> Result<()> {
        if self.writes_submitted == self.end_of_pass {
            if self.queue.in_flight() > 0 {
                return Ok(());
            }
            self.end_of_pass += self.assignment.size / self.workload.bs;
        }
        let most_writes = MAX_FILL_BYTES.div_ceil(self.workload.bs);
        let last_write = self.end_of_pass.min(self.writes_submitted + most_writes);
        let read_percent = u64::from(self.workload.rwmixread);
        for _ in 0..most {
            let Some((tag, mut buffer)) = self.idle.pop_front() else { break };
            unrung.push(tag as usize);
            if !IS_PLAIN_READ && self.cycles_windows {
                next_window(&mut buffer);
            }
            if IS_PLAIN_READ || read_percent == 100 || self.mixer.below(100) < read_percent {
                let (_, lba) = self.next_io(tag, Direction::Read);
                self.queue.submit_read(&self.namespace, lba, buffer, tag)?;
            } else {
                self.write(tag, buffer)?;
                if self.writes_submitted == last_write {
                    break;
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn write(&mut self, tag: u64, mut buffer: Buffer) -> Result<()> {
        let (place, lba) = self.next_io(tag, Direction::Write);
        self.writes_submitted += 1;
        if let Some(shared) = &self.shared {
            self.parked.push(buffer);
            return Ok(self.queue.submit(
                &self.namespace,
                Request::write(lba, shared.clone()),
                tag,
            )?);
        }
        self.stamp(place, self.writes_submitted - 1).fill(&mut buffer);
        Ok(self.queue.submit_write(&self.namespace, lba, buffer, tag)?)
    }

    /// Chooses the next offset, and records the I/O as in flight.
    #[inline(always)]
    fn next_io(&mut self, tag: u64, direction: Direction) -> (u64, Lba) {
        let place = self.offsets[direction as usize].next();
        let lba = self.lba_of(place);
        self.in_flight[tag as usize] = InFlight { submission: Submission::new(direction), lba };
        (place, lba)
    }

    pub(crate) fn stamp(&self, place: u64, sequence: u64) -> Stamp {
        let offset = self.assignment.offset + place * self.workload.bs;
        Stamp { writer: self.writer, offset, sequence }
    }

    /// Takes all completions, and counts the successful I/Os of each submission into `found`.
    #[inline(never)]
    fn poll(&mut self, found: &mut Vec<(Submission, u64)>) {
        let (mut current, mut ios) = (Submission(0), 0);
        while let Some(Completion { tag, buffer, result, retries, .. }) = self.queue.poll() {
            self.measured.retries += u64::from(retries);
            let buffer = buffer.or_else(|| self.parked.pop()).expect("a transfer has a buffer");
            let InFlight { submission, lba } = self.in_flight[tag as usize];
            if let Err(status) = result {
                let (direction, bytes) = (submission.direction(), buffer.len());
                self.due_ns[tag as usize] = None;
                self.measured
                    .note_error(self.namespace.transfer_failure(direction, lba, bytes, status));
            } else {
                if submission != current {
                    found.extend((ios > 0).then_some((current, ios)));
                    (current, ios) = (submission, 0);
                }
                ios += 1;
            }
            self.idle.push_back((tag, buffer));
        }
        found.extend((ios > 0).then_some((current, ios)));
    }

    /// Checks a sample of the last `ios` completed I/Os for reads of unwritten blocks.
    #[inline]
    fn sample(&mut self, ios: usize) {
        while self.ios_until_sample < ios {
            let (tag, buffer) = &self.idle[self.idle.len() - ios + self.ios_until_sample];
            self.ios_until_sample += 1;
            if self.in_flight[*tag as usize].submission.direction() == Direction::Read {
                self.ios_until_sample += self.measured.sample(buffer) as usize;
            }
        }
        self.ios_until_sample -= ios;
    }
}

#[inline(never)]
fn next_window(buffer: &mut Buffer) {
    let end = buffer.window().end;
    let start = if end == buffer.capacity() { 0 } else { end };
    buffer.set_window(start..start + buffer.len());
}

pub(crate) fn offsets(workload: &Workload, job: &Assignment, direction: Direction) -> Offsets {
    let (places, key) = (job.size / workload.bs, random::mix(job.seed, direction as u64));
    match (workload.rw.is_random(), workload.verify && direction == Direction::Write) {
        (false, _) => Offsets::Sequential { places, next: 0 },
        (true, false) => Offsets::Uniform { places, random: Random(key) },
        (true, true) => Offsets::Shuffled { places, next: 0, key },
    }
}
