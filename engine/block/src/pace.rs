//! When a queue polls, and when it sleeps.
//!
//! Hybrid waiting uses timers instead of interrupts. It therefore works on every backend, and a
//! busy queue pays for no interrupts. The I/O path also never asks the kernel to set up an
//! interrupt, which would allocate memory.

use std::{
    thread,
    time::{Duration, Instant},
};

use vroom_nvme::CompletionMode;

use crate::channel::Wait;

/// How long a queue polls before it sleeps. Nearly every SSD command completes sooner.
const POLL_TIME: Duration = Duration::from_millis(1);
/// After polling for this long, a queue's thread yields the CPU between polls, because the program
/// that will send the next request may be on the same CPU.
const YIELD_TIME: Duration = Duration::from_micros(20);
/// Each sleep of a queue lasts for the time that the queue has waited so far, divided by this
/// number. That bounds the latency which sleeping adds.
const NAP_DIVISOR: u32 = 8;

pub struct Pace {
    mode: CompletionMode,
    /// When the queue last ran out of both new requests and completions. `None` while it is busy.
    quiet_since: Option<Instant>,
    has_slept: bool,
    /// Whether the last sleep was so short that polling would have caught the request that ended
    /// it.
    is_under_load: bool,
}

impl Pace {
    pub fn new(mode: CompletionMode) -> Self {
        Self { mode, quiet_since: None, has_slept: false, is_under_load: false }
    }

    #[inline]
    pub fn wait(&mut self, was_busy: bool, awaits_drive: impl FnOnce() -> bool) -> Wait {
        match self.mode {
            CompletionMode::Poll => Wait::No,
            CompletionMode::Interrupt => Wait::ForEver,
            CompletionMode::Hybrid if was_busy => {
                self.wake(Instant::now);
                Wait::No
            }
            CompletionMode::Hybrid => self.rest(Instant::now(), awaits_drive()),
        }
    }

    #[inline]
    fn wake(&mut self, now: impl FnOnce() -> Instant) {
        if let (Some(since), true) = (self.quiet_since.take(), std::mem::take(&mut self.has_slept))
        {
            self.is_under_load = now() - since < POLL_TIME;
        }
    }

    fn rest(&mut self, now: Instant, awaits_drive: bool) -> Wait {
        let quiet = now - *self.quiet_since.get_or_insert(now);
        if quiet < POLL_TIME && (awaits_drive || self.is_under_load) {
            if quiet > YIELD_TIME {
                thread::yield_now();
            }
            Wait::No
        } else if awaits_drive {
            Wait::For((quiet / NAP_DIVISOR).min(POLL_TIME))
        } else {
            self.has_slept = true;
            Wait::ForEver
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_polls_only_under_load_and_never_sleeps_through_the_drive() {
        let mut pace = Pace::new(CompletionMode::Hybrid);
        let start = Instant::now();
        let at = |micros| start + Duration::from_micros(micros);
        assert_eq!(pace.rest(at(0), false), Wait::ForEver);
        pace.wake(|| at(300));
        assert_eq!([1000, 1900].map(|now| pace.rest(at(now), false)), [Wait::No; 2]);
        assert_eq!(pace.rest(at(2000), false), Wait::ForEver);
        pace.wake(|| at(9000));

        let nap = |micros| Wait::For(Duration::from_micros(micros));
        let waits = [10_000, 11_600, 90_000].map(|now| pace.rest(at(now), true));
        assert_eq!(waits, [Wait::No, nap(200), nap(1000)]);
        pace.wake(|| at(90_000));
        assert_eq!(pace.rest(at(90_000), false), Wait::ForEver);
    }
}
