//! A job's figures while it lasts.
//!
//! Each job hands its counts over once a second. Copying its latencies takes some microseconds, so
//! it does that only while somebody is looking.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use vroom::holder::{Latencies, Moved, Traffic};

use crate::{
    measured::{KINDS_OF_IO, Measured},
    tally::Tally,
};

/// A job's figures at the end of a second, or at its own end.
pub struct Count {
    pub traffic: Traffic,
    pub tallies: Option<Vec<Tally>>,
    pub is_final: bool,
}

/// Where a job leaves its latest count.
#[derive(Default)]
pub struct Live {
    pub wants_latencies: AtomicBool,
    latest: Mutex<Option<Arc<Count>>>,
}

impl Live {
    fn count(&self, measured: &Measured, elapsed: Duration, is_final: bool) -> Arc<Count> {
        let [read, write, trim] = measured.snapshot();
        let is_wanted = self.wants_latencies.load(Ordering::Relaxed);
        Arc::new(Count {
            traffic: Traffic {
                elapsed,
                read: Moved { ios: read.ios, bytes: read.bytes },
                // A trim moves no data.
                write: Moved { ios: write.ios + trim.ios, bytes: write.bytes },
                errors: measured.errors,
                latencies: None,
            },
            tallies: (is_wanted || is_final).then(|| measured.tallies[..KINDS_OF_IO].to_vec()),
            is_final,
        })
    }

    /// For the end of a second. It never waits for a reader, who then gets the next count.
    pub fn share(&self, measured: &Measured) {
        if let Ok(mut latest) = self.latest.try_lock() {
            let elapsed = Duration::from_secs(measured.snapshots.len() as u64);
            *latest = Some(self.count(measured, elapsed, false));
        }
    }

    pub fn finish(&self, measured: &Measured) {
        let elapsed = Duration::from_nanos(measured.elapsed_ns);
        *self.latest.lock().unwrap() = Some(self.count(measured, elapsed, true));
    }

    pub fn latest(&self) -> Option<Arc<Count>> {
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
