//! What the forwarder and the generator share: the cards, the clock and the counts.

use std::{
    thread,
    time::{Duration, Instant},
};

use vroom::{
    DeviceName, Error, Result,
    dma::cycles,
    net::{CardSet, Packet},
    units::grouped,
};
use vroom_results::NetWorkload;

use crate::observer::Observer;

const LINK_TIMEOUT: Duration = Duration::from_secs(6);
const TICK: Duration = Duration::from_millis(100);
/// At the end of a run, we stop waiting for more frames once no frame has been moved for this long.
const QUIET_TIME: Duration = Duration::from_millis(500);

/// The driver's own counts for one card.
#[derive(Clone, Copy, Default)]
pub struct DriverCounts {
    pub received: u64,
    /// Frames that were handed to the card's transmit ring.
    pub queued: u64,
}

pub struct Session<'a> {
    pub workload: &'a NetWorkload,
    pub set: &'a mut CardSet,
    observer: &'a dyn Observer,
    pub batch: Vec<Packet>,
    pub counts: [DriverCounts; 2],
    /// How many batches contained at least one packet.
    pub batches: u64,
    pub started: Instant,
    first_cycle: u64,
    next_tick: Duration,
    /// The length of the measurement, as a duration and in CPU cycles. The measurement ends when
    /// the last frame is queued.
    pub span: (Duration, u64),
    pub is_interrupted: bool,
}

impl<'a> Session<'a> {
    /// Starts a session, once the link of every card is up.
    pub fn start(
        workload: &'a NetWorkload,
        set: &'a mut CardSet,
        names: &[DeviceName],
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        let started = Instant::now();
        while let Some(index) = set.cards.iter().position(|card| card.link().is_none()) {
            if started.elapsed() > LINK_TIMEOUT || names[index].is_emulated() {
                let cause = format!("{} has no link", names[index]);
                return Err(Error::not_ready(
                    cause,
                    "check its cable, and the port at its other end",
                ));
            }
            observer.check_interrupt()?;
            observer.progress("linking", started.elapsed().div_duration_f64(LINK_TIMEOUT), "");
            thread::sleep(Duration::from_millis(20));
        }
        Ok(Self {
            workload,
            set,
            observer,
            batch: Vec::with_capacity(workload.batch),
            counts: Default::default(),
            batches: 0,
            started: Instant::now(),
            first_cycle: cycles(),
            next_tick: Duration::ZERO,
            span: Default::default(),
            is_interrupted: false,
        })
    }

    pub fn queued(&self) -> u64 {
        self.counts[0].queued + self.counts[1].queued
    }

    pub fn has_all_packets(&self) -> bool {
        self.workload.packets.is_some_and(|packets| self.queued() >= packets)
    }

    /// Whether the run continues. `now` is the time since its start.
    pub fn goes_on(&mut self, now: Duration) -> Result<bool> {
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.tick(now)?;
        }
        let is_over = self.workload.runtime.is_some_and(|runtime| now >= runtime);
        Ok(!is_over && !self.is_interrupted && !self.has_all_packets())
    }

    #[cold]
    fn tick(&mut self, now: Duration) -> Result<()> {
        // Reading the counters keeps them from overflowing, and fails if a card was removed.
        self.set.cards.iter_mut().try_for_each(|card| card.counters().map(drop))?;
        let by_time = self.workload.runtime.map_or(0.0, |runtime| now.div_duration_f64(runtime));
        let by_count = self.workload.packets.map_or(0.0, |all| self.queued() as f64 / all as f64);
        let detail = format!("{} frames", grouped(self.queued()));
        self.observer.progress("sending", by_time.max(by_count), &detail);
        self.is_interrupted = self.observer.is_interrupted();
        Ok(())
    }

    pub fn stop_clock(&mut self) {
        self.span = (self.started.elapsed(), cycles().saturating_sub(self.first_cycle));
    }

    /// Repeats `step`, which returns how many frames it moved. Stops once the cards have sent
    /// everything and `is_complete` holds, or when nothing has moved for `QUIET_TIME`.
    pub fn drain(
        &mut self,
        mut step: impl FnMut(&mut Self) -> Result<usize>,
        is_complete: impl Fn(&Self) -> bool,
    ) -> Result<()> {
        let mut last_move = Instant::now();
        let mut were_in_flight = 0;
        loop {
            let is_late = last_move.elapsed() > QUIET_TIME;
            let CardSet { cards, pool, .. } = &mut *self.set;
            cards.iter_mut().for_each(|card| _ = card.reclaim(pool));
            let in_flight: usize = cards.iter().map(|card| card.in_flight()).sum();
            if step(self)? > 0 || in_flight != were_in_flight {
                last_move = Instant::now();
                were_in_flight = in_flight;
            } else if is_late || in_flight == 0 && is_complete(self) {
                return Ok(());
            }
        }
    }
}
