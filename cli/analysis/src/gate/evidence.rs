//! Whether a case was measured as its profile asked. A baseline must pass these checks too.

use vroom_base::units::counted;
use vroom_results::{CaseResult, Check, Status, Workload, critical_warnings};

/// Why the case has no figures to judge, or `None` if it has some.
pub fn lack_of_figures(case: &CaseResult) -> Option<Check> {
    if let Some(failure) = &case.failure {
        return Some(Check::plain(Status::Error, failure));
    }
    if case.counted_samples().is_empty() {
        return Some(Check::plain(Status::Missing, "it was not measured"));
    }
    let has_idle_repeat =
        |&drive: &Option<usize>| case.counted_samples().iter().any(|sample| sample.is_idle(drive));
    let idle = case.each_drive().chain([None]).find(has_idle_repeat)?;
    let message = about(case, idle, "a repeat was too short to measure any I/O");
    Some(Check::plain(Status::Missing, message))
}

/// Everything that keeps a case from passing, whatever its limits and its baseline.
pub fn flaws(case: &CaseResult) -> Vec<Check> {
    let failed = |message| Check::plain(Status::Failed, message);
    let errors = case.loads(None).map(|load| load.errors).fold(0, u64::saturating_add);
    let mut flaws: Vec<_> = super::imported::shortfalls(case).collect();
    flaws.extend((errors > 0).then(|| failed(format!("it had {}", counted(errors, "error")))));
    for drive in case.each_drive() {
        flaws.extend(critical_warning(case, drive).map(failed));
    }
    // The total misses its rate only if a drive does, so check the drives where their figures are
    // known.
    let rated = if case.has_each_drive() { case.each_drive().collect() } else { vec![None] };
    // A sweep over `rate_share` is meant to find where the drive falls behind, so it may miss its
    // rate.
    let may_miss = case.settings.workload().and_then(Workload::rate_share).is_some()
        && !case.expect.has_limits();
    for drive in rated.into_iter().filter(|_| !may_miss) {
        let missed = case
            .counted_samples()
            .iter()
            .find_map(|sample| sample.rate(drive).filter(|rate| rate.missed));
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

/// Starts a message with the name of the drive, if the case has several.
fn about(case: &CaseResult, drive: Option<usize>, message: &str) -> String {
    drive.map_or(message.into(), |index| format!("{}: {message}", case.drive_name(index)))
}

fn critical_warning(case: &CaseResult, drive: Option<usize>) -> Option<String> {
    let states = case.samples.iter().filter_map(|sample| sample.state(drive.unwrap_or(0)));
    let logs = states.flat_map(|state| [&state.smart_before, &state.smart_after]);
    let bits = logs.filter_map(|log| log.get("critical_warning")).fold(0, |all, bits| all | bits);
    let warnings = critical_warnings(bits);
    let message = format!("the drive has a critical warning: {}", warnings.join("; "));
    (!warnings.is_empty()).then(|| about(case, drive, &message))
}
