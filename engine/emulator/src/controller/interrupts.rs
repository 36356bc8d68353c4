//! MSI-X.

use std::{
    sync::{Mutex, OnceLock},
    thread::{self, Thread},
    time::Duration,
};

use super::{Controller, lane::Lane};
use crate::FaultKind;

/// What an interrupt does.
pub type InterruptHandler = Box<dyn Fn() + Send>;

#[derive(Default)]
struct Vector {
    /// None while it is masked.
    handler: Option<InterruptHandler>,
    is_pending: bool,
}

#[derive(Default)]
pub(crate) struct Interrupts {
    /// Those that the host has enabled.
    vectors: Mutex<Vec<Vector>>,
    /// The thread that completes commands on time while the host sleeps.
    pub clock: OnceLock<Thread>,
}

impl Interrupts {
    pub fn enable(&self, vectors: usize) {
        self.vectors.lock().unwrap().resize_with(vectors, Vector::default);
    }

    pub fn is_enabled(&self, vector: u16) -> bool {
        usize::from(vector) < self.vectors.lock().unwrap().len()
    }

    pub fn connect(&self, index: usize, handler: Option<InterruptHandler>) {
        let vector = &mut self.vectors.lock().unwrap()[index];
        vector.handler = handler;
        if let Some(handler) = &vector.handler
            && std::mem::take(&mut vector.is_pending)
        {
            handler();
        }
    }
}

impl Controller {
    /// Raises the interrupt of a queue, if it has one.
    pub(super) fn interrupt(&self, lane: &mut Lane) {
        let Some(index) = lane.vector.filter(|_| !self.faults.strikes(FaultKind::LoseInterrupt))
        else {
            return;
        };
        let vector = &mut self.interrupts.vectors.lock().unwrap()[usize::from(index)];
        vector.is_pending = vector.handler.is_none();
        if let Some(handler) = &vector.handler {
            lane.counters.interrupts += 1;
            handler();
        }
    }

    /// Completes what is due on the queues that have an interrupt, and sleeps until more is.
    pub fn keep_time(&self) {
        let due_next = |queue: usize| {
            self.lanes[queue].lock().unwrap().vector?;
            self.run_lane(queue);
            let lane = self.lanes[queue].lock().unwrap();
            lane.schedule.next_due().filter(|_| lane.can_post() && self.is_working())
        };
        let due = (1..self.lanes.len()).filter_map(due_next).min();
        thread::park_timeout(due.map_or(Duration::MAX, |due| due.saturating_sub(self.now())));
    }
}
