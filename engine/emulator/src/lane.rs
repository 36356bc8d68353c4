//! One queue pair: fetching commands, holding them for their latency, and posting completions.

use std::{cmp::Reverse, collections::BinaryHeap, sync::atomic::Ordering};

use crate::{
    bus::{Dma, DmaFault},
    command::{Command, Failure, Outcome, status},
    controller::Controller,
};

/// What the host has asked of the I/O queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Read commands.
    pub reads: u64,
    /// Write commands.
    pub writes: u64,
    /// Flush commands.
    pub flushes: u64,
    /// Writes to submission and completion doorbells.
    pub doorbell_writes: u64,
}

impl Counters {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            reads: self.reads + other.reads,
            writes: self.writes + other.writes,
            flushes: self.flushes + other.flushes,
            doorbell_writes: self.doorbell_writes + other.doorbell_writes,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Doorbell {
    SubmissionTail,
    CompletionHead,
}

/// A ring in host memory. One with no entries does not exist.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ring {
    base: u64,
    entries: u32,
    head: u32,
    tail: u32,
}

impl Ring {
    pub fn new(base: u64, entries: u32) -> Self {
        Self { base, entries, head: 0, tail: 0 }
    }

    fn after(&self, index: u32) -> u32 {
        if index + 1 == self.entries { 0 } else { index + 1 }
    }

    fn is_full(&self) -> bool {
        self.after(self.tail) == self.head
    }

    /// How many entries lie between the head and `index`.
    fn distance_to(&self, index: u32) -> u32 {
        if index >= self.head { index - self.head } else { index + self.entries - self.head }
    }
}

/// A fetched command that waits for its time. Its data moves only then, so that a host that
/// reuses a buffer early is caught.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Waiting {
    due_ns: u64,
    arrival: u64,
    command: Command,
}

#[repr(align(128))]
pub(crate) struct Lane {
    id: u16,
    submissions: Ring,
    completions: Ring,
    phase: u32,
    waiting: BinaryHeap<Reverse<Waiting>>,
    /// One bit for each command ID that is waiting.
    waiting_ids: Vec<u64>,
    arrivals: u64,
    random: fastrand::Rng,
    pub scratch: Vec<u8>,
    pub counters: Counters,
}

impl Lane {
    pub fn new(id: u16, seed: u64) -> Self {
        Self {
            id,
            submissions: Ring::default(),
            completions: Ring::default(),
            phase: 1,
            waiting: BinaryHeap::new(),
            waiting_ids: Vec::new(),
            arrivals: 0,
            random: fastrand::Rng::with_seed(seed ^ u64::from(id) << 48),
            scratch: Vec::new(),
            counters: Counters::default(),
        }
    }

    pub fn has_submission_queue(&self) -> bool {
        self.submissions.entries != 0
    }

    pub fn has_completion_queue(&self) -> bool {
        self.completions.entries != 0
    }

    pub fn create_completion_queue(&mut self, ring: Ring) {
        (self.completions, self.phase) = (ring, 1);
    }

    pub fn create_submission_queue(&mut self, ring: Ring) {
        self.submissions = ring;
        self.waiting_ids = vec![0; 1 << 10];
    }

    /// Commands that are still waiting end without a completion, as the specification allows.
    pub fn delete_submission_queue(&mut self) {
        self.submissions = Ring::default();
        self.waiting.clear();
    }

    pub fn delete_queues(&mut self) {
        self.delete_submission_queue();
        self.completions = Ring::default();
    }

    fn move_doorbell(&mut self, doorbell: Doorbell, value: u32) -> Result<(), &'static str> {
        self.counters.doorbell_writes += 1;
        let is_tail = doorbell == Doorbell::SubmissionTail;
        let ring = if is_tail { &mut self.submissions } else { &mut self.completions };
        if value >= ring.entries {
            return Err(if ring.entries == 0 { "no such queue" } else { "beyond the ring" });
        }
        let (new, filled) = (ring.distance_to(value), ring.distance_to(ring.tail));
        match is_tail {
            true if new < filled => return Err("overruns the ring"),
            false if new > filled => return Err("passes the last completion"),
            true => ring.tail = value,
            false => ring.head = value,
        }
        Ok(())
    }

    #[inline]
    fn fetch(&mut self, dma: &Dma) -> Result<Option<Command>, DmaFault> {
        let ring = &mut self.submissions;
        if ring.head == ring.tail {
            return Ok(None);
        }
        let mut command = Command([0; 64]);
        dma.read(ring.base + 64 * u64::from(ring.head), &mut command.0)?;
        ring.head = ring.after(ring.head);
        Ok(Some(command))
    }

    #[inline]
    fn post(&mut self, dma: &Dma, id: u16, result: u32, status: u16) -> Result<(), DmaFault> {
        let ring = &mut self.completions;
        let entry = ring.base + 16 * u64::from(ring.tail);
        let queue = u32::from(self.id) << 16 | self.submissions.head;
        dma.write(entry, [result, 0, queue].map(u32::to_le_bytes).as_flattened())?;
        dma.publish(entry + 12, u32::from(status) << 17 | self.phase << 16 | u32::from(id))?;
        ring.tail = ring.after(ring.tail);
        self.phase ^= u32::from(ring.tail == 0);
        Ok(())
    }

    /// Flips the bit of command `id`, and returns whether it is now set.
    fn toggle_waiting(&mut self, id: u16) -> bool {
        let word = &mut self.waiting_ids[usize::from(id / 64)];
        *word ^= 1 << (id % 64);
        *word >> (id % 64) & 1 == 1
    }
}

impl Controller {
    #[inline]
    pub fn ring(&self, queue: usize, doorbell: Doorbell, value: u32) {
        let moved = self.lanes[queue].lock().unwrap().move_doorbell(doorbell, value);
        match moved {
            Err(why) => self.fail(format!("{doorbell:?} {value} of queue {queue}: {why}")),
            Ok(()) if doorbell == Doorbell::SubmissionTail && !self.config.own_thread => {
                self.run_lane(queue);
            }
            Ok(()) => {}
        }
    }

    pub fn run_lane(&self, queue: usize) {
        let dma = self.bus.dma();
        let lane = &mut *self.lanes[queue].lock().unwrap();
        if self.fatal.load(Ordering::Relaxed) || !self.bus_master.load(Ordering::Relaxed) {
            return;
        }
        let is_instant = self.config.latency.is_zero() && self.config.slow.is_none();
        let progress = match is_instant || queue == 0 {
            true => self.complete_at_once(lane, &dma),
            false => self.complete_when_due(lane, &dma),
        };
        if let Err(DmaFault { address }) = progress {
            self.fail(format!("queue {queue} reaches unmapped memory at {address:#x}"));
        }
    }

    fn complete_at_once(&self, lane: &mut Lane, dma: &Dma) -> Result<(), DmaFault> {
        while !lane.completions.is_full()
            && let Some(command) = lane.fetch(dma)?
        {
            self.complete(lane, dma, &command)?;
        }
        Ok(())
    }

    fn complete_when_due(&self, lane: &mut Lane, dma: &Dma) -> Result<(), DmaFault> {
        let now_ns = self.powered_on.elapsed().as_nanos() as u64;
        while let Some(command) = lane.fetch(dma)? {
            if !lane.toggle_waiting(command.id()) {
                let conflict = Failure::Violation(status::COMMAND_ID_CONFLICT, "its ID is in use");
                self.status_of(conflict, &command);
                self.fatal.store(true, Ordering::Relaxed);
                return Ok(());
            }
            let slow = self.config.slow.filter(|slow| lane.random.f64() * 100.0 < slow.percent);
            let latency = slow.map_or(self.config.latency, |slow| slow.latency);
            lane.arrivals += 1;
            let due_ns = now_ns + latency.as_nanos() as u64;
            lane.waiting.push(Reverse(Waiting { due_ns, arrival: lane.arrivals, command }));
        }
        while !lane.completions.is_full()
            && lane.waiting.peek().is_some_and(|next| next.0.due_ns <= now_ns)
        {
            let command = lane.waiting.pop().unwrap().0.command;
            lane.toggle_waiting(command.id());
            self.complete(lane, dma, &command)?;
        }
        Ok(())
    }

    #[inline]
    fn complete(&self, lane: &mut Lane, dma: &Dma, command: &Command) -> Result<(), DmaFault> {
        let outcome: Outcome = match (command.flags(), lane.id) {
            (1.., _) => Err(Failure::Violation(status::INVALID_FIELD, "it is fused or has an SGL")),
            (0, 0) => self.execute_admin(dma, command),
            (0, _) => self.execute_io(lane, dma, command).map(|()| 0),
        };
        match outcome {
            Ok(result) => lane.post(dma, command.id(), result, 0),
            Err(failure) => lane.post(dma, command.id(), 0, self.status_of(failure, command)),
        }
    }

    #[cold]
    fn status_of(&self, failure: Failure, command: &Command) -> u16 {
        let which = format!("command {:#x} with opcode {:#x}", command.id(), command.opcode());
        status::DO_NOT_RETRY
            | match failure {
                Failure::Status(status) => status,
                Failure::Violation(status, rule) => {
                    self.record_violation(format!("{which}: {rule}"));
                    status
                }
                Failure::Dma(DmaFault { address }) => {
                    self.fail(format!("{which} reaches unmapped memory at {address:#x}"));
                    status::DATA_TRANSFER_ERROR
                }
            }
    }
}
