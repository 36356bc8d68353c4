//! A job's figures while it runs.
//!
//! Each job publishes its counts once a second. Copying its latencies takes some microseconds, so
//! the job includes them only while somebody is watching.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use vroom::holder::{Latencies, Moved, Traffic};
use vroom_results::{Counts, KINDS_OF_IO, Tally};

/// A job's figures at the end of a second, or at the end of the job.
pub struct Update {
    pub traffic: Traffic,
    pub tallies: Option<Vec<Tally>>,
    pub is_final: bool,
}

/// Where a job leaves its latest update for other threads.
#[derive(Default)]
pub struct Live {
    pub wants_latencies: AtomicBool,
    latest: Mutex<Option<Arc<Update>>>,
}

impl Live {
    fn count(&self, counts: &Counts, elapsed: Duration, is_final: bool) -> Arc<Update> {
        let [read, write, trim] = counts.snapshot();
        let is_wanted = self.wants_latencies.load(Ordering::Relaxed);
        Arc::new(Update {
            traffic: Traffic {
                elapsed,
                read: Moved { ios: read.ios, bytes: read.bytes },
                // Trims count as write I/Os here, but add no bytes, because they transfer no data.
                write: Moved { ios: write.ios + trim.ios, bytes: write.bytes },
                errors: counts.errors,
                latencies: None,
            },
            tallies: (is_wanted || is_final).then(|| counts.tallies[..KINDS_OF_IO].to_vec()),
            is_final,
        })
    }

    /// Publishes the counts at the end of a second. If a reader holds the lock, this update is
    /// skipped rather than waited for.
    pub fn share(&self, counts: &Counts) {
        if let Ok(mut latest) = self.latest.try_lock() {
            let elapsed = Duration::from_secs(counts.snapshots.len() as u64);
            *latest = Some(self.count(counts, elapsed, false));
        }
    }

    pub fn finish(&self, counts: &Counts) {
        let elapsed = Duration::from_nanos(counts.elapsed_ns);
        *self.latest.lock().unwrap() = Some(self.count(counts, elapsed, true));
    }

    pub fn latest(&self) -> Option<Arc<Update>> {
        self.latest.lock().unwrap().clone()
    }

    pub fn traffic(&self) -> Option<Traffic> {
        let count = self.latest().filter(|count| !count.is_final)?;
        let latencies = count.tallies.as_ref().map(|tallies| {
            let mut all = Latencies::default();
            tallies.iter().flat_map(Tally::buckets).for_each(|(ns, ios)| all.record(ns, ios));
            all
        });
        Some(Traffic { latencies, ..count.traffic.clone() })
    }
}
