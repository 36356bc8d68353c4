//! Turns a report of `fio --output-format=json` or `json+` into results, with a case for each job.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, UNIX_EPOCH},
};

use serde_json::{Value, json};
use vroom_results::{
    CaseResult, Description, DiskSample, DriveRecord, Figures, Latency, Load, Results, Scatter,
    Settings, Tally, Unreadable, Warning,
};

use super::fio_json::{cpu_ns, fio_latencies, number};

/// Text that every report of fio contains.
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
    // Without `group_reporting`, fio reports each of a job's `numjobs` clones by itself.
    let mut groups = Vec::<Vec<&Value>>::new();
    let mut places = HashMap::new();
    for job in jobs(&report).filter(|job| job["jobname"] != "All clients") {
        let key = ["jobname", "groupid", "hostname", "job options"].map(|key| job[key].to_string());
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

/// Finds the last JSON report in `text`. fio prints notes and other formats around its JSON. With
/// `--status-interval` it prints many reports, and the last has the totals.
fn last_report(text: &str) -> Result<Value, Unreadable> {
    let mut rest = text.trim_start();
    let mut last = None::<Value>;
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

/// The start of the run, in seconds since 1970. fio's timestamp is the time of the report.
fn start_of(report: &Value) -> Option<u64> {
    let elapsed = jobs(report).filter_map(|job| job["elapsed"].as_u64()).max().unwrap_or(0);
    Some(report["timestamp"].as_u64().filter(|&end| end <= MAX_TIMESTAMP)?.saturating_sub(elapsed))
}

fn case(jobs: &[&Value], global_options: &Value) -> CaseResult {
    let first = jobs[0];
    let options = [global_options, &first["job options"]].into_iter().filter_map(Value::as_object);
    let mut settings = default_options();
    settings.extend(options.flatten().map(|(key, value)| (key.clone(), value.clone())));
    let place = ["directory", "filename"].iter().filter_map(|&key| settings.get(key)?.as_str());
    let place: Vec<_> = first["hostname"].as_str().into_iter().chain(place).collect();
    let drive = drive(place.join(" "));
    let emulated = is_on_emulator(&settings).then(|| Warning::Emulated.to_string());
    settings.retain(|key, _| !INCIDENTAL.contains(&key.as_str()));

    // With unified_rw_reporting, there are only the figures of all directions together.
    let is_unified = first.get("read").is_none();
    let directions = if is_unified { &["mixed"][..] } else { &["read", "write", "trim"] };
    let reports =
        || jobs.iter().flat_map(|job| directions.iter().map(move |direction| &job[direction]));
    let failed = jobs.iter().filter_map(|job| job["error"].as_i64().filter(|&code| code != 0));
    let total = Load {
        seconds: reports().map(|report| number(&report["runtime"])).fold(0.0, f64::max) / 1e3,
        read: figures(jobs, directions[0]),
        write: figures(jobs, "write"),
        trim: figures(jobs, "trim"),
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
    let warnings =
        warnings.iter().filter(|(applies, _)| *applies).map(|&(_, warning)| warning.into());
    let cpu_ns: f64 = jobs.iter().map(|job| cpu_ns(job)).sum();
    let error = |code| std::io::Error::from_raw_os_error(code as i32);
    CaseResult {
        name: first["jobname"].as_str().unwrap_or_default().into(),
        settings: Settings::Fio(settings),
        failure: failed.map(|code| format!("fio's job has failed: {}", error(code))).next(),
        warnings: emulated.into_iter().chain(warnings).collect(),
        drives: vec![drive],
        scatter_within: scatter(
            reports().filter(|report| number(&report["total_ios"]) > 0.0).collect(),
        ),
        samples: vec![
            DiskSample::of_one_drive(Load {
                cpu_ns_per_io: (total.ios() > 0).then(|| cpu_ns / total.ios() as f64),
                ..total
            })
            .into(),
        ],
        ..CaseResult::default()
    }
}

/// Whether the job ran on the emulator. For any engine but ours, `emu` is just a file name.
fn is_on_emulator(options: &BTreeMap<String, Value>) -> bool {
    let text = |key: &str| options.get(key).and_then(Value::as_str);
    let names = text("replay_redirect").or(text("filename")).unwrap_or_default();
    let is_emulator = |name: &str| {
        name.split(',').next().is_some_and(|head| head.trim().eq_ignore_ascii_case("emu"))
    };
    text("ioengine").is_some_and(|engine| engine.contains("vroom"))
        && names.replace("\\:", ".").split(':').any(is_emulator)
}

/// fio's defaults for some options, so that a job that spells one out is comparable with a job that
/// does not. Levels that vroom 0.2.0 accepted from fio's reports have these keys too.
fn default_options() -> BTreeMap<String, Value> {
    let defaults = [
        ("rate_process", json!("linear")),
        ("bssplit", json!(null)),
        ("random_distribution", json!("random")),
        ("fsync", json!(null)),
        ("fua", json!(false)),
        ("plids", json!([])),
    ];
    defaults.map(|(key, value)| (key.into(), value)).into()
}

/// fio records only the name of a job's file, so that name stands in for the serial number.
fn drive(file: String) -> DriveRecord {
    let description = Description {
        device: file.clone(),
        serial: file,
        backend: "fio".into(),
        ..Description::default()
    };
    DriveRecord { description, ..DriveRecord::default() }
}

fn figures(jobs: &[&Value], direction: &str) -> Figures {
    let reports = || jobs.iter().map(|job| &job[direction]);
    let sum = |key: &str| reports().map(|report| number(&report[key])).sum::<f64>();
    let timings: Vec<_> =
        reports().map(timing).filter(|report| number(&report["mean"]) > 0.0).collect();
    let mut tally = Tally::default();
    timings.iter().for_each(|timing| tally.add(&fio_latencies(timing)));
    Figures {
        ios: sum("total_ios") as u64,
        iops: sum("iops"),
        bytes_per_second: sum("bw_bytes"),
        latency_ns: tally.latency().or_else(|| slowest(&timings)),
        ..Figures::default()
    }
}

/// The latencies for which fio gives percentiles. By default those are the completion latencies,
/// which leave out submission.
fn timing(report: &Value) -> &Value {
    let with_percentiles = ["lat_ns", "clat_ns"].map(|key| &report[key]);
    with_percentiles
        .into_iter()
        .find(|report| report.get("percentile").is_some())
        .unwrap_or(&report["lat_ns"])
}

/// The worst value of each statistic among the jobs, because percentiles cannot be added up.
fn slowest(timings: &[&Value]) -> Option<Latency> {
    let highest = |pick: &dyn Fn(&Value) -> &Value| {
        timings.iter().map(|timing| number(pick(timing))).fold(0.0, f64::max)
    };
    let at =
        |percent: f64| highest(&|report| &report["percentile"][format!("{percent:.6}")]) as u64;
    Some(Latency {
        min: timings.iter().map(|timing| number(&timing["min"]) as u64).min()?,
        mean: highest(&|report| &report["mean"]),
        max: highest(&|report| &report["max"]) as u64,
        p50: at(50.0),
        p90: at(90.0),
        p95: at(95.0),
        p99: at(99.0),
        p99_9: at(99.9),
        p99_99: at(99.99),
        p99_999: at(99.999),
    })
}

/// How much the IOPS varied, from fio's own samples. Jobs and directions are assumed to rise and
/// fall together.
fn scatter(reports: Vec<&Value>) -> Option<Scatter> {
    /// The default of `iopsavgtime`.
    const INTERVAL_MS: f64 = 500.0;
    let sum = |key: &str| reports.iter().map(|report| number(&report[key])).sum::<f64>();
    // With `group_reporting`, `iops_samples` counts the samples of all jobs, so the runtime caps
    // it.
    let intervals = |report: &&Value| {
        number(&report["iops_samples"]).min(number(&report["runtime"]) / INTERVAL_MS)
    };
    let count = reports.iter().map(intervals).reduce(f64::min)? as usize;
    (sum("iops_mean") > 0.0)
        .then(|| Scatter { deviation: sum("iops_stddev") / sum("iops_mean"), count })
}
