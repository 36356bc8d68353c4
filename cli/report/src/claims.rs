//! A datasheet's claims against what was measured, as every report shows them.

use vroom_analysis::summarise;
use vroom_base::units::printable;
use vroom_results::{DatasheetClaim, Results};

pub const CLAIM_HEADING: [&str; 5] = ["Datasheet", "Claimed", "Measured", "Difference", "Verdict"];

/// The names of the drives that miss a claim, if its case has several drives.
fn drives_that_miss(results: &Results, claim: &DatasheetClaim) -> Vec<String> {
    let Some(case) = results.cases.iter().find(|case| case.name == claim.case) else {
        return Vec::new();
    };
    let misses = |&drive: &usize| {
        summarise(case, Some(drive))
            .is_some_and(|summary| !claim.is_met_by(claim.unit.figure(&summary), claim.tolerance))
    };
    case.each_drive().flatten().filter(misses).map(|drive| case.drive_name(drive)).collect()
}

pub fn claim_rows(results: &Results) -> Vec<[String; 5]> {
    let row = |claim: &DatasheetClaim| {
        let verdict = match (claim.measured, claim.met) {
            (None, _) => "not measured".into(),
            (_, false) => match &drives_that_miss(results, claim)[..] {
                [] => "missed".into(),
                names => format!("missed by {}", names.join(", ")),
            },
            (Some(measured), _) if claim.is_met_by(measured, 0.0) => "met".into(),
            _ => format!("met, within {}%", claim.tolerance),
        };
        let difference =
            |measured: f64| format!("{:+.1}%", 100.0 * (measured / claim.claimed - 1.0));
        [
            printable(&claim.name),
            claim.unit.show(claim.claimed),
            claim.measured.map_or(String::new(), |measured| claim.unit.show(measured)),
            claim.measured.map_or(String::new(), difference),
            verdict,
        ]
    };
    results.claims.iter().map(row).collect()
}
