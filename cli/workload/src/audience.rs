//! Live figures for those who follow a run: `vroomctl top`, and a user who sends SIGUSR1.

use std::{
    cell::Cell,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use vroom::holder::{Publication, Recording};
use vroom_results::{Figures, KINDS_OF_IO, ServedCommand, ServedCommands, Tally};

use crate::{
    live::Live,
    observer::{Observer, SoFar},
    prepare::Prepared,
};

struct Followed {
    target: usize,
    live: Arc<Live>,
    publication: Publication,
}

/// Publishes the jobs' counts while they run, and records the admin commands that this process runs
/// on behalf of other processes.
pub struct Audience {
    devices: Vec<String>,
    jobs: Vec<Followed>,
    /// The recordings of the admin commands run for other processes, indexed by workload and then
    /// by drive.
    recordings: Vec<Vec<Recording>>,
    /// The longest ramp time of any workload.
    ramp_time: Duration,
    /// When the user asked for figures, if they have not been shown yet.
    asked_at: Cell<Option<Duration>>,
}

impl Audience {
    /// Creates the audience for workloads that run together. All of the workloads must use the same
    /// drives, and must be about to start.
    pub fn new(all: &[Prepared]) -> Self {
        let Prepared { drives, targets, .. } = &all[0];
        let jobs = all.iter().flat_map(|prepared| &prepared.jobs).map(|job| {
            let target = job.assignment.target;
            let live = job.live.clone();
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
            ramp_time: all
                .iter()
                .map(|prepared| prepared.workload.ramp_time)
                .max()
                .unwrap_or_default(),
            asked_at: None.into(),
        }
    }

    /// Shows the figures so far if the user has asked for them, and tells the jobs whether to
    /// publish their latencies. Call this several times a second. `elapsed` is the time since the
    /// run started.
    pub fn update(&self, elapsed: Duration, observer: &dyn Observer) {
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

    /// The figures of each drive. `None` until every job has published counts from after `asked`.
    fn figures_after(&self, asked: Duration) -> Option<Vec<SoFar>> {
        let of_target = |(target, device): (usize, &String)| {
            let mut sums = <[Tally; KINDS_OF_IO]>::default();
            let mut seconds = 0f64;
            for Followed { live, .. } in self.jobs.iter().filter(|job| job.target == target) {
                let count = live
                    .latest()
                    .filter(|count| count.is_final || count.traffic.elapsed >= asked)?;
                sums.iter_mut().zip(count.tallies.as_ref()?).for_each(|(sum, own)| sum.add(own));
                seconds = seconds.max(count.traffic.elapsed.as_secs_f64());
            }
            let figures = sums.map(|sum| Figures::of(&sum, seconds));
            Some(SoFar { device: device.clone(), seconds, figures })
        };
        self.devices.iter().enumerate().map(of_target).collect()
    }

    /// The admin commands that were run for other processes, indexed by workload and then by drive.
    pub fn into_served(self) -> Vec<Vec<ServedCommands>> {
        self.recordings.iter().map(|own| own.iter().map(served_so_far).collect()).collect()
    }
}

fn served_so_far(recording: &Recording) -> ServedCommands {
    let served = recording.so_far();
    let commands = served.commands.into_iter().map(|served| ServedCommand {
        second: served.second,
        duration_ns: served.duration_ns,
        command: served.command,
        pid: served.pid,
    });
    ServedCommands { count: served.count, commands: commands.collect() }
}
