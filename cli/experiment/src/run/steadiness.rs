//! Whether a case, and each of its drives, has reached steady state.

use vroom_results::{CaseResult, DriveRecord, Measure, Sample, Scope, SteadyStateResult};

use crate::{plan::build::Plan, profile::steady::SteadyState};

/// Whether the case at `index` has reached steady state. Returns `None` if the case has no
/// steady-state rule, or has not run any rounds yet.
pub fn steadiness(plan: &Plan, cases: &[CaseResult], index: usize) -> Option<SteadyStateResult> {
    let own = &cases[index];
    let rule = plan.steady_state_of(&plan.cases[index]).filter(|_| !own.samples.is_empty())?;
    let is_steady = |case: &CaseResult| {
        let mut drives = case.remaining_drives().peekable();
        drives.peek().is_some() && drives.all(|drive| is_steady_on(rule, case, drive))
    };
    let is_tracked = rule.tracks(&plan.cases[index].parameters);
    let deciding: Vec<_> = if is_tracked {
        vec![own]
    } else {
        let tracked =
            plan.cases.iter().zip(cases).filter(|(planned, _)| rule.tracks(&planned.parameters));
        tracked.map(|(_, case)| case).filter(|case| case.skipped.is_none()).collect()
    };
    let are_all_steady = !deciding.is_empty() && deciding.iter().all(|case| is_steady(case));
    let holds_for = |drive: &DriveRecord, case: &CaseResult| {
        let is_it = |other: &DriveRecord| {
            other.is_same(drive) && other.description.device == drive.description.device
        };
        match case.drives.iter().position(is_it).filter(|_| case.drives.len() > 1) {
            None => is_steady(case),
            there => case.failure_of(there).is_none() && is_steady_on(rule, case, there),
        }
    };
    let is_unsteady =
        |&drive: &usize| !deciding.iter().all(|case| holds_for(&own.drives[drive], case));
    Some(SteadyStateResult {
        reached: is_steady(own),
        tracked_reached: (!is_tracked).then_some(are_all_steady),
        window: rule.window,
        unsteady_drives: own.remaining_drives().flatten().filter(is_unsteady).collect(),
    })
}

fn is_steady_on(rule: &SteadyState, case: &CaseResult, drive: Option<usize>) -> bool {
    let iops = |sample: &Sample| sample.value(Scope::of_drive(drive), Measure::Iops);
    rule.holds(&Vec::from_iter(case.samples.iter().filter_map(iops)))
}
