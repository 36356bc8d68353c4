//! Checks a case against its absolute limits.

use vroom_base::units::counted;
use vroom_results::{Bound, CaseResult, Check, Measure, Scope, Statistic, Status, Summary};

use crate::{statistics::mean, summary::summarise};

/// Why no latency limit can be checked if the case has a rate, and its latencies do not start when
/// an I/O was due.
pub const ONLY_SERVICE_TIME: &str =
    "is only service time, which leaves out the wait of the I/Os that were due in a stall";

pub fn checks(case: &CaseResult) -> Vec<Check> {
    if !case.has_each_drive() {
        let message = "these results have only the sum of their drives; measure again";
        return vec![Check::plain(Status::Missing, message)];
    }
    let bounds = case.scoped(&case.expect).into_iter().flat_map(|(scope, limits)| {
        limits.bounds().map(move |(measure, limit)| check_bound(case, scope, measure, limit))
    });
    bounds.chain(retries(case)).collect()
}

fn passed_if(holds: bool, message: String) -> Check {
    Check::plain(if holds { Status::Passed } else { Status::Failed }, message)
}

/// The one value that stands for all repeats, or why there is none.
fn measured(case: &CaseResult, scope: Scope, measure: Measure) -> Result<f64, &'static str> {
    match (measure, case.values(scope, measure)) {
        (Measure::Latency(_), _) if case.has_service_time_only() => Err(ONLY_SERVICE_TIME),
        (Measure::Consistency, None) => {
            Err("needs two seconds of I/O in each repeat; measure longer")
        }
        (_, None) => Err("is unknown: a repeat was too short to measure any such I/O"),
        // These two describe the worst moment, so the worst repeat counts.
        (Measure::Consistency, Some(values)) => {
            Ok(values.into_iter().fold(f64::INFINITY, f64::min))
        }
        (Measure::Latency(Statistic::Max), Some(values)) => {
            Ok(values.into_iter().fold(0.0, f64::max))
        }
        (_, Some(values)) => Ok(mean(&values)),
    }
}

fn check_bound(case: &CaseResult, scope: Scope, measure: Measure, limit: f64) -> Check {
    let figure = case.figure_name(scope, &measure.name());
    let measured = match measured(case, scope, measure) {
        Ok(value) => value,
        Err(why) => return Check::plain(Status::Missing, format!("{figure} {why}")),
    };
    let holds = if measure.is_latency() { measured <= limit } else { measured >= limit };
    let relation = match (measure.is_latency(), holds) {
        (true, true) => "within the limit",
        (true, false) => "above the limit",
        (false, true) => "at or above the minimum",
        (false, false) => "below the minimum",
    };
    let message =
        format!("{figure} {} is {relation} of {}", measure.show(measured), measure.show(limit));
    Check {
        bound: Some(Bound { figure, scope, measure, limit, measured }),
        ..passed_if(holds, message)
    }
}

/// A check for each drive, and for the total, that had any retry or reset.
fn retries(case: &CaseResult) -> Vec<Check> {
    let per_drive = case.each_drive().map(|drive| (drive, case.expect.each.max_retries));
    let total = case.expect.total.iter().map(|total| (None, total.max_retries));
    let check = |(drive, limit): (Option<usize>, Option<u64>)| {
        let limit = limit?;
        let Summary { retries, resets, .. } = summarise(case, drive)?;
        let message = format!(
            "{} sent again, with {}; max_retries is {limit}",
            case.figure_name(Scope::of_drive(drive), &counted(retries, "command")),
            counted(resets, "reset"),
        );
        (retries.max(resets) > 0).then(|| passed_if(retries.max(resets) <= limit, message))
    };
    per_drive.chain(total).filter_map(check).collect()
}
