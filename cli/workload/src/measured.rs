//! What one job has measured.

use rustix::time::{ClockId, clock_gettime};
use vroom::dma::protection::MappingCosts;

use crate::{pattern, tally::Tally};

pub const SECOND_NS: u64 = 1_000_000_000;
/// Looking at read data costs a cache miss, so only one read in this many is looked at.
const BLANK_SAMPLE_INTERVAL: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Read,
    Write,
    Trim,
    /// It does not count as an I/O.
    Flush,
}

impl Operation {
    pub const ALL: [Self; 4] = [Self::Read, Self::Write, Self::Trim, Self::Flush];
}

/// Reads, writes and trims.
pub const KINDS_OF_IO: usize = 3;

/// The totals of one operation at the end of a second.
#[derive(Clone, Copy, Default)]
pub struct Snapshot {
    pub ios: u64,
    pub bytes: u64,
    pub total_ns: u128,
}

#[derive(Default)]
pub struct Measured {
    /// By [`Operation`].
    pub tallies: [Tally; 4],
    /// With a rate, `tallies` count from when an I/O was due, and these from its doorbell.
    pub service_tallies: [Tally; 4],
    pub due_ios: u64,
    pub snapshots: Vec<[Snapshot; KINDS_OF_IO]>,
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
    #[inline]
    pub fn ios(&self) -> u64 {
        self.tallies[..KINDS_OF_IO].iter().map(|tally| tally.ios).sum()
    }

    pub fn snapshot(&self) -> [Snapshot; KINDS_OF_IO] {
        std::array::from_fn(|operation| {
            let Tally { ios, bytes, total_ns, .. } = self.tallies[operation];
            Snapshot { ios, bytes, total_ns }
        })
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

#[inline]
fn read_clock(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}

pub fn thread_cpu_ns() -> u64 {
    read_clock(ClockId::ThreadCPUTime)
}

/// The clock of `Instant`, without the cost of its checks and conversions.
#[inline]
pub fn monotonic_ns() -> u64 {
    read_clock(ClockId::Monotonic)
}
