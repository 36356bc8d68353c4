//! Judges a run by the claims of a datasheet.

use vroom_results::{CaseResult, Check, ClaimUnit, DatasheetClaim, Results, Status, Summary};

use crate::summary::summarise;

/// Fills in what was measured for each claim, and adds a check for it to the claim's case.
pub fn judge(results: &mut Results) {
    for claim in &mut results.claims {
        let case = results.cases.iter_mut().find(|case| case.name == claim.case);
        claim.measured = case.as_deref().and_then(|case| worst(case, claim.unit));
        claim.met =
            claim.measured.is_some_and(|measured| claim.is_met_by(measured, claim.tolerance));
        if let Some(case) = case {
            let check = check(claim);
            case.verdict = case.verdict.max(check.status);
            case.checks.push(check);
        }
    }
}

/// The figure of the worst drive. `None` unless every drive has a usable one.
fn worst(case: &CaseResult, unit: ClaimUnit) -> Option<f64> {
    let is_sound = |summary: &Summary| case.failure.is_none() && summary.iops > 0.0;
    let drives = case.each_drive().map(|drive| summarise(case, drive).filter(is_sound));
    let figures = drives.map(|drive| Some(unit.figure(&drive?))).collect::<Option<Vec<_>>>()?;
    figures.into_iter().reduce(if unit == ClaimUnit::Nanoseconds { f64::max } else { f64::min })
}

fn check(claim: &DatasheetClaim) -> Check {
    let claimed = format!("the datasheet's {}", claim.unit.show(claim.claimed));
    match claim.measured.map(|measured| claim.unit.show(measured)) {
        Some(measured) if claim.met => {
            Check::plain(Status::Passed, format!("{measured} meets {claimed}"))
        }
        Some(measured) => Check::plain(Status::Failed, format!("{measured} misses {claimed}")),
        None => Check::plain(Status::Missing, format!("{claimed} went unchecked")),
    }
}
