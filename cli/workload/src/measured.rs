//! What one job has measured.

use rustix::time::{ClockId, clock_gettime};
use vroom::dma::protection::MappingCosts;

use crate::{pattern, tally::Tally};

pub const SECOND_NS: u64 = 1_000_000_000;
/// Looking at read data costs a cache miss, so only one read in this many is looked at.
const BLANK_SAMPLE_INTERVAL: u64 = 256;

/// The totals of one direction at the end of a second.
#[derive(Clone, Copy, Default)]
pub struct Snapshot {
    pub ios: u64,
    pub total_ns: u128,
}

#[derive(Default)]
pub struct Measured {
    /// Reads, then writes.
    pub tallies: [Tally; 2],
    /// With a rate, `tallies` count from when an I/O was due, and these from its doorbell.
    pub service_tallies: [Tally; 2],
    pub due_ios: u64,
    pub snapshots: Vec<[Snapshot; 2]>,
    pub elapsed_ns: u64,
    pub sampled_reads: u64,
    pub blank_reads: u64,
    pub verified_bytes: u64,
    /// Commands that were sent again.
    pub retries: u64,
    pub cpu_ns: u64,
    /// The I/Os that were done during the ramp time.
    pub ramp_ios: u64,
    /// Those of its whole controller, whose queues may share a vector.
    pub interrupts_per_io: Option<f64>,
    /// The time in which there was nothing to do but wait for the drive, or for the rate limit.
    pub waiting_ns: u64,
    pub mapping: Option<MappingCosts>,
    pub errors: u64,
    pub first_error: Option<String>,
}

impl Measured {
    pub fn ios(&self) -> u64 {
        self.tallies[0].ios + self.tallies[1].ios
    }

    pub fn snapshot(&self) -> [Snapshot; 2] {
        self.tallies.each_ref().map(|tally| Snapshot { ios: tally.ios, total_ns: tally.total_ns })
    }

    #[cold]
    pub fn note_error(&mut self, message: impl ToString) {
        self.errors += 1;
        self.first_error.get_or_insert_with(|| message.to_string());
    }

    /// Checks whether a read found a blank block, and returns how many I/Os to skip before the next
    /// check. That number starts at zero, so that a short run is checked closely.
    #[cold]
    pub fn sample(&mut self, data: &[u8]) -> u64 {
        let passed_over = (self.sampled_reads / 256).min(BLANK_SAMPLE_INTERVAL);
        self.sampled_reads += 1 + passed_over;
        self.blank_reads += (1 + passed_over) * u64::from(pattern::is_blank(data));
        passed_over
    }
}

pub fn thread_cpu_ns() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}
