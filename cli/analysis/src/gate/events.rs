//! Checks a case's events against `max_retries` and `max_protocol_errors`. All events count, from
//! the opening of its drives to their closing.

use vroom_base::units::counted;
use vroom_results::{CaseResult, Check, EventKind, LimitGroup, Scope, Status};

/// Returns a check for each drive that had retries, resets, timeouts or protocol errors, and
/// likewise for the total over all drives.
pub fn checks(case: &CaseResult) -> Vec<Check> {
    let each = &case.expect.each;
    let total = case.expect.total.as_ref();
    let mut checks = Vec::new();
    let groups = case.remaining_drives().map(|drive| (drive, each));
    for (drive, group) in groups.chain(total.map(|total| (None, total))) {
        checks.extend(retries(case, drive, group));
        checks.extend(group.max_protocol_errors.and_then(|limit| {
            unseen_protocol_errors(case, drive).or(protocol_errors(case, drive, limit))
        }));
    }
    if each.max_protocol_errors.or(total.and_then(|total| total.max_protocol_errors)).is_none() {
        checks.extend(case.remaining_drives().filter_map(|drive| protocol_errors(case, drive, 0)));
    }
    checks
}

fn check(case: &CaseResult, drive: Option<usize>, status: Status, message: &str) -> Check {
    let message = case.figure_name(Scope::of_drive(drive), message);
    Check { about: case.about(drive), ..Check::plain(status, message) }
}

fn within(count: u64, limit: u64) -> Status {
    if count <= limit { Status::Passed } else { Status::Failed }
}

fn retries(case: &CaseResult, drive: Option<usize>, group: &LimitGroup) -> Option<Check> {
    let limit = group.max_retries?;
    let kinds = [EventKind::Retry, EventKind::Reset, EventKind::Timeout];
    let [retries, resets, timeouts] = kinds.map(|kind| case.count_events(drive, kind));
    // One stall can cause a retry, a reset and a timeout, so take the largest count instead of the
    // sum.
    let most = retries.max(resets).max(timeouts);
    let message = format!(
        "{} sent again, with {} and {}; max_retries is {limit}",
        counted(retries, "command"),
        counted(resets, "reset"),
        counted(timeouts, "timeout"),
    );
    (most > 0).then(|| check(case, drive, within(most, limit), &message))
}

fn protocol_errors(case: &CaseResult, drive: Option<usize>, limit: u64) -> Option<Check> {
    let count = case.count_events(drive, EventKind::StrayCompletion);
    let message = format!("{}; max_protocol_errors is {limit}", counted(count, "stray completion"));
    (count > 0).then(|| check(case, drive, within(count, limit), &message))
}

/// Returns a check that reports `max_protocol_errors` as unchecked, if the driver in use could not
/// see stray completions. A limit that the profile sets must not pass merely because errors were
/// invisible.
fn unseen_protocol_errors(case: &CaseResult, drive: Option<usize>) -> Option<Check> {
    let counts = &case.drives.get(drive.unwrap_or(0))?.event_counts;
    let is_unseen = !case.samples.is_empty() && counts.known(EventKind::StrayCompletion).is_none();
    let message = "max_protocol_errors went unchecked: only our own driver sees stray completions";
    is_unseen.then(|| check(case, drive, Status::Missing, message))
}
