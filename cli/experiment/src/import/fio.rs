//! What fio prints with `--output-format=json` or `json+`, for jobs that are not ours.

use std::{
    collections::HashMap,
    time::{Duration, UNIX_EPOCH},
};

use serde_json::Value;
use vroom::DeviceName;
use vroom_workload::{Description, Latency, QueueChoices, Tally, Warning};

use crate::{
    fio::figures::{cpu_ns, latencies, number},
    results::{
        case::{CaseResult, DriveRecord, Scatter, Settings},
        file::Unreadable,
        run::Results,
        sample::{DirectionFigures, Load, Sample},
    },
};

/// Every report has it.
pub const MARK: &str = "\"fio version\"";
/// The end of the year 9999, beyond which a time has no RFC 3339 form.
const MAX_TIMESTAMP: u64 = 253_402_300_799;
/// Options that say nothing of the work that a job does.
const INCIDENTAL: [&str; 12] = [
    "name",
    "description",
    "filename",
    "directory",
    "randseed",
    "write_bw_log",
    "write_iops_log",
    "write_lat_log",
    "write_hist_log",
    "write_iolog",
    "vroom_counts",
    "destroy",
];

fn damaged(why: &str) -> Unreadable {
    Unreadable::Damaged(why.into())
}

pub fn parse(text: &str) -> Result<Results, Unreadable> {
    let report = last_report(text)?;
    let started = start_of(&report).ok_or_else(|| damaged("fio's report has no timestamp"))?;
    // Clones of a job, by `numjobs`, are reported one by one unless it has `group_reporting`.
    let (mut groups, mut places) = (Vec::<Vec<&Value>>::new(), HashMap::new());
    for job in jobs(&report).filter(|job| job["jobname"] != "All clients") {
        let key = ["jobname", "groupid", "hostname", "job options"].map(|it| job[it].to_string());
        let place = *places.entry(key).or_insert(groups.len());
        groups.resize(groups.len().max(place + 1), Vec::new());
        groups[place].push(job);
    }
    if groups.is_empty() {
        return Err(damaged("fio's report has no jobs"));
    }
    let mut cases: Vec<_> =
        groups.iter().map(|jobs| case(jobs, &report["global options"])).collect();
    let mut uses = HashMap::new();
    for case in &mut cases {
        let count = uses.entry(case.name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count > 1 {
            case.name = format!("{} ({count})", case.name);
        }
        case.workload_name = case.name.clone();
    }
    let started = UNIX_EPOCH + Duration::from_secs(started);
    Ok(Results {
        name: "fio".into(),
        imported_from: Some(report["fio version"].as_str().unwrap_or("fio").into()),
        started: humantime::format_rfc3339_seconds(started).to_string(),
        complete: true,
        cases,
        ..Results::default()
    })
}

/// fio puts notes before its report, and other formats around it. With `--status-interval` it
/// prints many, of which the last has the totals.
fn last_report(text: &str) -> Result<Value, Unreadable> {
    let (mut rest, mut last) = (text.trim_start(), None::<Value>);
    while let Some(start) = if rest.starts_with('{') { Some(0) } else { rest.find("\n{") } {
        let mut stream = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Value>();
        let Some(report) = stream.next().transpose()? else { break };
        rest = &rest[start + stream.byte_offset()..];
        let starts = last.as_ref().and_then(start_of).zip(start_of(&report));
        // Both the timestamp and the elapsed time are rounded to seconds.
        if starts.is_some_and(|(earlier, this)| earlier.abs_diff(this) > 2) {
            return Err(damaged("it has several runs of fio, where each needs a file of its own"));
        }
        last = Some(report);
    }
    last.filter(|report| report.get("fio version").is_some()).ok_or(Unreadable::Foreign)
}

fn jobs(report: &Value) -> impl Iterator<Item = &Value> {
    ["jobs", "client_stats"].into_iter().filter_map(|key| report[key].as_array()).flatten()
}

/// In seconds since 1970. The timestamp is that of the end.
fn start_of(report: &Value) -> Option<u64> {
    let elapsed = jobs(report).filter_map(|job| job["elapsed"].as_u64()).max().unwrap_or(0);
    Some(report["timestamp"].as_u64().filter(|&end| end <= MAX_TIMESTAMP)?.saturating_sub(elapsed))
}

fn case(jobs: &[&Value], global_options: &Value) -> CaseResult {
    let first = jobs[0];
    let options = [global_options, &first["job options"]].into_iter().filter_map(Value::as_object);
    let mut settings: Settings = options.flatten().map(|(k, v)| (k.clone(), v.clone())).collect();
    let place = ["directory", "filename"].iter().filter_map(|&key| settings.get(key)?.as_str());
    let place: Vec<_> = first["hostname"].as_str().into_iter().chain(place).collect();
    let drive = drive(place.join(" "));
    let emulated = is_on_emulator(&settings).then(|| Warning::Emulated.to_string());
    settings.retain(|key, _| !INCIDENTAL.contains(&key.as_str()));

    // With unified_rw_reporting, there are only the figures of all directions together.
    let is_unified = first.get("read").is_none();
    let directions = if is_unified { &["mixed"][..] } else { &["read", "write", "trim"] };
    let reports = || jobs.iter().flat_map(|job| directions.iter().map(move |way| &job[way]));
    let failed = jobs.iter().filter_map(|job| job["error"].as_i64().filter(|&code| code != 0));
    let total = Load {
        seconds: reports().map(|report| number(&report["runtime"])).fold(0.0, f64::max) / 1e3,
        read: side(jobs, directions[0]),
        write: side(jobs, "write"),
        trim: side(jobs, "trim"),
        errors: failed.clone().count() as u64,
        ..Load::default()
    };
    let has_histograms = reports().any(|report| timing(report).get("bins").is_some());
    let warnings = [
        (is_unified, "fio has added up the directions, which are shown as reads"),
        (
            jobs.len() > 1 && !has_histograms,
            "each percentile is that of the slowest job; for those of all, use group_reporting or json+",
        ),
    ];
    let warnings = warnings.iter().filter(|it| it.0).map(|it| it.1.into());
    let cpu_ns: f64 = jobs.iter().map(|job| cpu_ns(job)).sum();
    let error = |code| std::io::Error::from_raw_os_error(code as i32);
    CaseResult {
        name: first["jobname"].as_str().unwrap_or_default().into(),
        settings,
        failure: failed.map(|code| format!("fio's job has failed: {}", error(code))).next(),
        warnings: emulated.into_iter().chain(warnings).collect(),
        drives: vec![drive],
        scatter_within: scatter(reports().filter(|it| number(&it["total_ios"]) > 0.0).collect()),
        samples: vec![Sample {
            cpu_ns_per_io: (total.ios() > 0).then(|| cpu_ns / total.ios() as f64),
            total,
            ..Sample::default()
        }],
        ..CaseResult::default()
    }
}

/// To any engine but ours, `emu` is the name of a file.
fn is_on_emulator(options: &Settings) -> bool {
    let text = |key: &str| options.get(key).and_then(Value::as_str);
    let names = text("replay_redirect").or(text("filename")).unwrap_or_default();
    let is_emulator = |name: &str| name.parse().is_ok_and(|it: DeviceName| it.is_emulated());
    text("ioengine").is_some_and(|engine| engine.contains("vroom"))
        && names.replace("\\:", ".").split(':').any(is_emulator)
}

/// fio records only the name of a job's file, which therefore stands for the serial number.
fn drive(file: String) -> DriveRecord {
    DriveRecord {
        description: Description {
            device: file.clone(),
            serial: file,
            model: String::new(),
            firmware: String::new(),
            backend: "fio".into(),
            page_size: None,
        },
        queues: QueueChoices::of(None, 0),
        nsid: 0,
        block_size: 0,
        size: 0,
        link: None,
        numa_node: None,
        local_cpus: None,
        node_cpus: None,
        iommu_mode: None,
    }
}

fn side(jobs: &[&Value], direction: &str) -> DirectionFigures {
    let reports = || jobs.iter().map(|job| &job[direction]);
    let sum = |key: &str| reports().map(|report| number(&report[key])).sum::<f64>();
    let timings: Vec<_> = reports().map(timing).filter(|it| number(&it["mean"]) > 0.0).collect();
    let mut tally = Tally::default();
    timings.iter().for_each(|timing| tally.add(&latencies(timing)));
    DirectionFigures {
        ios: sum("total_ios") as u64,
        iops: sum("iops"),
        bytes_per_second: sum("bw_bytes"),
        latency_ns: tally.latency().or_else(|| slowest(&timings)),
        ..DirectionFigures::default()
    }
}

/// The latencies that have percentiles: by default those of completion, without the submission.
fn timing(report: &Value) -> &Value {
    let with_percentiles = ["lat_ns", "clat_ns"].map(|key| &report[key]);
    with_percentiles
        .into_iter()
        .find(|it| it.get("percentile").is_some())
        .unwrap_or(&report["lat_ns"])
}

/// Percentiles cannot be added up.
fn slowest(timings: &[&Value]) -> Option<Latency> {
    let highest = |pick: &dyn Fn(&Value) -> &Value| {
        timings.iter().map(|timing| number(pick(timing))).fold(0.0, f64::max)
    };
    let at = |percent: f64| highest(&|it| &it["percentile"][format!("{percent:.6}")]) as u64;
    Some(Latency {
        min: timings.iter().map(|timing| number(&timing["min"]) as u64).min()?,
        mean: highest(&|it| &it["mean"]),
        max: highest(&|it| &it["max"]) as u64,
        p50: at(50.0),
        p90: at(90.0),
        p95: at(95.0),
        p99: at(99.0),
        p99_9: at(99.9),
        p99_99: at(99.99),
        p99_999: at(99.999),
    })
}

/// From fio's own samples of the IOPS. Jobs and directions are taken to rise and fall together.
fn scatter(reports: Vec<&Value>) -> Option<Scatter> {
    /// The default of `iopsavgtime`.
    const INTERVAL_MS: f64 = 500.0;
    let sum = |key: &str| reports.iter().map(|report| number(&report[key])).sum::<f64>();
    // With group_reporting, every job's samples are counted.
    let intervals =
        |it: &&Value| number(&it["iops_samples"]).min(number(&it["runtime"]) / INTERVAL_MS);
    let count = reports.iter().map(intervals).reduce(f64::min)? as usize;
    (sum("iops_mean") > 0.0)
        .then(|| Scatter { deviation: sum("iops_stddev") / sum("iops_mean"), count })
}
