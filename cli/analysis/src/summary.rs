//! A case's figures, averaged over its repeats.

use vroom_results::{CaseResult, EventKind, Measure, Scope, Statistic, Summary};

use crate::statistics::{margin, mean};

/// A case's figures averaged over its repeats, for one drive or, if `drive` is `None`, for the
/// total. Returns `None` if the case has no repeats.
pub fn summarise(case: &CaseResult, drive: Option<usize>) -> Option<Summary> {
    let scope = Scope::of_drive(drive);
    let iops = case.values(scope, Measure::Iops).filter(|values| !values.is_empty())?;
    let samples = || case.counted_samples().iter();
    let mean_of = |measure| {
        mean(&Vec::from_iter(samples().map(|sample| sample.value(scope, measure).unwrap_or(0.0))))
    };
    let cpu_ns: Option<Vec<_>> = samples().map(|sample| sample.load(None)?.cpu_ns_per_io).collect();
    Some(Summary {
        iops: mean(&iops),
        iops_margin: margin(&iops),
        bytes_per_second: mean_of(Measure::Bandwidth),
        mean_ns: mean_of(Measure::Latency(Statistic::Mean)),
        p50_ns: mean_of(Measure::Latency(Statistic::P50)),
        p99_ns: mean_of(Measure::Latency(Statistic::P99)),
        p99_9_ns: mean_of(Measure::Latency(Statistic::P99_9)),
        cpu_ns_per_io: cpu_ns.filter(|_| drive.is_none()).map(|values| mean(&values)),
        retries: case.count_events(drive, EventKind::Retry),
        resets: case.count_events(drive, EventKind::Reset),
    })
}
