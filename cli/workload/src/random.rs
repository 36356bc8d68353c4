//! A small 64-bit random generator (wyrand). It is written out here, so that a recorded seed gives
//! the same offsets in every release.

use vroom_results::Workload;

/// Seeds stay below this, so that tools that read JSON numbers as doubles keep them exact.
const SEED_LIMIT: u64 = 1 << 53;

#[derive(Clone)]
pub struct Random(pub u64);

#[inline]
const fn wide_product(a: u64, b: u64) -> (u64, u64) {
    let product = a as u128 * b as u128;
    ((product >> 64) as u64, product as u64)
}

impl Random {
    #[inline]
    pub(crate) const fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x2d35_8dcc_aa6c_78a5);
        let (high, low) = wide_product(self.0, self.0 ^ 0x8bb8_4b93_962e_acc9);
        high ^ low
    }

    /// A number below `limit`. Its bias is at most `limit` parts in 2^64, far too little to
    /// measure.
    #[inline]
    pub fn below(&mut self, limit: u64) -> u64 {
        wide_product(self.next(), limit).0
    }

    /// A uniform number above 0 and up to 1.
    pub(crate) fn fraction(&mut self) -> f64 {
        ((self.next() >> 11) + 1) as f64 / (1u64 << 53) as f64
    }
}

/// Hashes two numbers into one that depends on every bit of both.
#[inline]
pub fn mix(a: u64, b: u64) -> u64 {
    Random(Random(a).next() ^ b).next()
}

pub fn new_seed() -> u64 {
    fastrand::u64(..SEED_LIMIT)
}

pub fn job_seed(workload_seed: u64, job: usize) -> u64 {
    mix(workload_seed, job as u64) % SEED_LIMIT
}

/// Returns a copy of `workload` with the seed for repeat number `repeat`, counted from 0.
///
/// Repeats must differ, or each would find its data in the drive's cache. So the user's own seed
/// serves for the first repeat, and the later ones get seeds that are derived from it.
pub fn seeded(workload: &Workload, repeat: usize) -> Workload {
    let seed = match (workload.asked.seed, repeat) {
        (None, _) => new_seed(),
        (Some(_), 0) => workload.seed,
        (Some(_), _) => job_seed(workload.seed, usize::MAX - repeat),
    };
    Workload { seed, ..workload.clone() }
}
