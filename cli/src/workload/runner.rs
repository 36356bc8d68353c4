//! Runs the jobs on their threads, and watches them.

use std::{
    sync::{
        Barrier, OnceLock,
        atomic::Ordering,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use vroom::Drive;

use super::{
    BenchResult, Workload, cpus, footprint,
    incidents::Incidents,
    job::{Control, Counter, Job},
    result::TargetInfo,
};
use crate::{exit, interrupt, output::grouped, progress::Progress};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub struct Prepared {
    pub(super) workload: Workload,
    pub(super) drives: Vec<Drive>,
    pub(super) targets: Vec<TargetInfo>,
    pub(super) jobs: Vec<Job>,
}

impl Prepared {
    pub fn run(mut self, progress: &Progress) -> BenchResult {
        let Workload { runtime, ramp_time, number_ios, verify, .. } = self.workload;
        let all_ios = number_ios.map(|each| each as f64 * self.jobs.len() as f64);
        let iommu_pages = footprint::iommu_pages(&self.drives[0], &self.jobs);
        let before: Vec<_> = self.drives.iter().map(Incidents::so_far).collect();
        let mut is_whole = in_parallel(&mut self.jobs, Job::run, |elapsed, ios| {
            let Some(measured) = elapsed.checked_sub(ramp_time) else {
                return progress.update(
                    "warming up",
                    elapsed.div_duration_f64(ramp_time),
                    String::new,
                );
            };
            let by_time = runtime.map_or(0.0, |runtime| measured.div_duration_f64(runtime));
            let by_count = all_ios.map_or(0.0, |all| ios as f64 / all);
            let iops = grouped((ios as f64 / measured.as_secs_f64()) as u64);
            progress.update("measuring", by_time.max(by_count), || format!("{iops} IOPS"));
        });

        // Only now, since a flush would slow down the jobs that are still measuring.
        self.jobs.iter_mut().filter(|job| job.writes_submitted > 0).for_each(Job::flush);

        // Only once every job is done, because one job's stray write may hit another's range.
        if verify && is_whole && self.jobs.iter().all(|job| job.measured.errors == 0) {
            let all = self.jobs.iter().map(Job::written_places).sum::<u64>() as f64;
            is_whole = in_parallel(
                &mut self.jobs,
                |job, _, control, counter| job.verify(control, counter),
                |_, ios| progress.update("verifying", ios as f64 / all, String::new),
            );
        }

        let incidents = self
            .drives
            .iter()
            .zip(before)
            .map(|(drive, before)| Incidents::so_far(drive).since(&before));
        let targets = self.targets.into_iter().zip(incidents).collect();
        let jobs = self.jobs.into_iter().map(Job::into_result).collect();
        BenchResult::new(
            self.workload,
            self.drives[0].protection(),
            iommu_pages,
            targets,
            jobs,
            !is_whole,
        )
    }
}

/// Starts all jobs at one instant. Returns whether they were left to finish.
fn in_parallel(
    jobs: &mut [Job],
    work: impl Fn(&mut Job, Instant, &Control, &Counter) + Sync,
    show: impl Fn(Duration, u64),
) -> bool {
    let control = Control { stop: interrupt::is_requested().into() };
    let counters: Vec<_> = jobs.iter().map(|_| Counter::default()).collect();
    let (ready, start) = (Barrier::new(jobs.len()), OnceLock::new());
    let (still_running, all_done) = mpsc::channel::<()>();

    thread::scope(|scope| {
        for (number, (job, counter)) in jobs.iter_mut().zip(&counters).enumerate() {
            let (work, control, ready, start) = (&work, &control, &ready, &start);
            let still_running = still_running.clone();
            let run = move || {
                let node_cpus = job.assignment.node_cpus.as_deref();
                if let Err(error) =
                    cpus::confine_to(node_cpus.unwrap_or(job.assignment.cpu.as_slice()))
                {
                    job.measured.note_error(format!("cannot pin a job to its CPU: {error}"));
                }
                ready.wait();
                work(job, *start.get_or_init(Instant::now), control, counter);
                drop(still_running);
            };
            let spawned =
                thread::Builder::new().name(format!("job {number}")).spawn_scoped(scope, run);
            // The jobs that did start wait at the barrier, and have sent nothing.
            spawned
                .unwrap_or_else(|error| exit::now(&format!("cannot start job {number}: {error}")));
        }
        drop(still_running);

        let mut was_interrupted = control.stop.load(Ordering::Relaxed) && interrupt::is_requested();
        while all_done.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            was_interrupted = interrupt::is_requested();
            control.stop.fetch_or(was_interrupted, Ordering::Relaxed);
            let ios = counters.iter().map(|counter| counter.0.load(Ordering::Relaxed)).sum();
            show(start.get().map_or(Duration::ZERO, Instant::elapsed), ios);
        }
        !was_interrupted
    })
}
