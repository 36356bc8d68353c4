//! Timeouts, at no cost to a command that is quick.
//!
//! Commands carry no timestamp. A few times per timeout, a scan marks those in flight, and a
//! command whose mark has grown old is late.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::{QueuePair, SharedMemory};
use crate::{Error, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// Also how soon a controller that has failed or gone is noticed.
const MAX_SCAN_INTERVAL: Duration = Duration::from_millis(250);
const BATCHES_PER_CLOCK_READ: u8 = 64;

pub struct Watchdog {
    timeout: Duration,
    next_scan: Duration,
    batches_left: u8,
    pub has_fired: bool,
}

impl Watchdog {
    pub fn new() -> Self {
        Self {
            timeout: DEFAULT_TIMEOUT,
            next_scan: Duration::ZERO,
            batches_left: BATCHES_PER_CLOCK_READ,
            has_fired: false,
        }
    }

    /// The time, if a scan is due. A busy queue seldom looks at the clock, and an idle one always.
    #[inline]
    pub fn is_due(&mut self, was_busy: bool) -> Option<Duration> {
        if was_busy && self.batches_left > 0 {
            self.batches_left -= 1;
            return None;
        }
        self.read_clock()
    }

    #[inline(never)]
    fn read_clock(&mut self) -> Option<Duration> {
        self.batches_left = BATCHES_PER_CLOCK_READ;
        // The coarse clock is a read of shared memory on any machine, never a system call.
        let now = clock_gettime(ClockId::MonotonicCoarse);
        Some(Duration::new(now.tv_sec as u64, now.tv_nsec as u32))
            .filter(|&now| now >= self.next_scan)
    }
}

impl QueuePair {
    /// Sets how long a command may take before [`poll`](Self::poll) fails. The default is 30 s.
    pub fn set_timeout(&mut self, timeout: Duration) {
        (self.watchdog.timeout, self.watchdog.next_scan) = (timeout, Duration::ZERO);
    }

    #[cold]
    pub(super) fn look_for_timeouts(&mut self, now: Duration) -> Result<()> {
        // This thread may have been stopped for long, just before it read the clock.
        self.memory.completions.let_device_run();
        if self.memory.completions.peek().is_some() {
            return Ok(());
        }
        let timeout = self.watchdog.timeout;
        self.watchdog.next_scan = now + MAX_SCAN_INTERVAL.min(timeout / 4);
        let SharedMemory { slots, details, .. } = &mut self.memory;
        let busy = slots.iter_mut().zip(details).filter(|(slot, _)| slot.is_busy());
        let ages = busy.map(|(slot, details)| {
            if slot.mark_watched() {
                details.watched_since = now;
            }
            (now - details.watched_since, slot.order)
        });
        let Some((age, order)) = ages.max_by_key(|(age, _)| *age).filter(|(age, _)| !age.is_zero())
        else {
            return Ok(());
        };
        let verdict = self.controller.admin.hardware.check().and_then(|()| match age > timeout {
            true => Err(Error::Timeout { what: order.to_string(), after: timeout }),
            false => Ok(()),
        });
        self.watchdog.has_fired |= verdict.is_err();
        verdict
    }
}
