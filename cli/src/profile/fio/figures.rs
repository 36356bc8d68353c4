//! What fio has measured, from its JSON and its logs.

use std::{fs, path::Path};

use anyhow::Result;
use serde_json::Value;

use crate::{
    profile::{
        measure::Outcome,
        results::{Sample, Side},
    },
    workload::{Latency, Workload},
};

pub const PERCENTILES: [&str; 7] = ["50", "90", "95", "99", "99.9", "99.99", "99.999"];

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

pub fn outcome_of(job: &Value, workload: &Workload, log: &str, series: Vec<f64>) -> Outcome {
    let [read, write] = [&job["read"], &job["write"]].map(|side| {
        let (latency, ios) = (&side["lat_ns"], number(&side["io_bytes"]) as u64 / workload.bs);
        let [p50, p90, p95, p99, p99_9, p99_99, p99_999] = PERCENTILES.map(|percent| {
            number(
                &latency["percentile"][format!("{:.6}", percent.parse::<f64>().expect("a number"))],
            ) as u64
        });
        let [min, mean, max] = ["min", "mean", "max"].map(|key| number(&latency[key]));
        let latency_ns = (ios > 0 && max > 0.0).then_some(Latency {
            min: min as u64,
            mean,
            max: max as u64,
            p50,
            p90,
            p95,
            p99,
            p99_9,
            p99_99,
            p99_999,
        });
        Side {
            ios,
            iops: number(&side["iops"]),
            bytes_per_second: number(&side["bw_bytes"]),
            latency_ns,
        }
    });
    // What our engine has noted: each job's retries, and each drive's resets so far.
    let noted = |word: &'static str| {
        log.lines().filter_map(move |line| {
            line.strip_prefix("vroom: ")?
                .strip_prefix(word)?
                .split([';', ' '])
                .next()?
                .parse::<u64>()
                .ok()
        })
    };
    let cpu_ns = (number(&job["usr_cpu"]) + number(&job["sys_cpu"])) / 100.0
        * number(&job["job_runtime"])
        * 1e6;
    let sample = Sample {
        seed: workload.seed,
        seconds: number(&job["read"]["runtime"]).max(number(&job["write"]["runtime"])) / 1e3,
        cpu_ns_per_io: Some(read.ios + write.ios)
            .filter(|&ios| ios > 0)
            .map(|ios| cpu_ns / ios as f64),
        retries: noted("retries: ").sum(),
        resets: noted("resets: ").max().unwrap_or(0),
        read,
        write,
        series,
        ..Sample::default()
    };
    Outcome { sample, warnings: Vec::new(), failure: None }
}

/// Adds up the jobs' logs, whose lines start with a time in milliseconds and the IOPS until then.
pub fn series(directory: &Path) -> Result<Vec<f64>> {
    let mut series = Vec::new();
    for log in fs::read_dir(directory)?
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("series"))
    {
        for line in fs::read_to_string(log.path())?.lines() {
            let mut fields =
                line.split(',').map(|field| field.trim().parse::<f64>().unwrap_or(0.0));
            let (second, iops) = (
                (fields.next().unwrap_or(0.0) / 1e3).round() as usize,
                fields.next().unwrap_or(0.0),
            );
            if let Some(index) = second.checked_sub(1) {
                series.resize(series.len().max(second), 0.0);
                series[index] += iops;
            }
        }
    }
    Ok(series)
}
