//! I/O commands that take time, and the faults that strike on their way through a queue.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashSet, VecDeque},
    sync::atomic::Ordering,
    time::Duration,
};

use crate::{
    FaultKind::*,
    bus::{Dma, DmaFault},
    command::{Command, status},
    controller::{
        Controller, Halt,
        lane::{Completion, Lane},
    },
};

const MAX_REORDER_DELAY: Duration = Duration::from_micros(20);
/// The difference between the IDs of two commands that follow each other in one of the host's slots.
const ID_GENERATION: u16 = 1 << 12;

/// A fetched command that waits for its time. Its data moves only then, so that a host that
/// reuses a buffer early is caught.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Waiting {
    due: Duration,
    arrival: u64,
    command: Command,
}

pub(crate) struct Schedule {
    waiting: BinaryHeap<Reverse<Waiting>>,
    ids_in_use: HashSet<u16>,
    arrivals: u64,
    /// Completions that wait for room in the ring.
    outbox: VecDeque<Completion>,
    /// A command whose completion is in the ring already, all but the phase.
    drafted: Option<Command>,
    /// The buffer of a completed command, which is to be written to again.
    stray_address: Option<u64>,
    random: fastrand::Rng,
}

impl Schedule {
    pub fn new(seed: u64) -> Self {
        Self {
            waiting: BinaryHeap::new(),
            ids_in_use: HashSet::new(),
            arrivals: 0,
            outbox: VecDeque::new(),
            drafted: None,
            stray_address: None,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// When the next completion can be posted.
    pub fn next_due(&self) -> Option<Duration> {
        let is_ready = self.drafted.is_some() || !self.outbox.is_empty();
        if is_ready { Some(Duration::ZERO) } else { self.waiting.peek().map(|next| next.0.due) }
    }

    pub fn clear(&mut self) {
        *self = Self { random: self.random.clone(), ..Self::new(0) };
    }
}

impl Lane {
    /// Ends the command with this ID if it is still waiting, and returns whether it was.
    pub fn abort(&mut self, id: u16) -> bool {
        let before = self.schedule.waiting.len();
        self.schedule.waiting.retain(|waiting| waiting.0.command.id() != id);
        let was_waiting = self.schedule.waiting.len() < before;
        if was_waiting {
            self.schedule.ids_in_use.remove(&id);
            self.schedule.outbox.push_back(self.completion(id, 0, status::ABORTED));
        }
        was_waiting
    }
}

impl Controller {
    pub fn complete_when_due(&self, lane: &mut Lane, dma: &Dma) -> Result<(), DmaFault> {
        let now = self.now();
        while lane.has_commands() && self.is_working() {
            let command = lane.fetch(dma)?;
            self.admit(lane, dma, command, now);
        }
        while lane.can_post() && self.is_working() {
            let schedule = &mut lane.schedule;
            if let Some(command) = schedule.drafted.take() {
                let status = self.status_of_io(lane, dma, &command);
                lane.schedule.ids_in_use.remove(&command.id());
                let completion = lane.io_completion(command.id(), status);
                lane.post(dma, completion)?;
            } else if let Some(completion) = schedule.outbox.pop_front() {
                lane.post(dma, completion)?;
            } else if schedule.waiting.peek().is_some_and(|next| next.0.due <= now) {
                let command = schedule.waiting.pop().expect("one is due").0.command;
                if self.faults.strikes(LatePhase) {
                    schedule.drafted = Some(command);
                    return lane.draft(dma, lane.completion(command.id(), 0, 0));
                }
                self.finish(lane, dma, &command)?;
            } else {
                break;
            }
        }
        Ok(())
    }

    fn admit(&self, lane: &mut Lane, dma: &Dma, command: Command, now: Duration) {
        let (faults, id) = (&self.faults, command.id());
        if let Some(address) = lane.schedule.stray_address.take() {
            // A write that the IOMMU blocks is dropped, and the device never knows.
            let _ = dma.write(address, b"!");
        }
        if !lane.schedule.ids_in_use.insert(id) {
            return self.fail(format!("command {id:#x} has an ID that is in use"));
        }
        for (kind, halt) in [(Fatal, Halt::Fatal), (Remove, Halt::Removed)] {
            if faults.strikes(kind) {
                self.set(halt, true);
            }
        }
        if faults.strikes(PowerCut) {
            self.set(Halt::Removed, true);
            self.namespaces.iter().for_each(|namespace| namespace.cut_power());
        }
        self.namespaces_vanished.fetch_or(faults.strikes(VanishNamespace), Ordering::Relaxed);

        if faults.strikes(SpuriousInterrupt) {
            self.interrupt(lane);
        }

        let real = lane.completion(id, 0, 0);
        let mut extra = Duration::ZERO;
        for (kind, bogus) in [
            (StaleCompletion, Completion { id: id.wrapping_sub(ID_GENERATION), ..real }),
            (WildCompletion, Completion { id: 0xffff, ..real }),
            (WrongQueue, Completion { queue: real.queue + 1, ..real }),
        ] {
            if faults.strikes(kind) {
                lane.schedule.outbox.push_back(bogus);
                // So that a host that falls for it finds no data yet.
                extra = MAX_REORDER_DELAY;
            }
        }

        let schedule = &mut lane.schedule;
        let slow = self.config.slow.filter(|slow| schedule.random.f64() * 100.0 < slow.percent);
        let spread = if faults.has(Reorder) { MAX_REORDER_DELAY } else { Duration::ZERO };
        let latency = slow.map_or(self.config.latency, |slow| slow.latency)
            + (self.config.jitter + spread).mul_f64(schedule.random.f64())
            + faults.strike(Stall).map_or(extra, |stall| stall.duration());
        schedule.arrivals += 1;
        let arrival = schedule.arrivals;
        schedule.waiting.push(Reverse(Waiting { due: now + latency, arrival, command }));
    }

    fn finish(&self, lane: &mut Lane, dma: &Dma, command: &Command) -> Result<(), DmaFault> {
        let faults = &self.faults;
        self.use_host_memory(dma)?;
        let status = match faults.strike(Busy) {
            Some(busy) if self.delays_retries.load(Ordering::Relaxed) => {
                status::COMMAND_INTERRUPTED | (busy.value.unwrap_or(0).min(3) as u16) << 11
            }
            Some(_) => status::NAMESPACE_NOT_READY,
            None => self.status_of_io(lane, dma, command),
        };
        if faults.strikes(StrayDma) {
            lane.schedule.stray_address = Some(command.prp1());
        }
        let mut completion = lane.io_completion(command.id(), status);
        if faults.strikes(LoseCompletion) {
            return Ok(());
        }

        if faults.has(LaggingHead) {
            completion.head = 0;
        }
        if faults.strikes(WrongHead) {
            completion.head = 0xffff;
        }
        let copies = 1 + usize::from(faults.strikes(DuplicateCompletion));
        lane.schedule.ids_in_use.remove(&command.id());
        lane.schedule.outbox.extend([completion].repeat(copies));
        Ok(())
    }
}
