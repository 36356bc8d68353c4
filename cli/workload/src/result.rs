//! What a run measured: for all drives together, for each, and second by second.

use std::{collections::BTreeSet, thread};

use serde::Serialize;
use vroom::{Protection, dma::protection::MappingCosts};

use crate::{
    assignment::Assignment,
    description::{Description, QueueChoices},
    features::DriveFeatures,
    incidents::Incidents,
    measured::{Measured, Snapshot},
    schedule::RateFigures,
    tally::{Figures, Tally},
    warning::{DriveProblem, MAX_BLANK_SHARE, Warning},
    workload::Workload,
};

/// A job that spends a smaller share of its time waiting is the bottleneck itself.
const MIN_WAITING_SHARE: f64 = 0.05;

#[derive(Clone, Serialize)]
pub struct TargetInfo {
    #[serde(flatten)]
    pub drive: Description,
    pub nsid: u32,
    pub block_size: usize,
    pub size: u64,
    #[serde(flatten)]
    pub features: DriveFeatures,
    #[serde(flatten)]
    pub queues: QueueChoices,
    /// Who else was using a drive that the kernel holds, in words.
    pub used_by: Vec<String>,
    /// Among how many ports the kernel picked.
    pub ports: usize,
    /// Bytes written to the media for each from a host during the run, where the drive can tell.
    pub write_amplification: Option<f64>,
}

#[derive(Clone, Serialize)]
pub struct Totals {
    pub seconds: f64,
    pub read: Figures,
    pub write: Figures,
    pub trim: Figures,
    /// Those of `fsync`. They do not count as I/Os.
    pub flush: Figures,
    pub rate: Option<RateFigures>,
    /// The share of sampled reads that found a block that was never written.
    pub unwritten_reads: f64,
    pub verified_bytes: u64,
    pub errors: u64,
    /// Commands that were sent again. An I/O that then succeeded counts with all of its time.
    pub retries: u64,
    pub cpu_ns_per_io: Option<f64>,
    /// Null where the kernel takes the interrupts.
    pub interrupts_per_io: Option<f64>,
    pub mapping: Option<MappingFigures>,
    pub series: Vec<Interval>,
}

impl Totals {
    /// The figures of each kind of I/O.
    pub fn each_kind(&self) -> [&Figures; 3] {
        [&self.read, &self.write, &self.trim]
    }
}

/// What a protection mode costs, in ticks of the CPU's time stamp counter.
#[derive(Clone, Copy, Debug, Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct MappingFigures {
    pub cycles_per_map: f64,
    pub cycles_per_unmap: f64,
}

impl MappingFigures {
    pub(crate) fn of(
        MappingCosts { maps, map_cycles, unmap_cycles }: MappingCosts,
    ) -> Option<Self> {
        let each = |cycles: u64| cycles as f64 / maps as f64;
        (maps > 0).then(|| Self {
            cycles_per_map: each(map_cycles),
            cycles_per_unmap: each(unmap_cycles),
        })
    }
}

#[derive(Clone, Serialize)]
pub struct TargetResult {
    #[serde(flatten)]
    pub info: TargetInfo,
    #[serde(flatten)]
    pub totals: Totals,
    #[serde(flatten)]
    pub incidents: Incidents,
}

#[derive(Clone, Serialize)]
pub struct Interval {
    /// When it starts, counted from the end of the ramp time.
    pub second: usize,
    /// 1, except in the last interval.
    pub seconds: f64,
    pub read: IntervalFigures,
    pub write: IntervalFigures,
    pub trim: IntervalFigures,
}

#[derive(Clone, Serialize)]
pub struct IntervalFigures {
    pub ios: u64,
    pub iops: f64,
    pub bytes_per_second: f64,
    pub mean_latency_ns: Option<f64>,
}

#[derive(Clone, Serialize)]
pub struct BenchResult {
    pub targets: Vec<TargetResult>,
    pub workload: Workload,
    pub protection: String,
    pub iommu_pages: Option<u64>,
    pub jobs: Vec<Assignment>,
    #[serde(flatten)]
    pub totals: Totals,
    pub resets: u64,
    pub interrupted: bool,
    /// The first error, in words.
    pub failure: Option<String>,
    pub warnings: Vec<Warning>,
}

impl BenchResult {
    pub(crate) fn new(
        workload: Workload,
        protection: Protection,
        iommu_pages: Option<u64>,
        targets: Vec<(TargetInfo, Incidents)>,
        jobs: Vec<(Assignment, Measured)>,
        all_jobs: &[Assignment],
        interrupted: bool,
    ) -> Self {
        let all: Vec<_> = jobs.iter().map(|(_, measured)| measured).collect();
        let of_target = |(target, (info, incidents))| {
            let own =
                jobs.iter().filter(|(job, _)| job.target == target).map(|(_, measured)| measured);
            TargetResult { info, incidents, totals: totals(&workload, &own.collect::<Vec<_>>()) }
        };
        let targets: Vec<_> = targets.into_iter().enumerate().map(of_target).collect();
        let failure = jobs.iter().find_map(|(job, measured)| {
            let device = &targets[job.target].info.drive.device;
            Some(format!("{device}: {}", measured.first_error.as_ref()?))
        });
        let totals = totals(&workload, &all);
        let mut result = Self {
            protection: protection.to_string(),
            iommu_pages,
            resets: targets.iter().map(|target| target.incidents.resets).sum(),
            jobs: jobs.iter().map(|(job, _)| job.clone()).collect(),
            targets,
            workload,
            totals,
            interrupted,
            failure,
            warnings: Vec::new(),
        };
        let is_saturated =
            |job: &&Measured| (job.waiting_ns as f64) < MIN_WAITING_SHARE * job.elapsed_ns as f64;
        result.warnings = result.find_warnings(all.iter().any(is_saturated), all_jobs);
        result
    }

    fn find_warnings(&self, is_saturated: bool, all_jobs: &[Assignment]) -> Vec<Warning> {
        let is_emulated = self.targets.iter().any(|target| target.info.drive.is_emulated());
        let mut warnings = Vec::from_iter(is_emulated.then_some(Warning::Emulated));
        let is_kernel = self.targets.iter().any(|target| target.info.drive.is_held_by_kernel());
        warnings.extend(is_kernel.then_some(Warning::KernelBackend));
        warnings.extend(self.workload.lowered_depth_warning());
        warnings.extend(self.workload.shares_buffer().then_some(Warning::SameData));
        warnings.extend(is_saturated.then_some(Warning::Bottleneck { generator: "a job" }));
        warnings.extend((self.totals.retries > 0).then_some(Warning::Retries));
        for TargetResult { info, totals, incidents } in &self.targets {
            let missed = totals.rate.filter(|rate| rate.missed).map(DriveProblem::MissedRate);
            let share = totals.unwritten_reads;
            let unwritten =
                (share > MAX_BLANK_SHARE).then_some(DriveProblem::UnwrittenReads { share });
            let in_use =
                (!info.used_by.is_empty()).then(|| DriveProblem::InUse(info.used_by.join("; ")));
            let multipath =
                (info.ports > 1).then_some(DriveProblem::Multipath { ports: info.ports });
            let problems = [in_use, multipath, missed]
                .into_iter()
                .flatten()
                .chain(incidents.problems())
                .chain(unwritten);
            warnings.extend(problems.map(|problem| problem.on(&info.drive.device)));
        }
        warnings.extend(crowding(all_jobs).map(|(jobs, cpus)| Warning::SharedCpus { jobs, cpus }));
        let verifies = self.workload.verify;
        warnings.extend(self.interrupted.then_some(Warning::Interrupted { verifies }));
        warnings
    }
}

/// A number of jobs, and the smaller number of CPUs that they have to share.
fn crowding(jobs: &[Assignment]) -> Option<(usize, usize)> {
    let pinned = jobs.iter().filter_map(|job| job.cpu).collect::<BTreeSet<_>>().len();
    let available = thread::available_parallelism().map_or(usize::MAX, usize::from);
    let on_node = |job: &Assignment| {
        let neighbours = jobs.iter().filter(|other| other.node_cpus == job.node_cpus);
        job.node_cpus.as_ref().map(|cpus| (neighbours.count(), cpus.len()))
    };
    let all = (jobs.len(), if pinned > 0 { pinned } else { available });
    jobs.iter().filter_map(on_node).chain([all]).find(|(jobs, cpus)| jobs > cpus)
}

fn totals(workload: &Workload, jobs: &[&Measured]) -> Totals {
    let sum = |field: fn(&Measured) -> u64| {
        jobs.iter().map(|job| field(job)).fold(0, u64::saturating_add)
    };
    let seconds = jobs.iter().map(|job| job.elapsed_ns).max().unwrap_or(0) as f64 / 1e9;
    let [read, write, trim, flush] = [0, 1, 2, 3].map(|operation| {
        let (mut tally, mut service) = (Tally::default(), Tally::default());
        for job in jobs {
            tally.add(&job.tallies[operation]);
            service.add(&job.service_tallies[operation]);
        }
        Figures { service_latency_ns: service.latency(), ..tally.figures(seconds) }
    });
    let ios = sum(Measured::ios);
    let per = |total: u64, count: u64| (count > 0).then(|| total as f64 / count as f64);
    Totals {
        seconds,
        cpu_ns_per_io: per(sum(|job| job.cpu_ns), ios),
        interrupts_per_io: (jobs.iter())
            .map(|job| Some(job.interrupts_per_io? * job.ios() as f64))
            .sum::<Option<f64>>()
            .map(|interrupts| interrupts / ios.max(1) as f64),
        rate: workload.rate_iops.map(|_| RateFigures::new(sum(|job| job.due_ios), ios)),
        series: series(jobs, seconds),
        retries: sum(|job| job.retries),
        mapping: MappingFigures::of(jobs.iter().filter_map(|job| job.mapping).sum()),
        read,
        write,
        trim,
        flush,
        unwritten_reads: sum(|job| job.blank_reads) as f64
            / sum(|job| job.sampled_reads).max(1) as f64,
        verified_bytes: sum(|job| job.verified_bytes),
        errors: sum(|job| job.errors),
    }
}

/// The lengths of a series' intervals. A last piece of under half a second would be mere noise, so
/// it joins the interval before it.
pub fn interval_lengths(seconds: f64) -> Vec<f64> {
    let count = if seconds > 0.0 { (seconds.round() as usize).max(1) } else { 0 };
    (0..count)
        .map(|second| if second + 1 == count { seconds - second as f64 } else { 1.0 })
        .collect()
}

fn series(jobs: &[&Measured], seconds: f64) -> Vec<Interval> {
    let lengths = interval_lengths(seconds);
    let count = lengths.len();
    let done_by = |second: usize, operation: usize| {
        let of_job = |job: &&Measured| match second {
            0 => Snapshot::default(),
            _ => {
                let snapshot = job.snapshots.get(second - 1).filter(|_| second < count);
                snapshot.copied().unwrap_or_else(|| job.snapshot())[operation]
            }
        };
        jobs.iter().map(of_job).fold(Snapshot::default(), |sum, job| Snapshot {
            ios: sum.ios + job.ios,
            bytes: sum.bytes.saturating_add(job.bytes),
            total_ns: sum.total_ns + job.total_ns,
        })
    };
    let interval = |(second, seconds): (usize, f64)| {
        let [read, write, trim] = [0, 1, 2].map(|operation| {
            let (before, after) = (done_by(second, operation), done_by(second + 1, operation));
            let (ios, total_ns) = (after.ios - before.ios, after.total_ns - before.total_ns);
            IntervalFigures {
                ios,
                iops: ios as f64 / seconds,
                bytes_per_second: (after.bytes - before.bytes) as f64 / seconds,
                mean_latency_ns: (ios > 0).then(|| total_ns as f64 / ios as f64),
            }
        });
        Interval { second, seconds, read, write, trim }
    };
    lengths.into_iter().enumerate().map(interval).collect()
}
