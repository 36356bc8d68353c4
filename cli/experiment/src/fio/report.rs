//! Reads what fio measured on one drive, from its JSON report and its IOPS logs.

use std::{fs, path::Path};

use anyhow::Result;
use serde_json::Value;
use vroom_analysis::{cpu_ns, fio_latencies, number};
use vroom_results::{Counts, KINDS_OF_IO, Snapshot, Tally, Workload};

/// fio's names for the operations that count as I/O, in the order of `Operation`.
const DIRECTIONS: [&str; KINDS_OF_IO] = ["read", "write", "trim"];

/// The name of the job section for one workload on one drive. Its logs start with that name too.
pub fn job_name(section: usize) -> String {
    format!("drive{section}")
}

/// The counts of one drive. `group` is the entry in fio's `jobs` for that drive's section.
pub fn read_counts(
    group: &Value,
    section: usize,
    workload: &Workload,
    directory: &Path,
) -> Result<Counts> {
    let runtime_ms = DIRECTIONS.map(|direction| number(&group[direction]["runtime"]));
    let seconds = runtime_ms.into_iter().fold(0.0, f64::max) / 1e3;
    let [read, write, trim] = DIRECTIONS.map(|direction| tally(&group[direction], workload));
    let mut counts = Counts {
        tallies: [read, write, trim, fio_latencies(&group["sync"]["lat_ns"])],
        elapsed_ns: (seconds * 1e9).round() as u64,
        cpu_ns: cpu_ns(group) as u64,
        errors: (group["error"] != 0).into(),
        ..Counts::default()
    };
    let ios = &counts.tallies[..KINDS_OF_IO];
    let min_latency_ns = ios.iter().filter_map(Tally::min_ns).max().unwrap_or(0);
    if let Some(rate) = workload.estimate_rate(1, seconds, min_latency_ns as f64, counts.ios()) {
        counts.due_ios = Some(rate.due_ios);
        // fio's latencies start when an I/O is sent, so they are service times.
        counts.service_tallies[..KINDS_OF_IO].clone_from_slice(ios);
    }

    let mut so_far = [Snapshot::default(); KINDS_OF_IO];
    for in_second in logged_ios(directory, section, seconds.ceil() as usize)? {
        for ((snapshot, logged), tally) in so_far.iter_mut().zip(in_second).zip(ios) {
            snapshot.ios = (snapshot.ios + logged).min(tally.ios);
        }
        counts.snapshots.push(so_far);
    }
    Ok(counts)
}

fn tally(report: &Value, workload: &Workload) -> Tally {
    let mut tally = fio_latencies(&report["lat_ns"]);
    tally.bytes = number(&report["io_bytes"]) as u64;
    // If all I/Os have the same size, derive the I/O count from the byte count, so that IOPS and
    // bandwidth agree.
    if workload.bssplit.is_none() {
        tally.ios = tally.bytes / workload.bs;
    }
    tally
}

/// The I/Os of each direction in each second, from the logs of all jobs of a section.
///
/// A line of a log has a time in milliseconds, the IOPS of the second before it, and a direction.
/// fio logs nothing for a second without I/O, nor for the last second.
fn logged_ios(directory: &Path, section: usize, seconds: usize) -> Result<Vec<[u64; KINDS_OF_IO]>> {
    let mut series = vec![[0; KINDS_OF_IO]; seconds];
    let prefix = format!("{}_", job_name(section));
    let files = fs::read_dir(directory)?.flatten();
    for log in files.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix)) {
        for line in fs::read_to_string(log.path())?.lines() {
            let mut fields = line.split(',').map(|field| field.trim().parse().unwrap_or(0.0));
            let [milliseconds, iops, direction]: [f64; 3] =
                std::array::from_fn(|_| fields.next().unwrap_or(0.0));
            let second = ((milliseconds / 1e3).round() as usize).checked_sub(1);
            if let Some(ios) =
                second.and_then(|second| series.get_mut(second)?.get_mut(direction as usize))
            {
                *ios += iops as u64;
            }
        }
    }
    Ok(series)
}
