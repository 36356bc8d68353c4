//! Runs the jobs on their threads, and watches them.

use std::{
    sync::{
        OnceLock,
        atomic::Ordering,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use vroom::{Drive, Error, Result};

use crate::{
    cpus, footprint,
    incidents::Incidents,
    job::{Control, Counter, Job},
    observer::Observer,
    result::{BenchResult, TargetInfo},
    text::grouped,
    workload::Workload,
};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub struct Prepared {
    pub(crate) workload: Workload,
    pub(crate) drives: Vec<Drive>,
    pub(crate) targets: Vec<TargetInfo>,
    pub(crate) jobs: Vec<Job>,
}

impl Prepared {
    pub fn run(mut self, observer: &dyn Observer) -> Result<BenchResult> {
        let Workload { runtime, ramp_time, number_ios, verify, .. } = self.workload;
        let all_ios = number_ios.map(|each| each as f64 * self.jobs.len() as f64);
        let iommu_pages = footprint::iommu_pages(&self.drives[0], &self.jobs);
        let before: Vec<_> = self.drives.iter().map(Incidents::so_far).collect();
        let interrupts: Vec<_> = self.drives.iter().map(Drive::interrupts).collect();
        let mut is_whole = in_parallel(&mut self.jobs, Job::run, observer, |elapsed, ios| {
            let Some(measured) = elapsed.checked_sub(ramp_time) else {
                return observer.progress("ramping up", elapsed.div_duration_f64(ramp_time), "");
            };
            let by_time = runtime.map_or(0.0, |runtime| measured.div_duration_f64(runtime));
            let by_count = all_ios.map_or(0.0, |all| ios as f64 / all);
            let iops = grouped((ios as f64 / measured.as_secs_f64()) as u64);
            observer.progress("measuring", by_time.max(by_count), &format!("{iops} IOPS"));
        })?;

        self.share_out_interrupts(&interrupts);

        // The flush waits for the last job, since it would slow down those that still measure.
        self.jobs.iter_mut().filter(|job| job.writes_submitted > 0).for_each(Job::flush);

        // Verifying waits for it too, because one job's stray write may hit another's range.
        if verify && is_whole && self.jobs.iter().all(|job| job.measured.errors == 0) {
            let all = self.jobs.iter().map(Job::written_places).sum::<u64>() as f64;
            is_whole = in_parallel(
                &mut self.jobs,
                |job, _, control, counter| job.verify(control, counter),
                observer,
                |_, ios| observer.progress("verifying", ios as f64 / all, ""),
            )?;
        }

        let incidents = self
            .drives
            .iter()
            .zip(before)
            .map(|(drive, before)| Incidents::so_far(drive).since(&before));
        let targets = self.targets.into_iter().zip(incidents).collect();
        let jobs = self.jobs.into_iter().map(Job::into_result).collect();
        Ok(BenchResult::new(
            self.workload,
            self.drives[0].protection(),
            iommu_pages,
            targets,
            jobs,
            !is_whole,
        ))
    }

    /// `before` has each drive's count from before the run.
    fn share_out_interrupts(&mut self, before: &[Option<u64>]) {
        for (target, (drive, before)) in self.drives.iter().zip(before).enumerate() {
            let is_on_it =
                |job: &&Job| self.drives[job.assignment.target].is_same_controller(drive);
            let ios: u64 = self
                .jobs
                .iter()
                .filter(is_on_it)
                .map(|job| job.measured.ios() + job.measured.ramp_ios)
                .sum();
            let per_io = drive
                .interrupts()
                .zip(*before)
                .map(|(now, before)| (now - before) as f64 / ios.max(1) as f64);
            let own = self.jobs.iter_mut().filter(|job| job.assignment.target == target);
            own.for_each(|job| job.measured.interrupts_per_io = per_io);
        }
    }
}

/// Starts all jobs at one instant, or none. Returns whether they ran to their end uninterrupted.
fn in_parallel(
    jobs: &mut [Job],
    work: impl Fn(&mut Job, Instant, &Control, &Counter) + Sync,
    observer: &dyn Observer,
    show: impl Fn(Duration, u64),
) -> Result<bool> {
    let mut was_interrupted = observer.is_interrupted();
    let control = Control { stop: was_interrupted.into() };
    let counters: Vec<_> = jobs.iter().map(|_| Counter::default()).collect();
    let (may_start, start) = (OnceLock::new(), OnceLock::new());
    // Nothing is sent on these. Each closes when the last job has dropped its sender.
    let (not_ready, all_ready) = mpsc::channel::<()>();
    let (not_done, all_done) = mpsc::channel::<()>();

    thread::scope(|scope| {
        let spawn = |(number, (job, counter)): (usize, (_, _))| {
            let job: &mut Job = job;
            let (work, control, may_start, start) = (&work, &control, &may_start, &start);
            let (not_ready, not_done) = (not_ready.clone(), not_done.clone());
            let run = move || {
                let node_cpus = job.assignment.node_cpus.as_deref();
                if let Err(error) =
                    cpus::confine_to(node_cpus.unwrap_or(job.assignment.cpu.as_slice()))
                {
                    job.measured.note_error(format!("cannot pin a job to its CPU: {error}"));
                }
                drop(not_ready);
                if *may_start.wait() {
                    work(job, *start.get_or_init(Instant::now), control, counter);
                }
                drop(not_done);
            };
            let thread = thread::Builder::new().name(format!("job {number}"));
            thread.spawn_scoped(scope, run).map(drop).map_err(|error| {
                let fix = "use fewer jobs, or raise the limit on threads";
                Error::not_ready(format!("cannot start job {number}: {error}"), fix)
            })
        };
        let spawned = jobs.iter_mut().zip(&counters).enumerate().try_for_each(spawn);
        drop((not_ready, not_done));
        all_ready.iter().count();
        may_start.get_or_init(|| spawned.is_ok());
        spawned?;

        while all_done.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            was_interrupted = observer.is_interrupted();
            control.stop.fetch_or(was_interrupted, Ordering::Relaxed);
            let ios = counters.iter().map(|counter| counter.0.load(Ordering::Relaxed)).sum();
            show(start.get().map_or(Duration::ZERO, Instant::elapsed), ios);
        }
        Ok(!was_interrupted)
    })
}
