//! The rate limit.

use std::{thread, time::Duration};

use super::SECOND_NS;

/// A rate-limited job that has nothing to do sleeps in steps of at most this, and spins the rest.
const MAX_NAP_NS: u64 = 20_000_000;
const NAP_MARGIN_NS: u64 = 300_000;

/// Holds a job to its rate on average: like fio, it catches up after a stall.
#[derive(Clone, Copy)]
pub struct Pace {
    pub rate_iops: Option<u64>,
    pub since_ns: u64,
    pub submitted: u64,
}

impl Pace {
    #[inline]
    pub fn allowance(&self, now: u64) -> u64 {
        self.rate_iops.map_or(u64::MAX, |rate| {
            let due = u128::from(now - self.since_ns) * u128::from(rate) / u128::from(SECOND_NS);
            u64::try_from(due).unwrap_or(u64::MAX).saturating_sub(self.submitted)
        })
    }

    pub fn nap(&self, now: u64, end_ns: u64) {
        let Some(rate) = self.rate_iops else { return };
        let after = u128::from(self.submitted + 1) * u128::from(SECOND_NS) / u128::from(rate);
        let wait_ns = (self.since_ns + after as u64).min(end_ns).saturating_sub(now);
        if wait_ns > NAP_MARGIN_NS {
            thread::sleep(Duration::from_nanos((wait_ns - NAP_MARGIN_NS).min(MAX_NAP_NS)));
        }
    }
}
