//! Latencies: counting them in bounded memory, and the statistics that results keep of them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::histogram::Histogram;

const MAX_HISTOGRAM_ROWS: usize = 16;

/// The I/Os of one operation, with their bytes and latencies.
#[derive(Clone)]
pub struct Tally {
    pub ios: u64,
    pub bytes: u64,
    pub total_ns: u128,
    /// The total waiting time of the I/Os that were due at the workload's rate, but were never
    /// sent.
    unsent_ns: u128,
    min_ns: u64,
    max_ns: u64,
    latencies: Histogram,
}

impl Default for Tally {
    fn default() -> Self {
        let latencies = Histogram::default();
        Self { ios: 0, bytes: 0, total_ns: 0, unsent_ns: 0, min_ns: u64::MAX, max_ns: 0, latencies }
    }
}

impl Tally {
    #[inline]
    pub fn record(&mut self, latency_ns: u64, ios: u64) {
        self.ios += ios;
        self.total_ns += u128::from(latency_ns) * u128::from(ios);
        self.distribute(latency_ns, ios);
    }

    #[inline]
    pub fn add_bytes(&mut self, bytes: u64) {
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// Records I/Os that were due and never sent. They count for latency, but not for throughput.
    pub fn record_unsent(&mut self, latency_ns: u64, ios: u64) {
        self.unsent_ns += u128::from(latency_ns) * u128::from(ios);
        self.distribute(latency_ns, ios);
    }

    /// The shortest latency, if there is any.
    pub fn min_ns(&self) -> Option<u64> {
        (self.ios > 0).then_some(self.min_ns)
    }

    /// Sets the exact minimum, mean and maximum of a tally that was filled from a rounded
    /// histogram.
    pub fn set_exact(&mut self, min_ns: u64, mean_ns: f64, max_ns: u64) {
        // In a damaged file, the maximum can be below the minimum.
        (self.min_ns, self.max_ns) = (min_ns, max_ns.max(min_ns));
        self.total_ns = (mean_ns * self.ios as f64) as u128;
    }

    #[inline(always)]
    fn distribute(&mut self, latency_ns: u64, ios: u64) {
        if !(self.min_ns..=self.max_ns).contains(&latency_ns) {
            self.widen_to(latency_ns);
        }
        self.latencies.record(latency_ns, ios);
    }

    /// Each latency that has occurred, with its number of I/Os.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        self.latencies.buckets()
    }

    #[cold]
    fn widen_to(&mut self, latency_ns: u64) {
        (self.min_ns, self.max_ns) = (self.min_ns.min(latency_ns), self.max_ns.max(latency_ns));
    }

    pub fn add(&mut self, other: &Self) {
        self.ios += other.ios;
        self.add_bytes(other.bytes);
        self.total_ns += other.total_ns;
        self.unsent_ns += other.unsent_ns;
        self.min_ns = self.min_ns.min(other.min_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.latencies.add(&other.latencies);
    }

    pub fn latency(&self) -> Option<Latency> {
        let at = |percent| self.latencies.percentile(percent).clamp(self.min_ns, self.max_ns);
        (self.ios > 0 && self.min_ns <= self.max_ns).then(|| Latency {
            min: self.min_ns,
            mean: (self.total_ns + self.unsent_ns) as f64 / self.latencies.count() as f64,
            max: self.max_ns,
            p50: at(50.0),
            p90: at(90.0),
            p95: at(95.0),
            p99: at(99.0),
            p99_9: at(99.9),
            p99_99: at(99.99),
            p99_999: at(99.999),
        })
    }

    /// Returns the rows of the histogram that `bench` shows. The rows span from the shortest
    /// latency to the longest, and their bounds grow by a constant factor.
    pub(crate) fn rows(&self) -> Vec<HistogramRow> {
        if self.ios == 0 {
            return Vec::new();
        }
        let (min, max) = (self.min_ns.max(1) as f64, self.max_ns.max(1) as f64);
        // Rows that are under 2% wide could not be told apart by their labels.
        let count = ((max / min).log(1.02) as usize).clamp(1, MAX_HISTOGRAM_ROWS);
        let bound = |row: usize| (min * (max / min).powf(row as f64 / count as f64)).round() as u64;
        let mut rows: Vec<_> = (0..count)
            .map(|row| HistogramRow { from_ns: bound(row), to_ns: bound(row + 1), ios: 0 })
            .collect();
        for (latency_ns, ios) in self.latencies.buckets() {
            let row = rows.partition_point(|row| row.to_ns < latency_ns);
            rows[row.min(count - 1)].ios += ios;
        }
        rows
    }
}

/// Latencies in nanoseconds. An imported percentile is 0 if fio did not record it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    pub min: u64,
    pub mean: f64,
    pub max: u64,
    pub p50: u64,
    pub p90: u64,
    pub p95: u64,
    pub p99: u64,
    #[serde(rename = "p99.9")]
    pub p99_9: u64,
    #[serde(rename = "p99.99")]
    pub p99_99: u64,
    #[serde(rename = "p99.999")]
    pub p99_999: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistogramRow {
    pub from_ns: u64,
    pub to_ns: u64,
    pub ios: u64,
}

/// One of the values in a [`Latency`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    Min,
    Mean,
    P50,
    P90,
    P95,
    P99,
    P99_9,
    P99_99,
    P99_999,
    Max,
}

impl Statistic {
    /// In the order in which tables show them.
    pub const ALL: [Self; 10] = [
        Self::Min,
        Self::Mean,
        Self::P50,
        Self::P90,
        Self::P95,
        Self::P99,
        Self::P99_9,
        Self::P99_99,
        Self::P99_999,
        Self::Max,
    ];

    /// The key in JSON, such as `p99.9`.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase().replace('_', ".")
    }
}

impl Latency {
    pub fn get(&self, statistic: Statistic) -> f64 {
        match statistic {
            Statistic::Min => self.min as f64,
            Statistic::Mean => self.mean,
            Statistic::P50 => self.p50 as f64,
            Statistic::P90 => self.p90 as f64,
            Statistic::P95 => self.p95 as f64,
            Statistic::P99 => self.p99 as f64,
            Statistic::P99_9 => self.p99_9 as f64,
            Statistic::P99_99 => self.p99_99 as f64,
            Statistic::P99_999 => self.p99_999 as f64,
            Statistic::Max => self.max as f64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_of_two_merged_jobs_are_right_to_three_digits() {
        let (mut odd, mut even) = (Tally::default(), Tally::default());
        for latency in 1..=1_000_000 {
            if latency % 2 == 1 { &mut odd } else { &mut even }.record(latency, 1);
        }
        even.add_bytes(4_096_000_000);
        odd.add(&even);
        let figures = crate::Figures::of(&odd, 2.0);
        assert_eq!((figures.iops, figures.bytes), (500_000.0, 4_096_000_000));
        assert_eq!(figures.histogram.iter().map(|row| row.ios).sum::<u64>(), 1_000_000);

        let latency = figures.latency_ns.unwrap();
        assert_eq!((latency.min, latency.mean, latency.max), (1, 500_000.5, 1_000_000));
        for (found, exact) in
            [(latency.p50, 500_000), (latency.p99, 990_000), (latency.p99_999, 999_990)]
        {
            assert!(found.abs_diff(exact) <= exact / 1000, "{found} for {exact}");
        }
    }

    #[test]
    fn one_slow_io_in_fifty_thousand_shows_only_in_the_last_percentile() {
        let mut tally = Tally::default();
        tally.record(1000, 999_980);
        tally.record(5_000_000, 20);
        let latency = tally.latency().unwrap();
        assert_eq!((latency.p99_99, latency.p99_999), (1000, 5_000_000));
    }
}
