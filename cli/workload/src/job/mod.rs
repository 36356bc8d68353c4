//! One job: a thread's loop around one queue pair.

mod complete;
mod routing;
mod submit;
mod verify;

use std::{
    iter, mem,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use vroom::{
    Buffer, CompletionMode, Drive, Lba, Namespace, PageSize, QueuePair, Result, SharedBuffer,
};

use self::routing::Routing;
use crate::{
    args::IoPattern,
    assignment::Assignment,
    incidents::Incidents,
    live::Live,
    measured::{Measured, Operation, SECOND_NS, monotonic_ns, thread_cpu_ns},
    random::{self, Random},
    schedule::Schedule,
    slots::{Batches, FreeSlots, Group},
    stream::Stream,
    workload::Workload,
    write_pool::{Loan, WritePool},
};

/// The most memory that a job takes beyond its `buffer_size`, so as to reuse write data.
const MAX_POOL_BYTES: u64 = 64 << 20;

/// What the jobs of a run share with the thread that watches them.
#[derive(Default)]
pub struct Control {
    pub stop: AtomicBool,
}

/// A job's count of finished I/Os, on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Counter(pub AtomicU64);

/// The request in one slot. A plain read sets only `lba`.
#[derive(Default)]
struct InFlight {
    lba: Lba,
    bytes: u64,
    /// With a rate. None if it counts as sent on time.
    due_ns: Option<u64>,
    has_failed: bool,
    /// The slot's own buffer, while the request has another or none.
    parked: Option<Buffer>,
    loan: Loan,
}

pub struct Job {
    pub assignment: Assignment,
    pub measured: Measured,
    pub(crate) live: Arc<Live>,
    pub(crate) workload: Workload,
    pub(crate) queue: QueuePair,
    namespace: Namespace,
    free: FreeSlots,
    in_flight: Box<[InFlight]>,
    batches: Batches,
    /// The groups that the last poll found, with how many of each succeeded.
    found: Vec<(Group, u32)>,
    reads: Stream,
    /// The writes, or the trims.
    changes: Stream,
    mixer: Random,
    schedule: Option<Schedule>,
    /// It only reads, with one size, no rate, and buffers of that size.
    is_plain: bool,
    /// Each buffer is larger than an I/O, or the I/Os differ in size.
    moves_windows: bool,
    pool: Option<WritePool>,
    /// The data of every write, if they share one buffer.
    shared: Option<SharedBuffer>,
    routing: Routing,
    writer: u64,
    /// Writes, or trims.
    changes_submitted: u64,
    /// With verify, the queue drains after this many writes, so that two to one offset never race.
    /// It also does at the end of a zone.
    end_of_pass: u64,
    /// With fsync, the number of writes after which the next flush is sent.
    next_flush: u64,
    ios_until_sample: usize,
}

impl Job {
    /// A job that trims, or whose writes share a buffer, takes no buffers.
    pub fn new(
        workload: &Workload,
        assignment: Assignment,
        namespace: Namespace,
        queue: QueuePair,
        buffers: Vec<Buffer>,
    ) -> Self {
        let with_window = |mut buffer: Buffer| {
            buffer.set_window(0..workload.bs as usize);
            Some(buffer)
        };
        // I/Os in flight at the end of the ramp time are measured, so they must not exceed the limit.
        let slots = workload.number_ios.unwrap_or(u64::MAX).min(workload.iodepth as u64) as usize;
        let buffers = buffers.into_iter().map(with_window).chain(iter::repeat_with(|| None));
        let moves_windows =
            workload.bssplit.is_some() || workload.buffer_size > workload.in_flight_bytes();
        let arrival_seed = random::mix(assignment.seed, 3);
        let schedule = |rate| Schedule::new(rate, workload.rate_process, arrival_seed);
        Self {
            measured: Measured::default(),
            live: Arc::default(),
            workload: workload.clone(),
            queue,
            namespace: if workload.fua { namespace.with_durable_writes() } else { namespace },
            free: FreeSlots::new(buffers.take(slots)),
            in_flight: (0..slots)
                .map(|_| InFlight { bytes: workload.bs, ..Default::default() })
                .collect(),
            batches: Batches::new(slots),
            found: Vec::with_capacity(slots),
            reads: Stream::new(workload, &assignment, Operation::Read),
            changes: Stream::new(workload, &assignment, workload.change()),
            mixer: Random(random::mix(assignment.seed, 2)),
            schedule: workload.rate_iops.map(schedule),
            is_plain: !workload.changes_data() && !moves_windows && workload.rate_iops.is_none(),
            moves_windows,
            pool: None,
            shared: None,
            routing: Routing::default(),
            writer: fastrand::u64(..),
            changes_submitted: 0,
            end_of_pass: if workload.verify { assignment.size / workload.bs } else { u64::MAX },
            next_flush: workload.fsync.unwrap_or(u64::MAX),
            ios_until_sample: 0,
            assignment,
        }
    }

    /// Has all writes send this buffer.
    pub(crate) fn share(&mut self, mut buffer: Buffer) {
        fastrand::fill(&mut buffer);
        self.shared = Some(buffer.into_shared());
    }

    /// Lets the job reuse its write data, if it has or can get the buffers for that. Otherwise it
    /// makes all of it afresh. Call this last, since it takes memory that nothing depends on.
    pub fn pool_write_data(&mut self, drive: &Drive) {
        let (workload, bs) = (&self.workload, self.workload.bs);
        if !workload.writes()
            || workload.verify
            || workload.bssplit.is_some()
            || self.shared.is_some()
        {
            return;
        }
        // What was read is never written back, so reads keep the slots' buffers.
        let slots = self.in_flight.len();
        let per_slot = (workload.buffer_size / workload.in_flight_bytes()) as usize;
        let own = if workload.reads() { 0 } else { slots * per_slot };
        let lacking = WritePool::buffer_count(bs, slots).saturating_sub(own);
        // With small pages, more memory would be more misses in the IOTLB.
        let has_iotlb = drive.emulator().is_none() || Incidents::so_far(drive).iommu.is_some();
        let would_miss = has_iotlb && drive.domain().page_size() == PageSize::Size4K;
        let may_grow =
            !workload.has_own_buffer_size && !would_miss && lacking as u64 * bs <= MAX_POOL_BYTES;
        let more = match lacking {
            0 => Some(Vec::new()),
            _ => may_grow.then(|| drive.allocate_many(lacking, bs as usize).ok()).flatten(),
        };
        let Some(mut buffers) = more else { return };
        if own > 0 {
            for mut buffer in self.free.ready().iter_mut().filter_map(|slot| slot.buffer.take()) {
                buffers
                    .extend((1..per_slot).rev().map(|part| buffer.split_off(part * bs as usize)));
                buffers.push(buffer);
            }
        }
        self.pool = Some(WritePool::new(bs, buffers));
    }

    /// All of its buffers, while none is in flight.
    pub(crate) fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        let own = self.free.iter().filter_map(|slot| slot.buffer.as_ref());
        let own = own.chain(self.shared.iter().map(SharedBuffer::as_buffer));
        own.chain(self.pool.iter().flat_map(WritePool::buffers))
    }

    pub fn into_result(self) -> (Assignment, Measured) {
        (self.assignment, Measured { mapping: self.queue.mapping_costs(), ..self.measured })
    }

    /// Runs for `ramp_time` and then measures. All jobs count time from the same `start_ns`.
    pub fn run(&mut self, start_ns: u64, control: &Control, counter: &Counter) {
        self.measured.cpu_ns = thread_cpu_ns();
        // A job of plain reads gets a copy of the loop that tests for no other feature.
        let ended = match self.is_plain {
            true => self.run_loop::<true>(start_ns, control, counter),
            false => self.run_loop::<false>(start_ns, control, counter),
        };
        if let Err(error) = ended {
            self.measured.note_error(error);
        }
        self.measured.cpu_ns = thread_cpu_ns() - self.measured.cpu_ns;
        self.live.finish(&self.measured);
        if self.measured.errors > 0 {
            control.stop.store(true, Ordering::Relaxed);
        }
    }

    #[inline(never)]
    fn run_loop<const IS_PLAIN: bool>(
        &mut self,
        start_ns: u64,
        control: &Control,
        counter: &Counter,
    ) -> Result<()> {
        let clock = || monotonic_ns() - start_ns;
        let ramp_ns = self.workload.ramp_time.as_nanos() as u64;
        let runtime = self.workload.runtime;
        let end_ns = runtime.map_or(u64::MAX, |runtime| ramp_ns + runtime.as_nanos() as u64);
        let limit = self.workload.number_ios.unwrap_or(u64::MAX);
        let (mut submitted, mut sending_until_ns) = (0, 0);
        let mut is_ramping = ramp_ns > 0;
        // The end of the ramp time, and then of each second.
        let mut next_mark_ns = if is_ramping { ramp_ns } else { SECOND_NS };
        let may_sleep = self.queue.completion_mode() != CompletionMode::Poll;
        let (first_lba, io_blocks) =
            (self.lba_at(self.assignment.offset), self.lba_at(self.reads.unit));
        let mut now = clock();
        loop {
            let left = if is_ramping { u64::MAX } else { limit - submitted };
            let is_stopped =
                left == 0 || self.measured.errors > 0 || control.stop.load(Ordering::Relaxed);
            let is_over = is_stopped || now >= end_ns;
            let allowed = match self.schedule.as_mut().filter(|_| !IS_PLAIN) {
                // The first pass after the end still sends what was due by then.
                Some(schedule) if !is_stopped && sending_until_ns < end_ns => {
                    sending_until_ns = now.min(end_ns);
                    schedule.ready(sending_until_ns, left.min(self.free.len() as u64))
                }
                None if !is_over => left,
                // A job that gets its CPU only after the end still measures one batch.
                None if submitted == 0 && !is_stopped => left,
                _ => 0,
            };
            if (allowed > 0 || !IS_PLAIN && self.owes_flush()) && !self.free.is_empty() {
                let before = self.queue.in_flight();
                submitted += if IS_PLAIN {
                    self.submit_plain_reads(allowed, first_lba, io_blocks)?
                } else {
                    self.submit(allowed)?
                };
                if self.queue.in_flight() > before {
                    self.batches.close(self.queue.in_flight() - before, clock());
                    self.queue.ring();
                }
            }
            if self.queue.in_flight() == 0 {
                if is_over {
                    break;
                }
                let phase_end_ns = if is_ramping { ramp_ns } else { end_ns };
                let is_exact = self.queue.completion_mode() != CompletionMode::Interrupt;
                self.schedule
                    .iter()
                    .for_each(|it| it.sleep_while_idle(now, phase_end_ns, is_exact));
            }

            let earlier = self.free.returned.len();
            match !IS_PLAIN && self.workload.rw == IoPattern::Append {
                true => self.poll::<true>(),
                false => self.poll::<false>(),
            }
            // After the poll, so that no completion gets a time from before it was there.
            let before = mem::replace(&mut now, clock());
            while now >= next_mark_ns {
                if mem::take(&mut is_ramping) {
                    submitted -= self.measured.ramp_ios;
                    self.end_ramp(ramp_ns, submitted);
                } else {
                    self.end_second();
                }
                next_mark_ns += SECOND_NS;
            }
            self.measured.elapsed_ns = now.saturating_sub(ramp_ns);
            if self.free.returned.len() > earlier {
                self.account::<IS_PLAIN>(earlier, (!is_ramping).then_some(now));
                let reads = self.measured.tallies[Operation::Read as usize].ios;
                counter
                    .0
                    .store(if IS_PLAIN { reads } else { self.measured.ios() }, Ordering::Relaxed);
                continue;
            }
            // No pause instruction: it would add to latencies, and QEMU takes a lock for each.
            self.measured.waiting_ns += now - before;
            if may_sleep && self.queue.in_flight() > 0 {
                self.sleep(now, (!is_over).then_some(end_ns));
                let before = mem::replace(&mut now, clock());
                self.measured.waiting_ns += now - before;
            }
        }
        if let Some(schedule) = self.schedule.take().filter(|_| !is_ramping) {
            let backlog = schedule.backlog(sending_until_ns);
            self.measured.due_ios = submitted.saturating_add(backlog);
            self.record_unsent(&schedule, backlog.min(limit - submitted), now);
        }
        Ok(())
    }

    /// Waits for a completion. While the job sends, until `end_ns`, and has a slot to spare, it
    /// must not sleep through the time of its next I/O.
    #[inline(never)]
    fn sleep(&mut self, now: u64, end_ns: Option<u64>) {
        let may_send = !self.free.is_empty() && self.changes_submitted != self.end_of_pass;
        let due_ns = self.schedule.as_ref().map_or(now, Schedule::next_due_ns);
        let wait_ns = end_ns.filter(|_| may_send).map(|end| due_ns.min(end).saturating_sub(now));
        self.queue.idle(wait_ns.map(|wait_ns| Instant::now() + Duration::from_nanos(wait_ns)));
    }

    #[cold]
    #[inline(never)]
    fn end_second(&mut self) {
        self.measured.snapshots.push(self.measured.snapshot());
        self.live.share(&self.measured);
    }

    /// The I/Os that are carried over from the ramp time count as if they had been sent on time.
    #[cold]
    fn end_ramp(&mut self, ramp_ns: u64, carried_over: u64) {
        (self.measured.cpu_ns, self.measured.waiting_ns) = (thread_cpu_ns(), 0);
        self.schedule.iter_mut().for_each(|schedule| schedule.restart(ramp_ns, carried_over));
        self.in_flight.iter_mut().for_each(|request| request.due_ns = None);
    }

    /// Makes what was changed durable. The queue has drained, unless the job has failed.
    pub fn flush(&mut self) {
        if self.changes_submitted > 0
            && self.measured.errors == 0
            && let Err(error) = self.queue.flush(&self.namespace)
        {
            self.measured.note_error(error);
        }
    }

    /// The block at which a place starts.
    #[inline]
    fn lba_of(&self, place: u64, unit: u64) -> Lba {
        match &self.routing.zones {
            None => self.lba_at(self.assignment.offset + place * unit),
            Some(map) => map.lba_of(place),
        }
    }

    #[inline]
    fn lba_at(&self, offset: u64) -> Lba {
        offset >> self.namespace.block_bytes().trailing_zeros()
    }
}
