//! Judges a run by the claims of a datasheet.

use vroom_results::{CaseResult, Check, ClaimUnit, DatasheetClaim, Results, Status};

use super::evidence::named;
use crate::summary::summarise;

/// Fills in what was measured for each claim, and adds a check for each drive to the claim's case.
pub fn judge(results: &mut Results) {
    for claim in &mut results.claims {
        let case = results.cases.iter_mut().find(|case| case.name == claim.case);
        claim.measured = case.as_deref().and_then(|case| worst(case, claim.unit));
        claim.met =
            claim.measured.is_some_and(|measured| claim.is_met_by(measured, claim.tolerance));
        let Some(case) = case else { continue };
        for drive in case.each_drive() {
            let check = named(case, drive, check(claim, figure(case, drive, claim.unit)));
            case.checks.push(check);
        }
        case.derive_verdicts();
    }
}

/// One drive's measured value in `unit`. Returns `None` if the case or the drive failed, or if the
/// drive did no I/O.
fn figure(case: &CaseResult, drive: Option<usize>, unit: ClaimUnit) -> Option<f64> {
    let has_failed = case.failure.is_some() || case.failure_of(drive).is_some();
    let summary = summarise(case, drive).filter(|summary| !has_failed && summary.iops > 0.0)?;
    Some(unit.figure(&summary))
}

/// The worst value in `unit` among the case's drives. Returns `None` unless every drive has a
/// usable value.
fn worst(case: &CaseResult, unit: ClaimUnit) -> Option<f64> {
    let figures = case.each_drive().map(|drive| figure(case, drive, unit));
    let figures = figures.collect::<Option<Vec<_>>>()?;
    figures.into_iter().reduce(if unit == ClaimUnit::Nanoseconds { f64::max } else { f64::min })
}

fn check(claim: &DatasheetClaim, measured: Option<f64>) -> Check {
    let claimed = format!("the datasheet's {}", claim.unit.show(claim.claimed));
    let Some(measured) = measured else {
        return Check::plain(Status::Missing, format!("{claimed} went unchecked"));
    };
    let shown = claim.unit.show(measured);
    if claim.is_met_by(measured, claim.tolerance) {
        Check::plain(Status::Passed, format!("{shown} meets {claimed}"))
    } else {
        Check::plain(Status::Failed, format!("{shown} misses {claimed}"))
    }
}
