//! A run's figures while it lasts: for `vroomctl top`, and for a user who asks.
//!
//! Each job hands its counts over once a second. Copying its latencies takes some microseconds, so
//! it does that only while somebody is looking.

use std::{
    cell::Cell,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use vroom::holder::{Latencies, Moved, Publication, Recording, ServedCommands, Traffic};

use crate::{
    measured::{KINDS_OF_IO, Measured},
    observer::Observer,
    runner::Prepared,
    tally::{Figures, Tally},
};

/// What a drive has done since the end of the ramp time.
pub struct SoFar {
    pub device: String,
    pub seconds: f64,
    /// Reads, writes and trims.
    pub figures: [Figures; KINDS_OF_IO],
}

/// A job's figures at the end of a second, or at its own end.
struct Count {
    traffic: Traffic,
    tallies: Option<Vec<Tally>>,
    is_final: bool,
}

/// Where a job leaves its latest count.
#[derive(Default)]
pub struct Live {
    wants_latencies: AtomicBool,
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

    fn latest(&self) -> Option<Arc<Count>> {
        self.latest.lock().unwrap().clone()
    }

    fn traffic(&self) -> Option<Traffic> {
        let count = self.latest().filter(|count| !count.is_final)?;
        let latencies = count.tallies.as_ref().map(|tallies| {
            let mut all = Latencies::default();
            tallies.iter().flat_map(Tally::buckets).for_each(|(ns, ios)| all.record(ns, ios));
            all
        });
        Some(Traffic { latencies, ..count.traffic.clone() })
    }
}

struct Followed {
    target: usize,
    live: Arc<Live>,
    publication: Publication,
}

/// Publishes the jobs' counts, and records what the drives' holder serves meanwhile.
pub struct Audience {
    devices: Vec<String>,
    jobs: Vec<Followed>,
    /// For each workload, and each of its drives.
    recordings: Vec<Vec<Recording>>,
    /// The longest of the workloads'.
    ramp_time: Duration,
    /// When the user asked for figures that have yet to be shown.
    asked_at: Cell<Option<Duration>>,
}

impl Audience {
    /// For workloads that start now, on the same drives.
    pub fn new(all: &[Prepared]) -> Self {
        let Prepared { drives, targets, .. } = &all[0];
        let jobs = all.iter().flat_map(|prepared| &prepared.jobs).map(|job| {
            let (target, live) = (job.assignment.target, job.live.clone());
            let publication = drives[target].holding().publish(move || live.traffic());
            Followed { target, live: job.live.clone(), publication }
        });
        let record = |prepared: &Prepared| {
            let from = Instant::now() + prepared.workload.ramp_time;
            drives.iter().map(|drive| drive.holding().record(from)).collect()
        };
        Self {
            devices: targets.iter().map(|info| info.drive.device.clone()).collect(),
            jobs: jobs.collect(),
            recordings: all.iter().map(record).collect(),
            ramp_time: all.iter().map(|it| it.workload.ramp_time).max().unwrap_or_default(),
            asked_at: None.into(),
        }
    }

    /// To be called several times a second, with the time since the start.
    pub fn attend(&self, elapsed: Duration, observer: &dyn Observer) {
        let Some(measured) = elapsed.checked_sub(self.ramp_time) else { return };
        observer.measuring(measured);
        if observer.take_request_for_figures() {
            self.asked_at.set(self.asked_at.get().or(Some(measured)));
        }
        if let Some(figures) = self.asked_at.get().and_then(|asked| self.figures_after(asked)) {
            observer.show_figures(&figures);
            self.asked_at.set(None);
        }
        for Followed { live, publication, .. } in &self.jobs {
            let is_wanted = self.asked_at.get().is_some() || publication.is_watched();
            live.wants_latencies.store(is_wanted, Ordering::Relaxed);
        }
    }

    /// None until every job has counted since then.
    fn figures_after(&self, asked: Duration) -> Option<Vec<SoFar>> {
        let of_target = |(target, device): (usize, &String)| {
            let (mut sums, mut seconds) = (<[Tally; KINDS_OF_IO]>::default(), 0f64);
            for Followed { live, .. } in self.jobs.iter().filter(|job| job.target == target) {
                let count =
                    live.latest().filter(|it| it.is_final || it.traffic.elapsed >= asked)?;
                sums.iter_mut().zip(count.tallies.as_ref()?).for_each(|(sum, own)| sum.add(own));
                seconds = seconds.max(count.traffic.elapsed.as_secs_f64());
            }
            let figures = sums.map(|sum| sum.figures(seconds));
            Some(SoFar { device: device.clone(), seconds, figures })
        };
        self.devices.iter().enumerate().map(of_target).collect()
    }

    /// For each workload, and each of its drives.
    pub fn into_served(self) -> Vec<Vec<ServedCommands>> {
        self.recordings.iter().map(|own| own.iter().map(Recording::so_far).collect()).collect()
    }
}
