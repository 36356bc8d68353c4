//! Turns what `bench -o json` printed into results with one case and one repeat.

use std::time::{SystemTime, UNIX_EPOCH};

use vroom_base::units::format_size;
use vroom_results::{
    BenchResult, BenchTarget, CaseResult, DiskSettings, FROM_BENCH, LatencyFrom, Results, Scatter,
    Settings, Setup, Unreadable, Warning, Workload, parse_document,
};

use crate::statistics::relative_deviation;

/// `file_time` stands in for the start of the run, if the run did not record it.
pub fn parse(text: &str, file_time: SystemTime) -> Result<Results, Unreadable> {
    let mut bench: BenchResult = parse_document(text)?;
    if bench.origin.started.is_empty() {
        bench.origin.started =
            humantime::format_rfc3339_seconds(file_time.max(UNIX_EPOCH)).to_string();
        bench
            .warnings
            .push(Warning::Text("vroom 0.1.0 recorded no time, so it is that of the file".into()));
    }
    let deviation_of = |target: &BenchTarget| {
        relative_deviation(&Vec::from_iter(
            target.load.intervals.iter().map(|second| second.iops()),
        ))
    };
    let deviation = bench
        .targets
        .iter()
        .map(deviation_of)
        .reduce(f64::max)
        .filter(|deviation| deviation.is_finite());
    let name = name(&bench.workload.keys);
    let mut case = CaseResult {
        workload_name: name.clone(),
        name,
        samples: vec![bench.sample().into()],
        latency_from: bench.totals.rate.map_or(LatencyFrom::Submission, |_| LatencyFrom::Due),
        settings: Settings::Disk(Box::new(DiskSettings {
            workload: bench.workload.keys,
            beside: None,
            setup: Setup { protection: bench.protection, ..Setup::default() },
        })),
        failure: bench.failure,
        warnings: bench.warnings.iter().map(ToString::to_string).collect(),
        drives: bench.targets.iter().map(BenchTarget::record).collect(),
        scatter_within: deviation
            .map(|deviation| Scatter { deviation, count: bench.totals.intervals.len() }),
        ..CaseResult::default()
    };
    case.upgrade();
    Ok(Results {
        name: "bench".into(),
        imported_from: Some(FROM_BENCH.into()),
        complete: !bench.interrupted,
        cases: vec![case],
        ..bench.origin.into()
    })
}

fn name(Workload { rw, bs, iodepth, numjobs, .. }: &Workload) -> String {
    let jobs = if *numjobs > 1 { format!(", {numjobs} jobs") } else { String::new() };
    format!("{} of {}, depth {iodepth}{jobs}", rw.name(), format_size(*bs))
}
