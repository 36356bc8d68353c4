//! Resumes a run from its saved results.

use vroom::{Error, Result, units::printable};
use vroom_results::{CaseResult, DriveRecord, Results};

use super::order::Order;
use crate::plan::build::Plan;

/// Fails unless the `new` run, which has measured nothing yet, would measure the same as the
/// `saved` one.
pub fn ensure_unchanged(saved: &Results, new: &Results) -> Result<()> {
    let refusal = |cause: String| {
        Error::not_ready(format!("cannot resume: {cause}"), "put that back, or leave --resume out")
    };
    let [before, now] = [saved, new].map(facts);
    if let Some(((what, before), (_, now))) = before.iter().zip(&now).find(|(a, b)| a != b) {
        let [before, now] = [before, now].map(|value| printable(value));
        return Err(refusal(format!("{what} has changed from {before} to {now}")));
    }
    if saved.profile_digest != new.profile_digest {
        return Err(refusal("the profile has changed".into()));
    }
    let names =
        |results: &Results| Vec::from_iter(results.cases.iter().map(|case| case.name.clone()));
    if names(saved) != names(new) {
        return Err(refusal("the saved results have other cases".into()));
    }
    Ok(())
}

/// Everything that must not change before a run is resumed, each with its name for the message.
fn facts(results: &Results) -> Vec<(String, String)> {
    let only = if results.only.is_empty() { "all cases".into() } else { results.only.join(" ") };
    let own = [
        ("vroom's version", results.vroom_version.clone()),
        ("the profile", results.name.clone()),
        ("--quick", if results.quick { "on" } else { "off" }.into()),
        ("--only", only),
        ("the kernel", results.machine.kernel.clone()),
        ("the CPU", results.machine.cpu.clone()),
        ("the number of drives", results.drives_at_start.len().to_string()),
    ];
    let drives = results.drives_at_start.iter().flat_map(|at_start| drive_facts(&at_start.drive));
    own.into_iter().chain(drives).map(|(what, value)| (what.into(), value)).collect()
}

fn drive_facts(drive: &DriveRecord) -> [(&'static str, String); 6] {
    let DriveRecord { description, nsid, block_size, size, link, .. } = drive;
    [
        ("the drive", format!("{} with serial {}", description.model, description.serial)),
        ("the firmware", description.firmware.clone()),
        ("the device", description.device.clone()),
        ("the namespace", format!("{nsid} ({size} bytes in blocks of {block_size})")),
        ("the backend", description.backend.clone()),
        ("the PCIe link", link.clone().unwrap_or("none".into())),
    ]
}

/// Describes how the access to a drive has changed since the case's earlier repeats, if it has.
/// This is checked late, because what `auto` chooses is known only once the drive is open.
pub fn other_access(case: &CaseResult, now: &[DriveRecord]) -> Option<String> {
    case.drives.iter().zip(now).find_map(|(before, now)| {
        let [was, is] = [before, now].map(|drive| drive.description.access());
        let change = if was != is { format!("from {was} to {is}") } else { "its queues".into() };
        (was != is || before.queues != now.queues).then(|| {
            format!(
                "since the earlier repeats, the way to {} has changed: {change}",
                now.description.device
            )
        })
    })
}

/// Discards the rounds towards steady state, unless the run is complete. The drive may have left
/// that state during the pause. That applies even to a writer that had finished, because later
/// cases rely on the state that it left.
pub fn start_rounds_over(plan: &Plan, cases: &mut [CaseResult]) {
    let order = Order::of(plan);
    if order.next(cases).is_none() {
        return;
    }
    for turn in &order.turns {
        let planned = &plan.cases[turn.clone()];
        let jobs = &mut cases[turn.clone()];
        let writes = planned.iter().any(|job| job.changes_data());
        let starts_over = plan.steady_state.is_some()
            || planned[0].steady_state.is_some() && (writes || order.wants_more(&planned[0], jobs));
        for job in jobs.iter_mut().filter(|job| starts_over && job.is_runnable()) {
            job.samples = Vec::new();
            job.warnings = Vec::new();
            job.steady_state = None;
        }
    }
}
