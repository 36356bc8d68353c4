//! Whether a case was measured as its profile asked. A baseline is held to this too.

use vroom_workload::counted;

use crate::results::{
    case::CaseResult,
    sample::{Load, critical_warnings},
    verdict::{Check, Status},
};

/// Why there are no figures to judge.
pub fn lack_of_figures(case: &CaseResult) -> Option<Check> {
    if let Some(failure) = &case.failure {
        return Some(Check::plain(Status::Error, failure));
    }
    if case.counted_samples().is_empty() {
        return Some(Check::plain(Status::Missing, "it was not measured"));
    }
    let is_idle = |load: &Load| load.ios() == 0 || load.iops(None) <= 0.0;
    let idle = case.each_drive().chain([None]).find(|&drive| loads(case, drive).any(is_idle))?;
    let message = about(case, idle, "a repeat was too short to measure any I/O");
    Some(Check::plain(Status::Missing, message))
}

/// What makes the figures unfit to pass.
pub fn flaws(case: &CaseResult) -> Vec<Check> {
    let failed = |message| Check::plain(Status::Failed, message);
    let errors = case.samples.iter().map(|it| it.total.errors).fold(0, u64::saturating_add);
    let mut flaws = Vec::new();
    flaws.extend((errors > 0).then(|| failed(format!("it had {}", counted(errors, "error")))));
    for drive in case.each_drive() {
        flaws.extend(critical_warning(case, drive).map(failed));
    }
    // Where the drives are known, the total misses its rate only if one of them does.
    let rated = if case.has_each_drive() { case.each_drive().collect() } else { vec![None] };
    // A sweep towards the most that a drive can do is there to find where it falls behind.
    let may_miss = case.has_rate_share() && !case.expect.has_limits();
    for drive in rated.into_iter().filter(|_| !may_miss) {
        let missed = loads(case, drive).find_map(|load| load.rate.filter(|rate| rate.missed));
        flaws.extend(missed.map(|missed| {
            failed(about(case, drive, &format!("a repeat missed the rate: {missed}")))
        }));
    }
    if case.steady_state.is_some_and(|state| !state.counts_as_reached()) {
        let rounds = counted(case.samples.len() as u64, "round");
        let message = format!("steady state was not reached in {rounds}");
        flaws.push(Check::plain(Status::Inconclusive, message));
    }
    flaws
}

fn loads(case: &CaseResult, drive: Option<usize>) -> impl Iterator<Item = &Load> {
    case.counted_samples().iter().filter_map(move |sample| sample.load(drive))
}

fn about(case: &CaseResult, drive: Option<usize>, message: &str) -> String {
    drive.map_or(message.into(), |index| format!("{}: {message}", case.drive_name(index)))
}

fn critical_warning(case: &CaseResult, drive: Option<usize>) -> Option<String> {
    let states = case.samples.iter().filter_map(|sample| sample.states.get(drive.unwrap_or(0)));
    let logs = states.flat_map(|state| [&state.smart_before, &state.smart_after]);
    let bits = logs.filter_map(|log| log.get("critical_warning")).fold(0, |all, it| all | it);
    let warnings = critical_warnings(bits);
    let message = format!("the drive has a critical warning: {}", warnings.join("; "));
    (!warnings.is_empty()).then(|| about(case, drive, &message))
}
