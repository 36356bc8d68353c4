//! Counts latencies to three significant digits, in the buckets of an HDR histogram.
//!
//! This is used instead of a general histogram library because at depth 1 a latency is recorded for
//! every I/O, and such a library takes four times as many instructions to record one.

/// Each power of two is divided into 2^10 buckets, so no bucket is wider than 0.1% of the values in
/// it.
const PRECISION_BITS: u32 = 10;

/// A histogram of latencies. It allocates buckets only up to the longest latency seen so far.
#[derive(Clone, Default)]
pub struct Histogram {
    counts: Vec<u64>,
}

#[inline]
fn bucket_of(value: u64) -> usize {
    let dropped_bits = (value | 1 << PRECISION_BITS).ilog2() - PRECISION_BITS;
    ((u64::from(dropped_bits) << PRECISION_BITS) + (value >> dropped_bits)) as usize
}

fn highest_in(bucket: usize) -> u64 {
    let dropped_bits = (bucket as u64 >> PRECISION_BITS).saturating_sub(1);
    (bucket as u64 - (dropped_bits << PRECISION_BITS)) << dropped_bits | ((1 << dropped_bits) - 1)
}

impl Histogram {
    #[inline]
    pub fn record(&mut self, value: u64, count: u64) {
        self.add_to(bucket_of(value), count);
    }

    #[inline]
    fn add_to(&mut self, bucket: usize, count: u64) {
        match self.counts.get_mut(bucket) {
            Some(sum) => *sum = sum.saturating_add(count),
            None => self.grow_to(bucket, count),
        }
    }

    #[cold]
    fn grow_to(&mut self, bucket: usize, count: u64) {
        self.counts.resize(bucket, 0);
        self.counts.push(count);
    }

    pub fn add(&mut self, other: &Self) {
        other
            .counts
            .iter()
            .enumerate()
            .rev()
            .for_each(|(bucket, &count)| self.add_to(bucket, count));
    }

    /// The highest value and the count of each bucket that is not empty, in rising order.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        let filled = self.counts.iter().enumerate().filter(|(_, count)| **count > 0);
        filled.map(|(bucket, &count)| (highest_in(bucket), count))
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().copied().fold(0, u64::saturating_add)
    }

    /// The value below which `percent` of the counts lie, rounded up to the end of its bucket.
    pub fn percentile(&self, percent: f64) -> u64 {
        let mut left = ((percent / 100.0 * self.count() as f64).ceil() as u64).max(1);
        let reaches = |&(_, count): &(u64, u64)| {
            left = left.saturating_sub(count);
            left == 0
        };
        self.buckets().find(reaches).map_or(0, |(value, _)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_leave_no_gap_and_are_at_most_a_thousandth_wide() {
        let mut lowest = 0;
        for bucket in 0..=bucket_of(u64::MAX) {
            let highest = highest_in(bucket);
            assert_eq!([bucket_of(lowest), bucket_of(highest)], [bucket; 2]);
            assert!(highest - lowest <= lowest / 1000);
            lowest = highest.wrapping_add(1);
        }
        assert_eq!(lowest, 0);
    }
}
