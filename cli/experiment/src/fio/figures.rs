//! What fio has measured, from its JSON and its logs.

use std::{fs, path::Path};

use anyhow::Result;
use serde_json::Value;
use vroom_workload::{Tally, Workload, interval_lengths};

use crate::results::sample::{AskedRate, DirectionFigures, Load, Sample};

const DIRECTIONS: [&str; 3] = ["read", "write", "trim"];

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

/// The share of its time in which the average job of a group was on a CPU.
pub fn busy_percent(group: &Value) -> f64 {
    number(&group["usr_cpu"]) + number(&group["sys_cpu"])
}

pub fn cpu_ns(group: &Value) -> f64 {
    busy_percent(group) / 100.0 * number(&group["job_runtime"]) * 1e6
}

/// The name of the section for one workload on one drive, and of its logs.
pub fn job_name(section: usize) -> String {
    format!("drive{section}")
}

/// One drive's jobs, which fio reports as a group.
struct Group<'a> {
    report: &'a Value,
    /// For each direction: the I/Os in each whole second.
    logged_ios: [Vec<f64>; 3],
}

/// `reports` has one of fio's `jobs` for each drive, from the section `first` on.
pub fn read_sample(
    reports: &[Value],
    first: usize,
    workload: &Workload,
    directory: &Path,
) -> Result<Sample> {
    let group =
        |(section, report)| Ok(Group { report, logged_ios: logged_ios(directory, section)? });
    let groups: Vec<_> = (first..).zip(reports).map(group).collect::<Result<_>>()?;
    let total = load(&groups, workload);
    let drives = groups.chunks(1).map(|group| load(group, workload)).collect();
    let cpu_ns: f64 = reports.iter().map(cpu_ns).sum();
    Ok(Sample {
        seed: workload.seed,
        cpu_ns_per_io: (total.ios() > 0).then(|| cpu_ns / total.ios() as f64),
        total,
        drives,
        ..Sample::default()
    })
}

/// The figures of these groups together.
fn load(groups: &[Group], workload: &Workload) -> Load {
    let runtimes = groups.iter().flat_map(|it| DIRECTIONS.map(|way| &it.report[way]["runtime"]));
    let seconds = runtimes.map(number).fold(0.0, f64::max) / 1e3;
    let [read, write, trim] = [0, 1, 2].map(|direction| side(groups, direction, workload, seconds));
    let in_second =
        |second: usize| read.series[second] + write.series[second] + trim.series[second];
    let mut load = Load {
        seconds,
        series: (0..read.series.len()).map(in_second).collect(),
        read,
        write,
        trim,
        flush: flushes(groups, seconds),
        errors: groups.iter().filter(|group| group.report["error"] != 0).count() as u64,
        ..Load::default()
    };
    load.rate = workload.rate_iops.map(|iops_per_job| {
        load.estimate_rate(AskedRate {
            iops_per_job,
            jobs: workload.numjobs * groups.len(),
            process: workload.rate_process,
            runtime_seconds: workload.runtime.map(|runtime| runtime.as_secs_f64()),
        })
    });
    load
}

fn per_second(amount: u64, seconds: f64) -> f64 {
    if seconds > 0.0 { amount as f64 / seconds } else { 0.0 }
}

fn flushes(groups: &[Group], seconds: f64) -> DirectionFigures {
    let mut tally = Tally::default();
    groups.iter().for_each(|group| tally.add(&latencies(&group.report["sync"]["lat_ns"])));
    let (ios, latency_ns) = (tally.ios, tally.latency());
    DirectionFigures { ios, iops: per_second(ios, seconds), latency_ns, ..Default::default() }
}

fn side(groups: &[Group], direction: usize, workload: &Workload, seconds: f64) -> DirectionFigures {
    let reports = || groups.iter().map(|group| &group.report[DIRECTIONS[direction]]);
    let mut tally = Tally::default();
    reports().for_each(|report| tally.add(&latencies(&report["lat_ns"])));
    let bytes: u64 = reports().map(|report| number(&report["io_bytes"]) as u64).sum();
    let ios = if workload.bssplit.is_some() { tally.ios } else { bytes / workload.bs };
    let [iops, bytes_per_second] = [ios, bytes].map(|amount| per_second(amount, seconds));

    // fio logs nothing for a second without I/O, nor for the last one, which gets the remainder.
    let (lengths, mut left) = (interval_lengths(seconds), ios as f64);
    let interval = |(second, length): (usize, &f64)| {
        let logged = groups.iter().filter_map(|group| group.logged_ios[direction].get(second));
        let ios = if second + 1 == lengths.len() { left } else { logged.sum::<f64>().min(left) };
        left -= ios;
        (ios / length).round().abs()
    };
    let series = lengths.iter().enumerate().map(interval).collect();
    let latency_ns = tally.latency();
    let service_latency_ns = workload.rate_iops.and(latency_ns);
    DirectionFigures { ios, iops, bytes_per_second, latency_ns, service_latency_ns, series }
}

/// From the histogram of `json+`, since the percentiles of several drives cannot be added up.
pub fn latencies(report: &Value) -> Tally {
    let mut tally = Tally::default();
    for (latency_ns, ios) in report["bins"].as_object().into_iter().flatten() {
        tally.record(latency_ns.parse().unwrap_or(0), number(ios) as u64);
    }
    if tally.ios > 0 {
        let [min, mean, max] = ["min", "mean", "max"].map(|key| number(&report[key]));
        tally.set_exact(min as u64, mean, max as u64);
    }
    tally
}

/// Adds up a drive's logs, whose lines have a time in milliseconds, the IOPS of the second before
/// it, and a direction.
fn logged_ios(directory: &Path, section: usize) -> Result<[Vec<f64>; 3]> {
    let (mut series, prefix) = ([const { Vec::new() }; 3], format!("{}_", job_name(section)));
    let files = fs::read_dir(directory)?.flatten();
    for log in files.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix)) {
        for line in fs::read_to_string(log.path())?.lines() {
            let mut fields = line.split(',').map(|field| field.trim().parse().unwrap_or(0.0));
            let [milliseconds, iops, direction]: [f64; 3] =
                std::array::from_fn(|_| fields.next().unwrap_or(0.0));
            let second = ((milliseconds / 1e3).round() as usize).checked_sub(1);
            if let Some((series, second)) = series.get_mut(direction as usize).zip(second) {
                series.resize(series.len().max(second + 1), 0.0);
                series[second] += iops;
            }
        }
    }
    Ok(series)
}
