//! Waiting for completions: by polling, by sleeping until an interrupt, or in an event loop.

use std::{
    hint,
    os::fd::OwnedFd,
    thread,
    time::{Duration, Instant},
};

use vroom_dma::interrupt::Listener;
use vroom_error::{Error, Result};

use super::{Completion, QueuePair, watchdog::RECOVERY_STEP};
use crate::{namespace::Namespace, options::CompletionMode};

/// The longest sleep with commands in flight, and so all that a lost interrupt costs.
const MAX_SLEEP: Duration = Duration::from_millis(10);
/// How often an event loop polls a queue that has no interrupt.
const POLL_INTERVAL: Duration = Duration::from_micros(100);

/// Hybrid polling counts a longer wait than this as one that it should have slept through.
const SHORT_WAIT: Duration = Duration::from_micros(750);
/// Turning an interrupt on or off is costly, so it takes this many waits in a row of the other kind.
const WAITS_TO_SWITCH: u32 = 8;
/// A single wait of this length turns the interrupt on at once.
const MAX_POLL_TIME: Duration = Duration::from_millis(4);

/// The state of a queue that can sleep.
pub struct Sleeper {
    listener: Listener,
    mode: CompletionMode,
    /// The completion ring's progress when the current wait began.
    progress: u64,
    wait_began: Instant,
    /// When `idle` last returned.
    wait_ended: Instant,
    /// How many waits in a row would have been better with the interrupt switched.
    votes: u32,
}

impl Sleeper {
    pub fn new(mut listener: Listener, mode: CompletionMode) -> Result<Self> {
        // Hybrid polling unmasks the vector once too, so that a failure shows now.
        listener.set_unmasked(true)?;
        listener.set_unmasked(mode == CompletionMode::Interrupt)?;
        let now = Instant::now();
        Ok(Self { listener, mode, progress: 0, wait_began: now, wait_ended: now, votes: 0 })
    }

    fn is_sleeping(&self) -> bool {
        self.mode != CompletionMode::Poll && self.listener.is_unmasked()
    }

    /// Whether hybrid polling wants the interrupt now.
    fn prefers_sleep(&mut self, progress: u64, now: Instant) -> bool {
        let sleeps = self.listener.is_unmasked();
        if std::mem::replace(&mut self.progress, progress) != progress {
            let was_long = self.wait_ended.saturating_duration_since(self.wait_began) > SHORT_WAIT;
            self.votes = if was_long == sleeps { 0 } else { self.votes + 1 };
            self.wait_began = now;
        }
        let switches =
            self.votes >= WAITS_TO_SWITCH || !sleeps && now - self.wait_began > MAX_POLL_TIME;
        self.votes = if switches { 0 } else { self.votes };
        sleeps != switches
    }

    fn idle(&mut self, progress: u64, limit: Duration) {
        let sleeps = self.listener.is_unmasked();
        if self.mode == CompletionMode::Hybrid
            && self.prefers_sleep(progress, Instant::now()) != sleeps
        {
            // The caller polls once more, for what came while the interrupt was masked. If this
            // fails, we go on as before.
            let _ = self.listener.set_unmasked(!sleeps);
        } else if sleeps {
            self.listener.wait(limit);
        }
        self.wait_ended = Instant::now();
    }
}

impl QueuePair {
    /// How it waits.
    pub fn completion_mode(&self) -> CompletionMode {
        self.sleeper.as_ref().map_or(CompletionMode::Poll, |sleeper| sleeper.mode)
    }

    /// Passes the time after [`poll`](Self::poll) has returned none, as the completion mode says.
    /// It returns once polling may be worth it again, and by `until`. It can return early.
    #[inline]
    pub fn idle(&mut self, until: Option<Instant>) {
        if self.completion_mode() != CompletionMode::Poll {
            self.sleep(until);
        }
    }

    /// The same for a thread with several queues: it returns once polling any may be worth it.
    pub fn idle_together<'a>(
        queues: impl IntoIterator<Item = &'a mut Self>,
        until: Option<Instant>,
    ) {
        let mut busy = queues.into_iter().filter(|queue| queue.time_to_deadline().is_some());
        let Some(first) = busy.next().filter(|it| it.completion_mode() != CompletionMode::Poll)
        else {
            return;
        };
        let mut busy: Vec<_> = busy.collect();
        if busy.is_empty() {
            return first.sleep(until);
        }
        busy.push(first);
        let now = Instant::now();
        let mut limit =
            until.map_or(MAX_SLEEP, |until| until.saturating_duration_since(now).min(MAX_SLEEP));
        for queue in &mut busy {
            // This takes the interrupts that have come, and lets hybrid polling make up its mind.
            queue.idle(Some(now));
            let may_sleep = queue.sleeper.as_ref().is_some_and(|it| it.is_sleeping());
            let needed = queue.time_to_deadline().filter(|_| may_sleep && !queue.has_completion());
            limit = limit.min(needed.unwrap_or_default());
        }
        if !limit.is_zero() {
            Listener::wait_for_any(
                busy.iter().flat_map(|queue| &queue.sleeper).map(|it| &it.listener),
                limit,
            );
            busy.iter_mut()
                .flat_map(|queue| &mut queue.sleeper)
                .for_each(|it| it.wait_ended = Instant::now());
        }
    }

    fn has_completion(&self) -> bool {
        self.rings.completions.let_device_run();
        self.rings.completions.peek().is_some()
    }

    fn sleep(&mut self, until: Option<Instant>) {
        if self.has_completion() {
            return;
        }
        let allowed = until.map(|until| until.saturating_duration_since(Instant::now()));
        let (Some(needed), Some(sleeper)) = (self.time_to_deadline(), &mut self.sleeper) else {
            return thread::sleep(allowed.unwrap_or_default());
        };
        let limit = needed.min(MAX_SLEEP).min(allowed.unwrap_or(MAX_SLEEP));
        sleeper.idle(self.rings.completions.progress(), limit);
    }

    /// Rings, and waits until a request finishes.
    ///
    /// # Panics
    /// If none is in flight.
    pub fn wait(&mut self) -> Completion {
        assert!(self.in_flight() > 0, "there is nothing to wait for");
        self.ring();
        loop {
            if let Some(done) = self.poll() {
                return done;
            } else if self.needs_rebuilding() {
                // A reset can take minutes.
                thread::sleep(RECOVERY_STEP / 10);
            } else {
                self.idle(None);
                hint::spin_loop();
            }
        }
    }

    /// A descriptor for an event loop. After each [`arm`](Self::arm), it becomes readable when
    /// [`poll`](Self::poll) should be called. A queue without interrupts asks for that every 100 µs.
    pub fn descriptor(&mut self) -> Result<OwnedFd> {
        if self.sleeper.is_none() {
            self.sleeper =
                Some(Sleeper::new(Listener::timer_only()?, CompletionMode::Poll)?.into());
        }
        let listener = &mut self.sleeper.as_mut().expect("it was just made").listener;
        listener.set_unmasked(true)?;
        Ok(listener.descriptor()?)
    }

    /// Call this before each wait on the [descriptor](Self::descriptor).
    pub fn arm(&mut self) {
        let (needed, mode) = (self.time_to_deadline(), self.completion_mode());
        let Some(sleeper) = &self.sleeper else { return };
        // In this order, a completion is either seen here, or its interrupt is still to come.
        sleeper.listener.wait(Duration::ZERO);
        let limit = match (self.has_completion(), needed) {
            (true, _) => Duration::ZERO,
            (false, None) => return,
            (false, Some(needed)) if mode == CompletionMode::Poll => needed.min(POLL_INTERVAL),
            (false, Some(needed)) => needed.min(MAX_SLEEP),
        };
        self.sleeper.iter_mut().for_each(|sleeper| sleeper.listener.wake_within(limit));
    }

    /// Flushes `namespace` and waits for that.
    ///
    /// # Panics
    /// If a request is in flight, because the flush would not cover it.
    pub fn flush(&mut self, namespace: &Namespace) -> Result<()> {
        assert_eq!(self.in_flight(), 0, "requests are still in flight");
        self.submit_flush(namespace, 0)?;
        self.wait().result.map_err(|status| Error::Command { what: "the flush".into(), status })
    }
}
