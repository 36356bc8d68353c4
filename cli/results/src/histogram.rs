//! Counts latencies to three significant digits, in the buckets of an HDR histogram.
//!
//! This is used instead of a general histogram library because at depth 1 a latency is recorded for
//! every I/O, and such a library takes four times as many instructions to record one.

/// Each power of two is divided into 2^10 buckets, so no bucket is wider than 0.1% of the values in
/// it.
const PRECISION_BITS: u32 = 10;

/// A [`Tail`] joins 2^5 neighbouring buckets, so none of its own is wider than 3.2% of its values.
const COARSENING_BITS: u32 = 5;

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

    /// Records `value` here and, more coarsely, in `recent`.
    #[inline]
    pub fn record_with(&mut self, recent: &mut Recent, value: u64, count: u64) {
        let bucket = bucket_of(value);
        self.add_to(bucket, count);
        recent.coarse.add_to(bucket >> COARSENING_BITS, count);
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
        if self.counts.is_empty() {
            return self.counts.clone_from(&other.counts);
        }
        self.counts.resize(self.counts.len().max(other.counts.len()), 0);
        for (bucket, count) in other.filled() {
            self.counts[bucket] = self.counts[bucket].saturating_add(count);
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        let pairs = self.counts.iter_mut().zip(&other.counts);
        pairs.for_each(|(own, other)| *own = own.saturating_sub(*other));
    }

    /// The highest value and the count of each bucket that is not empty, in rising order.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        self.filled().map(|(bucket, count)| (highest_in(bucket), count))
    }

    /// The index and the count of each bucket that is not empty, in rising order.
    fn filled(&self) -> impl Iterator<Item = (usize, u64)> {
        // Thousands of empty buckets lie below the shortest latency. Comparing many at once gets
        // past them quickly.
        const EMPTY: &[u64] = &[0; 64];
        let empty_runs = self.counts.chunks(EMPTY.len()).take_while(|&run| run == EMPTY).count();
        let start = empty_runs * EMPTY.len();
        (start..).zip(self.counts[start..].iter().copied()).filter(|&(_, count)| count > 0)
    }

    pub fn ranks(&self) -> Ranks {
        let mut total = 0_u64;
        let mut up_to = Vec::new();
        for (bucket, count) in self.filled() {
            total = total.saturating_add(count);
            up_to.push((bucket, total));
        }
        Ranks { total, up_to }
    }
}

/// A histogram's running totals, from which any percentile follows without another pass.
pub struct Ranks {
    pub total: u64,
    /// Each bucket that is not empty, with the sum of its count and those of all lower buckets.
    up_to: Vec<(usize, u64)>,
}

impl Ranks {
    /// The value below which `percent` of the counts lie, rounded up to the end of its bucket.
    pub fn percentile(&self, percent: f64) -> u64 {
        self.bucket_at(percent).map_or(0, highest_in)
    }

    fn bucket_at(&self, percent: f64) -> Option<usize> {
        let rank = ((percent / 100.0 * self.total as f64).ceil() as u64).max(1);
        let index = self.up_to.partition_point(|&(_, count)| count < rank);
        self.up_to.get(index).map(|&(bucket, _)| bucket)
    }
}

/// The latencies of the current second. Its buckets are coarse, so that a job can go through them
/// at the end of each second without delaying its I/Os.
#[derive(Clone, Default)]
pub struct Recent {
    pub max_ns: u64,
    coarse: Histogram,
}

impl Recent {
    /// Returns the latencies so far, and starts anew.
    pub fn take(&mut self) -> Tail {
        let filled = self.coarse.filled();
        let buckets = filled.map(|(bucket, count)| (bucket as u16, count as f32)).collect();
        self.coarse.counts.fill(0);
        Tail { max_ns: std::mem::take(&mut self.max_ns), buckets }
    }
}

/// The latencies of one job in one interval of a series, in little memory.
#[derive(Clone, Default)]
pub struct Tail {
    max_ns: u64,
    /// The index and the count of each coarse bucket that is not empty.
    buckets: Box<[(u16, f32)]>,
}

impl Tail {
    /// The 99th percentile and the maximum of all of `parts`, unless they have no I/O.
    pub fn p99_and_max(parts: &[&Self]) -> Option<(u64, u64)> {
        let mut all = Histogram::default();
        for &(bucket, count) in parts.iter().flat_map(|part| &part.buckets) {
            all.add_to(bucket.into(), count as u64);
        }
        let last_fine_bucket = ((all.ranks().bucket_at(99.0)? + 1) << COARSENING_BITS) - 1;
        let max_ns = parts.iter().map(|part| part.max_ns).max()?;
        Some((highest_in(last_fine_bucket).min(max_ns), max_ns))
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

    #[test]
    fn a_sum_has_the_buckets_of_its_parts_wherever_they_start() {
        for low in 0..200 {
            let mut sum = Histogram::default();
            for (value, count) in [(low + 64, 1), (low, 2), (low + 64, 4)] {
                let mut part = Histogram::default();
                part.record(value, count);
                sum.add(&part);
            }
            assert_eq!(sum.buckets().collect::<Vec<_>>(), [(low, 2), (low + 64, 5)]);
        }
    }
}
