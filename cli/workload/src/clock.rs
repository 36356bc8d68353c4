//! The clocks that jobs read.

use rustix::time::{ClockId, clock_gettime};

pub const SECOND_NS: u64 = 1_000_000_000;

#[inline]
fn read_clock(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}

pub fn thread_cpu_ns() -> u64 {
    read_clock(ClockId::ThreadCPUTime)
}

/// Reads `CLOCK_MONOTONIC` in nanoseconds. `Instant` uses the same clock, but adds the cost of
/// checks and conversions.
#[inline]
pub fn monotonic_ns() -> u64 {
    read_clock(ClockId::Monotonic)
}
