//! A datasheet's claims against what was measured, as every report shows them.

use vroom_base::units::printable;
use vroom_results::{DatasheetClaim, Results};

pub const CLAIM_HEADING: [&str; 5] = ["Datasheet", "Claimed", "Measured", "Difference", "Verdict"];

pub fn claim_rows(results: &Results) -> Vec<[String; 5]> {
    let row = |claim: &DatasheetClaim| {
        let verdict = match (claim.measured, claim.met) {
            (None, _) => "not measured".into(),
            (_, false) => "missed".into(),
            _ if claim.tolerance > 0.0 => format!("met, within {}%", claim.tolerance),
            _ => "met".into(),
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
