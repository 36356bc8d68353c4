//! The counters that a holder publishes, and the rates that its clients get from them.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

/// The number of leading bits of a latency that the histogram keeps. Seven bits make it accurate to
/// within 2%.
const SIGNIFICANT_BITS: u32 = 7;

/// The cumulative I/O counters of one queue or job.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// The time at which these counters were read, on any clock that the publisher chooses.
    pub elapsed: Duration,
    /// The reads so far.
    pub read: Moved,
    /// The writes so far.
    pub write: Moved,
    /// The I/Os that have failed.
    pub errors: u64,
    /// The latencies of reads and writes together, if they are known.
    pub latencies: Option<Latencies>,
}

/// The cumulative counters for either reads or writes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moved {
    /// How many I/Os.
    pub ios: u64,
    /// How many bytes.
    pub bytes: u64,
}

/// A histogram of latencies.
#[derive(Clone, Debug, Default)]
pub struct Latencies(BTreeMap<u64, u64>);

impl Latencies {
    /// Records `ios` I/Os that each took `latency_ns`.
    pub fn record(&mut self, latency_ns: u64, ios: u64) {
        let dropped = (u64::BITS - latency_ns.leading_zeros()).saturating_sub(SIGNIFICANT_BITS);
        *self.0.entry(latency_ns | ((1 << dropped) - 1)).or_default() += ios;
    }

    fn since(&self, before: &Self) -> Self {
        let more = |(&ns, &ios): (&u64, &u64)| {
            (ns, ios.saturating_sub(before.0.get(&ns).copied().unwrap_or(0)))
        };
        Self(self.0.iter().map(more).collect())
    }

    fn percentiles(&self) -> Option<Percentiles> {
        let all: u64 = self.0.values().sum();
        let at = |per_mille: u128| {
            let rank = (u128::from(all) * per_mille).div_ceil(1000).max(1) as u64;
            let mut seen = 0;
            self.0.iter().find_map(|(&ns, ios)| {
                seen += ios;
                (seen >= rank).then_some(ns)
            })
        };
        Some(Percentiles { p50: at(500)?, p99: at(990)?, p99_9: at(999)? })
    }
}

/// Latencies, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Percentiles {
    pub p50: u64,
    pub p99: u64,
    #[serde(rename = "p99.9")]
    pub p99_9: u64,
}

/// The throughput in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Rate {
    pub iops: f64,
    pub bytes_per_second: f64,
}

impl Rate {
    fn add(&mut self, other: Self) {
        self.iops += other.iops;
        self.bytes_per_second += other.bytes_per_second;
    }
}

/// The I/O rates and latencies during an interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// The rate of reads.
    pub read: Rate,
    /// The rate of writes.
    pub write: Rate,
    /// The latency percentiles of reads and writes together, if they are known.
    pub latency_ns: Option<Percentiles>,
    /// The I/Os that have failed since the start, and not only in this interval.
    pub io_errors: u64,
}

impl Load {
    /// The rates between two snapshots of the counters, or `None` if no time has passed. The result
    /// has no latencies.
    pub fn between(before: &Traffic, now: &Traffic) -> Option<Self> {
        let seconds = now.elapsed.saturating_sub(before.elapsed).as_secs_f64();
        let rate = |before: Moved, now: Moved| Rate {
            iops: now.ios.saturating_sub(before.ios) as f64 / seconds,
            bytes_per_second: now.bytes.saturating_sub(before.bytes) as f64 / seconds,
        };
        (seconds > 0.0).then(|| Self {
            read: rate(before.read, now.read),
            write: rate(before.write, now.write),
            latency_ns: None,
            io_errors: now.errors,
        })
    }

    /// The sum of two loads. Percentiles cannot be added, so the result has the percentiles of the
    /// load whose p99 latency is higher.
    pub fn plus(mut self, other: Self) -> Self {
        self.read.add(other.read);
        self.write.add(other.write);
        self.io_errors += other.io_errors;
        let both = [self.latency_ns, other.latency_ns].into_iter().flatten();
        Self { latency_ns: both.max_by_key(|latency| latency.p99), ..self }
    }
}

/// The last two snapshots that one client has seen of each published set of I/O counters, keyed by
/// the set's ID. In each pair, the newer snapshot comes first.
#[derive(Default)]
pub struct Follower(BTreeMap<u64, (Traffic, Option<Traffic>)>);

impl Follower {
    /// Returns the total load since the last call. `counts` has the ID and the current values of
    /// each published set of counters. Returns `None` if a set is new since the last call. A set
    /// that has not been updated contributes its previous rate.
    pub fn follow(&mut self, counts: Vec<(u64, Traffic)>) -> Option<Load> {
        let advance = |(id, now): (u64, Traffic)| match self.0.remove(&id) {
            Some((last, before)) if last.elapsed >= now.elapsed => (id, (last, before)),
            known => (id, (now, known.map(|(last, _)| last))),
        };
        self.0 = counts.into_iter().map(advance).collect();

        let mut total = None::<Load>;
        let mut latencies = Some(Latencies::default());
        for (now, before) in self.0.values() {
            let before = before.as_ref()?;
            total = Some(total.unwrap_or_default().plus(Load::between(before, now)?));
            match (&mut latencies, &before.latencies, &now.latencies) {
                (Some(all), Some(before), Some(now)) => {
                    now.since(before).0.into_iter().for_each(|(ns, ios)| all.record(ns, ios));
                }
                _ => latencies = None,
            }
        }
        Some(Load { latency_ns: latencies.and_then(|all| all.percentiles()), ..total? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads(seconds: u64, taking: &[(u64, u64)]) -> Traffic {
        let mut latencies = Latencies::default();
        taking.iter().for_each(|&(ns, ios)| latencies.record(ns, ios));
        let ios = taking.iter().map(|(_, ios)| ios).sum();
        Traffic {
            elapsed: Duration::from_secs(seconds),
            read: Moved { ios, bytes: 4096 * ios },
            latencies: Some(latencies),
            ..Traffic::default()
        }
    }

    #[test]
    fn a_load_is_that_of_the_interval_on_each_jobs_own_clock() {
        let mut follower = Follower::default();
        let slow_start = (9_000_000, 5000);
        assert_eq!(follower.follow(vec![(0, reads(1, &[slow_start])), (1, reads(1, &[]))]), None);

        let later = vec![
            (0, reads(3, &[slow_start, (10_000, 1800)])),
            (1, reads(2, &[(10_000, 170), (500_000, 30)])),
        ];
        let load = follower.follow(later.clone()).unwrap();
        assert_eq!(load.read, Rate { iops: 1100.0, bytes_per_second: 4_505_600.0 });
        let Percentiles { p50, p99, p99_9 } = load.latency_ns.unwrap();
        assert!((10_000..10_200).contains(&p50) && (500_000..510_000).contains(&p99));
        assert_eq!(p99, p99_9);

        assert_eq!(follower.follow(later), Some(load));
        assert_eq!(follower.follow(vec![(2, reads(9, &[]))]), None);
    }
}
