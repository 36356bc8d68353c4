//! One queue pair: its rings, its doorbells, and the quickest way through them.

use std::{
    mem,
    sync::atomic::{AtomicU64, Ordering},
};

use crate::{
    Access, Counters,
    bus::{Dma, DmaFault},
    command::{Command, Failure, require, status},
    controller::{Controller, cmb::CmbRing, schedule::Schedule, shadow::Shadow},
    data::sgl,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Doorbell {
    SubmissionTail,
    CompletionHead,
}

/// A ring in host memory. One with no entries does not exist.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ring {
    pub base: u64,
    pub entries: u32,
    pub head: u32,
    pub tail: u32,
}

impl Ring {
    pub fn new(base: u64, entries: u32) -> Self {
        Self { base, entries, head: 0, tail: 0 }
    }

    #[inline]
    pub fn after(&self, index: u32) -> u32 {
        if index + 1 == self.entries { 0 } else { index + 1 }
    }

    /// How many entries lie between the head and `index`.
    pub fn distance_to(&self, index: u32) -> u32 {
        if index >= self.head { index - self.head } else { index + self.entries - self.head }
    }
}

/// A completion queue entry, less its phase.
#[derive(Clone, Copy)]
pub(crate) struct Completion {
    pub result: u64,
    pub head: u16,
    pub queue: u16,
    pub id: u16,
    pub status: u16,
}

impl Completion {
    /// The half that the host polls comes after all earlier writes.
    #[inline(always)]
    pub fn store(self, place: &[AtomicU64; 2], phase: u32) {
        let dword_2 = u32::from(self.queue) << 16 | u32::from(self.head);
        let dword_3 = u32::from(self.status) << 17 | phase << 16 | u32::from(self.id);
        place[0].store(self.result.to_le(), Ordering::Relaxed);
        place[1].store((u64::from(dword_3) << 32 | u64::from(dword_2)).to_le(), Ordering::Release);
    }
}

#[repr(align(128))]
pub(crate) struct Lane {
    pub id: u16,
    pub submissions: Ring,
    pub completions: Ring,
    pub phase: u32,
    /// The submission ring, unless it is in host memory.
    pub cmb_ring: Option<CmbRing>,
    pub shadow: Option<Shadow>,
    pub vector: Option<u16>,
    /// A reset has removed the queues, and one doorbell write may have crossed it.
    forgives_a_doorbell: bool,
    pub schedule: Schedule,
    pub scratch: Vec<u8>,
    /// Where the append that has just run has landed.
    pub appended_at: u64,
    pub counters: Counters,
}

impl Lane {
    pub fn new(id: u16, seed: u64) -> Self {
        Self {
            id,
            submissions: Ring::default(),
            completions: Ring::default(),
            phase: 1,
            cmb_ring: None,
            shadow: None,
            vector: None,
            forgives_a_doorbell: false,
            schedule: Schedule::new(seed ^ u64::from(id) << 48),
            scratch: Vec::new(),
            appended_at: 0,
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
        (self.completions, self.phase, self.forgives_a_doorbell) = (ring, 1, false);
    }

    pub fn create_submission_queue(&mut self, ring: Ring) {
        self.submissions = ring;
    }

    /// Commands that are still waiting end without a completion, as the specification allows.
    pub fn delete_submission_queue(&mut self) {
        (self.submissions, self.cmb_ring) = (Ring::default(), None);
        self.schedule.clear();
    }

    pub fn delete_completion_queue(&mut self) {
        (self.completions, self.vector) = (Ring::default(), None);
    }

    pub fn reset(&mut self) {
        self.forgives_a_doorbell |= self.has_completion_queue();
        self.delete_submission_queue();
        self.delete_completion_queue();
        self.shadow = None;
    }

    #[inline]
    pub fn move_doorbell(&mut self, doorbell: Doorbell, value: u32) -> Result<(), &'static str> {
        let is_tail = doorbell == Doorbell::SubmissionTail;
        let ring = if is_tail { &mut self.submissions } else { &mut self.completions };
        if value >= ring.entries {
            return match ring.entries {
                0 if mem::take(&mut self.forgives_a_doorbell) => Ok(()),
                0 => Err("no such queue"),
                _ => Err("beyond the ring"),
            };
        }
        let (new, filled) = (|| ring.distance_to(value), || ring.distance_to(ring.tail));
        // Any tail suits an empty ring, and the head may always catch up.
        match is_tail {
            true if ring.head != ring.tail && new() < filled() => return Err("overruns the ring"),
            false if value != ring.tail && new() > filled() => {
                return Err("passes the last completion");
            }
            true => ring.tail = value,
            false => ring.head = value,
        }
        Ok(())
    }

    #[inline]
    pub fn has_commands(&self) -> bool {
        self.submissions.head != self.submissions.tail
    }

    #[inline]
    pub fn can_post(&self) -> bool {
        self.has_completion_queue()
            && self.completions.after(self.completions.tail) != self.completions.head
    }

    #[inline(always)]
    pub fn fetch(&mut self, dma: &Dma) -> Result<Command, DmaFault> {
        let ring = &mut self.submissions;
        let mut command = Command([0; 64]);
        match &self.cmb_ring {
            None => dma.read(ring.base + 64 * u64::from(ring.head), &mut command.0)?,
            Some(in_cmb) => command = in_cmb.entry(ring.head),
        }
        self.counters.cmb_commands += u64::from(self.cmb_ring.is_some());
        ring.head = ring.after(ring.head);
        Ok(command)
    }

    #[inline]
    pub fn completion(&self, id: u16, result: u32, status: u16) -> Completion {
        Completion {
            result: result.into(),
            head: self.submissions.head as u16,
            queue: self.id,
            id,
            status,
        }
    }

    /// The completion of the I/O command that has just run.
    #[inline]
    pub fn io_completion(&mut self, id: u16, status: u16) -> Completion {
        Completion { result: mem::take(&mut self.appended_at), ..self.completion(id, 0, status) }
    }

    #[inline]
    fn write_entry(&self, dma: &Dma, entry: Completion, phase: u32) -> Result<(), DmaFault> {
        let place = dma.shared(
            self.completions.base + 16 * u64::from(self.completions.tail),
            16,
            Access::Write,
        )?;
        entry.store(&place.as_chunks().0[0], phase);
        Ok(())
    }

    /// Writes all of the next entry but its phase.
    pub fn draft(&self, dma: &Dma, entry: Completion) -> Result<(), DmaFault> {
        self.write_entry(dma, entry, self.phase ^ 1)
    }

    #[inline]
    pub fn post(&mut self, dma: &Dma, entry: Completion) -> Result<(), DmaFault> {
        self.write_entry(dma, entry, self.phase)?;
        let ring = &mut self.completions;
        ring.tail = ring.after(ring.tail);
        self.phase ^= u32::from(ring.tail == 0);
        Ok(())
    }
}

impl Controller {
    #[inline(always)]
    pub fn ring(&self, queue: usize, doorbell: Doorbell, value: u32) {
        match doorbell {
            Doorbell::SubmissionTail => self.ring_submissions(queue, value),
            Doorbell::CompletionHead => self.ring_completions(queue, value),
        }
    }

    #[inline(never)]
    fn ring_submissions(&self, queue: usize, value: u32) {
        let dma = self.dma(queue);
        let lane = &mut *self.lanes[queue].lock().unwrap();
        if self.take_doorbell(lane, Doorbell::SubmissionTail, value)
            && !self.complete_lone(lane, &dma)
        {
            self.work_after_doorbell(lane, &dma);
        }
    }

    /// It seldom leaves work to do, so it does not wait for the bus until then.
    #[inline(never)]
    fn ring_completions(&self, queue: usize, value: u32) {
        let lock = || self.lanes[queue].lock().unwrap();
        let has_work = self.take_doorbell(&mut lock(), Doorbell::CompletionHead, value);
        if has_work {
            self.work_with_room(queue);
        }
    }

    #[cold]
    fn work_with_room(&self, queue: usize) {
        let dma = self.dma(queue);
        self.work_after_doorbell(&mut self.lanes[queue].lock().unwrap(), &dma);
    }

    /// Returns whether the write leaves its thread work to do.
    #[inline(always)]
    fn take_doorbell(&self, lane: &mut Lane, doorbell: Doorbell, value: u32) -> bool {
        lane.counters.doorbell_writes += 1;
        let is_shadowed = lane.shadow.is_some() && lane.has_submission_queue();
        if !is_shadowed && let Err(why) = lane.move_doorbell(doorbell, value) {
            self.refuse_doorbell(lane.id, doorbell, value, why);
            return false;
        }
        (is_shadowed || lane.has_commands()) && !self.config.own_thread
    }

    #[cold]
    fn refuse_doorbell(&self, queue: u16, doorbell: Doorbell, value: u32, why: &str) {
        self.fail(format!("{doorbell:?} {value} of queue {queue}: {why}"));
    }

    /// A short cut for depth 1. Returns whether a single plain command was all there was to do.
    #[inline(always)]
    fn complete_lone(&self, lane: &mut Lane, dma: &Dma) -> bool {
        lane.submissions.after(lane.submissions.head) == lane.submissions.tail
            && self.is_instant
            && matches!((lane.id, &lane.shadow, lane.vector), (1.., None, None))
            && self.is_working()
            && lane.can_post()
            && self.complete_plain_transfers::<true>(lane, dma)
    }

    #[inline(never)]
    fn work_after_doorbell(&self, lane: &mut Lane, dma: &Dma) {
        self.work(lane, dma);
        if lane.vector.is_some()
            && let Some(clock) = self.interrupts.clock.get()
        {
            clock.unpark();
        }
    }

    pub fn run_lane(&self, queue: usize) {
        let dma = self.dma(queue);
        self.work(&mut self.lanes[queue].lock().unwrap(), &dma);
    }

    fn work(&self, lane: &mut Lane, dma: &Dma) {
        let progress = match (lane.id, lane.shadow, lane.vector) {
            _ if !self.is_working() => return,
            (0, ..) => self.work_on_admin_queue(lane, dma),
            (_, None, None) => self.complete(lane, dma),
            _ => self.complete_and_notify(lane, dma),
        };
        if let Err(DmaFault { address }) = progress {
            self.fail(format!("queue {} reaches unmapped memory at {address:#x}", lane.id));
        }
    }

    #[inline(always)]
    fn complete(&self, lane: &mut Lane, dma: &Dma) -> Result<(), DmaFault> {
        if self.is_instant {
            self.complete_at_once(lane, dma)
        } else {
            self.complete_when_due(lane, dma)
        }
    }

    #[inline(never)]
    fn complete_and_notify(&self, lane: &mut Lane, dma: &Dma) -> Result<(), DmaFault> {
        let before = (lane.completions.tail, lane.phase);
        match lane.shadow.filter(|_| lane.has_submission_queue()) {
            None => self.complete(lane, dma)?,
            Some(shadow) => {
                self.read_shadows(lane, dma, shadow)?;
                let mut has_moved = true;
                while has_moved && self.is_working() {
                    self.complete(lane, dma)?;
                    self.write_event_indices(lane, dma, shadow)?;
                    has_moved = self.read_shadows(lane, dma, shadow)?;
                }
            }
        }
        if before != (lane.completions.tail, lane.phase) {
            self.interrupt(lane);
        }
        Ok(())
    }

    fn complete_at_once(&self, lane: &mut Lane, dma: &Dma) -> Result<(), DmaFault> {
        while lane.has_commands() && lane.can_post() {
            if !dma.is_translated() && self.complete_plain_transfers::<false>(lane, dma) {
                continue;
            }
            let command = lane.fetch(dma)?;
            let status = self.status_of_io(lane, dma, &command);
            let completion = lane.io_completion(command.id(), status);
            lane.post(dma, completion)?;
        }
        Ok(())
    }

    /// Runs an I/O command.
    #[inline(always)]
    pub fn status_of_io(&self, lane: &mut Lane, dma: &Dma, command: &Command) -> u16 {
        match self
            .check_io_flags(lane, dma, command)
            .and_then(|()| self.execute_io(lane, dma, command))
        {
            Ok(()) => 0,
            Err(failure) => self.status_of(failure, lane.id, *command),
        }
    }

    fn check_io_flags(&self, lane: &mut Lane, dma: &Dma, command: &Command) -> Result<(), Failure> {
        let Some(alignment) = self.config.sgl_alignment.filter(|_| command.has_sgl()) else {
            return command.check_flags();
        };
        lane.counters.sgl_commands += 1;
        if alignment == 1 {
            return Ok(());
        }
        sgl::data_blocks(dma, command, |address, bytes| {
            let is_aligned = (address | bytes as u64).is_multiple_of(alignment.into());
            require(
                is_aligned,
                status::SGL_GRANULARITY_INVALID,
                "an SGL data block is not whole dwords",
            )
        })
    }

    #[cold]
    pub fn status_of(&self, failure: Failure, queue: u16, command: Command) -> u16 {
        let which = format!("command {:#x} with opcode {:#x}", command.id(), command.opcode());
        let status = status::DO_NOT_RETRY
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
            };
        self.errors.lock().unwrap().add(queue, &command, status);
        status
    }
}
