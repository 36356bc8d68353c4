//! Timeouts, at no cost to a command that is quick.
//!
//! Commands carry no timestamp. Instead, a scan runs a few times per timeout, and notes when it
//! first saw each command in flight. A command that was first seen more than a timeout ago is
//! aborted. If the abort does not end it, the controller is reset.

use std::{
    collections::HashSet,
    mem,
    time::{Duration, Instant},
};

use rustix::time::{ClockId, clock_gettime};

use super::{QueuePair, slot::Slot};
use crate::controller::{AdminJob, PciLink, SessionGuard};

/// The longest time between two scans. It also bounds how long a failed or removed controller goes
/// unnoticed.
const MAX_SCAN_INTERVAL: Duration = Duration::from_millis(250);
const MAX_ABORT_TIME: Duration = Duration::from_secs(5);
/// How soon a queue wants to be polled again while it waits for the controller.
pub const RECOVERY_STEP: Duration = Duration::from_millis(1);
const BATCHES_PER_CLOCK_READ: u8 = 64;

/// Reads the coarse clock. On every machine, that is a read of shared memory and not a system call.
pub fn coarse_now() -> Duration {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

pub struct Watchdog {
    timeout: Duration,
    next_scan: Duration,
    batches_left: u8,
    /// The previous scan started an admin job that aborts commands.
    was_aborting: bool,
}

impl Watchdog {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            next_scan: Duration::ZERO,
            batches_left: BATCHES_PER_CLOCK_READ,
            was_aborting: false,
        }
    }

    /// Whether to read the clock now. An idle queue does so on every poll, and a busy one only once
    /// in many batches.
    #[inline(always)]
    pub fn is_due(&mut self, was_busy: bool) -> bool {
        self.batches_left -= 1;
        !was_busy || self.batches_left == 0
    }
}

impl QueuePair {
    /// Sets how long this queue's commands may take before they are aborted. It overrides the
    /// drive's timeout. On the kernel backend it is at least the kernel's own, unless
    /// `Drive::allow_timeout` has allowed less.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.watchdog = Watchdog::new(timeout);
        self.connection.set_timeout(timeout);
    }

    /// The latest time at which [`poll`](Self::poll) must be called, even if no completion arrives.
    /// It is `None` if the queue has nothing to do. Call this after `poll` has returned `None`.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.time_to_deadline().map(|time| Instant::now() + time)
    }

    pub(super) fn time_to_deadline(&self) -> Option<Duration> {
        if !self.finished.is_empty() || self.needs_ring && self.exists() {
            return Some(Duration::ZERO);
        } else if self.is_recovering() {
            return Some(RECOVERY_STEP);
        }
        let resend_at = |&index: &usize| self.details[index].command.resend_at.unwrap_or_default();
        let due = self.to_resend.iter().map(resend_at).fold(self.watchdog.next_scan, Duration::min);
        (self.in_flight > 0)
            .then(|| due.saturating_sub(coarse_now()).clamp(RECOVERY_STEP, MAX_SCAN_INTERVAL))
    }

    /// Whether the queue is waiting for an abort or a reset, or to be created again.
    pub(super) fn is_recovering(&self) -> bool {
        self.needs_session || self.needs_rebuilding()
    }

    #[inline(never)]
    pub(super) fn look_for_timeouts(&mut self) {
        self.watchdog.batches_left = BATCHES_PER_CLOCK_READ;
        if coarse_now() >= self.watchdog.next_scan {
            self.watch();
        }
    }

    /// Scans for late commands if the admin lock is free, and starts any abort or reset that they
    /// need.
    #[cold]
    pub(super) fn watch(&mut self) {
        let controller = self.controller.clone();
        let Some(link) = controller.pci() else {
            // The kernel watches its commands itself.
            self.watchdog.next_scan = Duration::MAX;
            return;
        };
        self.needs_session = match link.session.try_lock() {
            Some(mut session) if self.exists() => {
                self.scan(link, &mut session).is_some_and(|job| session.start(job).is_none())
            }
            Some(_) => false,
            None => true,
        };
        if self.needs_session {
            self.leave_fast_path();
        }
    }

    fn scan(&mut self, link: &PciLink, session: &mut SessionGuard) -> Option<AdminJob> {
        let now = coarse_now();
        let timeout = self.watchdog.timeout;
        self.watchdog.next_scan = now + MAX_SCAN_INTERVAL.min(timeout / 4);
        let (is_any_slow, late) = self.find_late_commands(now);

        let is_ignored = |id: &u16| self.slots[Slot::index_of(*id)].is_aborted();
        if is_any_slow && link.hardware.check().is_err() || late.iter().any(is_ignored) {
            return Some(AdminJob::Reset { epoch: self.epoch });
        } else if late.is_empty() {
            return session.admin.has_event().then_some(AdminJob::CollectEvents);
        }
        for index in late.iter().map(|&id| Slot::index_of(id)) {
            self.slots[index].mark_aborted();
            self.details[index].command.timeouts += 1;
        }
        self.watchdog.was_aborting = true;
        Some(AdminJob::Abort {
            epoch: self.epoch,
            queue_id: self.id.number,
            command_ids: late,
            timeout: timeout.min(MAX_ABORT_TIME),
        })
    }

    /// Returns whether any command has been in flight since an earlier scan, and the IDs of the
    /// commands that have timed out.
    fn find_late_commands(&mut self, now: Duration) -> (bool, Vec<u16>) {
        // This thread may have been descheduled for a long time. An emulated device runs only when
        // we let it, so let it catch up before its commands are judged late.
        self.rings.completions.let_device_run();
        let timeout = self.watchdog.timeout;
        let was_aborting = mem::take(&mut self.watchdog.was_aborting);
        let unrung = self.rings.submissions.unannounced_ids();
        let mut is_unrung = vec![false; if unrung.is_empty() { 0 } else { self.slots.len() }];
        unrung.into_iter().for_each(|id| is_unrung[Slot::index_of(id)] = true);

        let mut is_any_slow = false;
        let mut late = Vec::new();
        for (index, (slot, details)) in self.slots.iter_mut().zip(&mut self.details).enumerate() {
            let is_rung = is_unrung.get(index) != Some(&true);
            let Some(id) = slot.command_id().filter(|_| is_rung) else { continue };
            let since = &mut details.command.watched_since;
            // The clock of an aborted command restarts once the drive has answered the Abort
            // command.
            if slot.mark_watched() || was_aborting && slot.is_aborted() {
                *since = now;
                continue;
            }
            is_any_slow = true;
            let limit = if slot.is_aborted() { timeout.min(MAX_ABORT_TIME) } else { timeout };
            if now.saturating_sub(*since) > limit {
                late.push(id);
            }
        }
        if !late.is_empty() {
            let completed: HashSet<_> = self.rings.completions.waiting_ids().collect();
            late.retain(|id| !completed.contains(id));
        }
        (is_any_slow, late)
    }
}
