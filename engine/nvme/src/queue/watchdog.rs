//! Timeouts, at no cost to a command that is quick.
//!
//! Commands carry no timestamp. A few times per timeout, a scan marks those in flight, and a
//! command whose mark has grown old is late. It is aborted and, if that does not end it, the
//! controller is reset.

use std::{collections::HashSet, time::Duration};

use rustix::time::{ClockId, clock_gettime};

use super::{QueuePair, slot::Slot};

/// Also how soon a controller that has failed or gone is noticed.
const MAX_SCAN_INTERVAL: Duration = Duration::from_millis(250);
const MAX_ABORT_TIME: Duration = Duration::from_secs(5);
const BATCHES_PER_CLOCK_READ: u8 = 64;

/// The coarse clock is a read of shared memory on any machine, never a system call.
pub fn coarse_now() -> Duration {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

pub struct Watchdog {
    timeout: Duration,
    next_scan: Duration,
    batches_left: u8,
}

impl Watchdog {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, next_scan: Duration::ZERO, batches_left: BATCHES_PER_CLOCK_READ }
    }

    /// A busy queue seldom looks at the clock, and an idle one always.
    #[inline(always)]
    pub fn is_due(&mut self, was_busy: bool) -> bool {
        self.batches_left -= 1;
        !was_busy || self.batches_left == 0
    }
}

impl QueuePair {
    /// Sets how long a command may take before it is aborted, in place of the drive's.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.watchdog = Watchdog::new(timeout);
    }

    #[inline(never)]
    pub(super) fn look_for_timeouts(&mut self) {
        self.watchdog.batches_left = BATCHES_PER_CLOCK_READ;
        let now = coarse_now();
        if now >= self.watchdog.next_scan {
            self.scan(now);
        }
    }

    #[cold]
    fn scan(&mut self, now: Duration) {
        // This thread may have been stopped for long, just before it read the clock.
        self.rings.completions.let_device_run();
        let timeout = self.watchdog.timeout;
        let abort_time = timeout.min(MAX_ABORT_TIME);
        self.watchdog.next_scan = now + MAX_SCAN_INTERVAL.min(timeout / 4);

        self.controller.try_collect_events();

        let (mut is_any_slow, mut late) = (false, Vec::new());
        let unrung = self.rings.submissions.unannounced_ids();
        let mut is_unrung = vec![false; if unrung.is_empty() { 0 } else { self.slots.len() }];
        unrung.into_iter().for_each(|id| is_unrung[Slot::index_of(id)] = true);

        for (index, (slot, details)) in self.slots.iter_mut().zip(&mut self.details).enumerate() {
            let is_rung = is_unrung.get(index) != Some(&true);
            let Some(id) = slot.command_id().filter(|_| is_rung) else { continue };
            let since = &mut details.command.watched_since;
            if slot.mark_watched() {
                *since = now;
                continue;
            }
            is_any_slow = true;
            if now.saturating_sub(*since) > if slot.is_aborted() { abort_time } else { timeout } {
                late.push(id);
            }
        }
        if !late.is_empty() {
            let completed: HashSet<_> = self.rings.completions.waiting_ids().collect();
            late.retain(|id| !completed.contains(id));
        }

        let is_ignored = |id: &u16| self.slots[Slot::index_of(*id)].is_aborted();
        if is_any_slow && self.controller.hardware.check().is_err() || late.iter().any(is_ignored) {
            // How that went, `poll` finds out as it does on every other thread.
            let _ = self.controller.reset(self.epoch);
            return;
        }
        for id in late {
            let index = Slot::index_of(id);
            self.slots[index].mark_aborted();
            // Those that there is no time to abort are left to the reset.
            if coarse_now() - now <= abort_time {
                self.controller.abort(self.epoch, self.id, id, abort_time);
            }
            let command = &mut self.details[index].command;
            (command.watched_since, command.timeouts) = (coarse_now(), command.timeouts + 1);
        }
    }
}
