//! What a run measured: for all drives together, for each, and second by second.

use std::{collections::BTreeSet, thread};

use serde::Serialize;
use vroom::Protection;

use super::{
    DriveFeatures, Figures, RateFigures, Workload, incidents::Incidents, job::Assignment,
    measured::Measured, tally::Tally,
};
use crate::{output::counted, target::Description};

pub const EMULATED_WARNING: &str =
    "emulated: these figures measure this CPU and the emulator, not a drive";
/// Real data has some blank blocks too; above this share they bend the result.
pub const MAX_BLANK_SHARE: f64 = 0.01;
/// A job that waits for less of its time than this is itself what limits the result.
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
}

#[derive(Clone, Serialize)]
pub struct Totals {
    pub seconds: f64,
    pub read: Figures,
    pub write: Figures,
    pub rate: Option<RateFigures>,
    /// The share of sampled reads that found a block that was never written.
    pub unwritten_reads: f64,
    pub verified_bytes: u64,
    pub errors: u64,
    /// Commands that were sent again. An I/O that then succeeded counts with all of its time.
    pub retries: u64,
    pub cpu_ns_per_io: Option<f64>,
    pub mapping: Option<MappingFigures>,
    pub series: Vec<Interval>,
}

/// What a protection mode costs, in ticks of the CPU's time stamp counter.
#[derive(Clone, Copy, Debug, Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct MappingFigures {
    pub cycles_per_map: f64,
    pub cycles_per_unmap: f64,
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
    /// When it starts, counted from the end of the warm-up.
    pub second: usize,
    /// 1, except in the last interval.
    pub seconds: f64,
    pub read: IntervalFigures,
    pub write: IntervalFigures,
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
    pub warnings: Vec<String>,
}

impl BenchResult {
    pub(super) fn new(
        workload: Workload,
        protection: Protection,
        iommu_pages: Option<u64>,
        targets: Vec<(TargetInfo, Incidents)>,
        jobs: Vec<(Assignment, Measured)>,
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
        result.warnings = result.find_warnings(all.iter().any(is_saturated));
        result
    }

    fn find_warnings(&self, is_saturated: bool) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.targets.iter().any(|target| target.info.drive.is_emulated()) {
            warnings.push(EMULATED_WARNING.into());
        }
        warnings.extend(self.workload.lowered_depth_warning());
        if is_saturated {
            warnings.push("the load generator is the bottleneck: a job hardly ever waited for the drive. Use more jobs".into());
        }
        if self.totals.retries > 0 {
            warnings.push(
                "some commands had to be retried, and their I/Os count with all of that time"
                    .into(),
            );
        }
        for TargetResult { info, totals, incidents } in &self.targets {
            let missed = totals.rate.and_then(|rate| rate.complaint());
            warnings.extend(missed.map(|missed| format!("{} {missed}", info.drive.device)));
            warnings.extend(incidents.warnings(&info.drive.device));
            if totals.unwritten_reads > MAX_BLANK_SHARE {
                warnings.push(blank_reads_warning(totals.unwritten_reads, &info.drive.device));
            }
        }
        if let Some((jobs, cpus)) = crowding(&self.jobs) {
            let cpus = counted(cpus as u64, "CPU");
            warnings
                .push(format!("{jobs} jobs share {cpus}, so latencies include waiting for a CPU"));
        }
        if self.interrupted {
            let unverified =
                if self.workload.verify { ", and not all of it was verified" } else { "" };
            warnings.push(format!("interrupted: this is only a part of the run{unverified}"));
        }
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
    let [read, write] = [0, 1].map(|direction| {
        let (mut tally, mut service) = (Tally::default(), Tally::default());
        for job in jobs {
            tally.add(&job.tallies[direction]);
            service.add(&job.service_tallies[direction]);
        }
        Figures { service_latency_ns: service.latency(), ..tally.figures(workload.bs, seconds) }
    });
    let per = |total: u64, count: u64| (count > 0).then(|| total as f64 / count as f64);
    let mappings = || jobs.iter().filter_map(|job| job.mapping);
    let maps = mappings().map(|costs| costs.maps).sum();
    let cycles = per(mappings().map(|costs| costs.map_cycles).sum(), maps)
        .zip(per(mappings().map(|costs| costs.unmap_cycles).sum(), maps));
    Totals {
        seconds,
        cpu_ns_per_io: per(sum(|job| job.cpu_ns), read.ios + write.ios),
        rate: workload
            .rate_iops
            .map(|_| RateFigures::new(sum(|job| job.due_ios), read.ios + write.ios)),
        series: series(workload, jobs, seconds),
        retries: sum(|job| job.retries),
        mapping: cycles.map(|(cycles_per_map, cycles_per_unmap)| MappingFigures {
            cycles_per_map,
            cycles_per_unmap,
        }),
        read,
        write,
        unwritten_reads: sum(|job| job.blank_reads) as f64
            / sum(|job| job.sampled_reads).max(1) as f64,
        verified_bytes: sum(|job| job.verified_bytes),
        errors: sum(|job| job.errors),
    }
}

/// The lengths of a series' intervals. A last piece of under half a second joins the interval before
/// it, where it is not mere noise.
pub fn interval_lengths(seconds: f64) -> Vec<f64> {
    let count = if seconds > 0.0 { (seconds.round() as usize).max(1) } else { 0 };
    (0..count)
        .map(|second| if second + 1 == count { seconds - second as f64 } else { 1.0 })
        .collect()
}

fn series(workload: &Workload, jobs: &[&Measured], seconds: f64) -> Vec<Interval> {
    let lengths = interval_lengths(seconds);
    let count = lengths.len();
    let done_by = |second: usize, direction: usize| {
        let of_job = |job: &&Measured| match second {
            0 => (0, 0),
            _ => {
                let snapshot = job.snapshots.get(second - 1).filter(|_| second < count);
                snapshot.copied().unwrap_or_else(|| job.snapshot())[direction]
            }
        };
        jobs.iter().map(of_job).fold((0, 0), |sum, job| (sum.0 + job.0, sum.1 + job.1))
    };
    let interval = |(second, seconds): (usize, f64)| {
        let [read, write] = [0, 1].map(|direction| {
            let (before, after) = (done_by(second, direction), done_by(second + 1, direction));
            let (ios, total_ns) = (after.0 - before.0, after.1 - before.1);
            IntervalFigures {
                ios,
                iops: ios as f64 / seconds,
                bytes_per_second: ios as f64 * workload.bs as f64 / seconds,
                mean_latency_ns: (ios > 0).then(|| total_ns as f64 / ios as f64),
            }
        });
        Interval { second, seconds, read, write }
    };
    lengths.into_iter().enumerate().map(interval).collect()
}

pub fn blank_reads_warning(share: f64, device: &str) -> String {
    let percent = 100.0 * share;
    format!(
        "{percent:.0}% of the reads from {device} found blocks that were never written. A drive answers those \
         without reading flash, so fill the range first: with `--rw write`, or a profile's `prepare: fill`"
    )
}
