//! The tables of what the gate checked: the limits, and the changes against the baseline.

use std::cmp::Reverse;

use vroom_analysis::limit_checks;
use vroom_results::{CaseResult, Change, Check, Results, Status};

use crate::{
    table::{Cell, Row},
    tail::marked,
};

pub const LIMIT_HEADING: [&str; 6] = ["Case", "Figure", "Limit", "Measured", "Margin", "Verdict"];
pub const CHANGE_HEADING: [&str; 8] =
    ["Case", "Figure", "Baseline", "This run", "Change", "99% interval", "Tolerance", "Verdict"];

fn worst_first(rows: impl Iterator<Item = Row>) -> Vec<Row> {
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| Reverse(row.status.max(Status::Passed)));
    rows
}

pub fn limits(results: &Results) -> Vec<Row> {
    let row = |case: &CaseResult, Check { status, bound, .. }: Check| {
        let bound = bound?;
        let side = if bound.measure.is_latency() { "≤" } else { "≥" };
        let excess = 100.0 * (bound.measured / bound.limit - 1.0);
        let margin = Some(if bound.measure.is_latency() { -excess } else { excess });
        let cells = vec![
            Cell::text(&case.name),
            Cell::text(&bound.figure),
            Cell::of(Some(bound.limit), |limit| format!("{side} {}", bound.measure.show(limit))),
            Cell::of(Some(bound.measured), |measured| {
                marked(bound.measure.show(measured), case, bound.scope, bound.measure)
            }),
            Cell::percent(margin.filter(|margin| margin.is_finite())),
            Cell::verdict(status, status.word()),
        ];
        Some(Row { status, cells })
    };
    let of_case = |case| limit_checks(case).into_iter().filter_map(move |check| row(case, check));
    worst_first(results.cases.iter().flat_map(of_case))
}

/// A change's interval as text, which is empty if it has none.
pub fn interval(change: &Change) -> String {
    let is_known = change.low < change.high;
    if is_known { format!("{:+.1} to {:+.1}", change.low, change.high) } else { String::new() }
}

pub fn changes(results: &Results) -> Vec<Row> {
    let row = |case: &CaseResult, check: &Check| {
        let change = check.change?;
        let show = |value| change.metric.show(value);
        let verdict = change.tolerance.map_or("not judged".into(), |_| check.status.word());
        let cells = vec![
            Cell::text(&case.name),
            Cell::text(&case.figure_name(change.scope, change.metric.name())),
            Cell::of(change.from, show),
            Cell::of(change.to, |value| {
                marked(show(value), case, change.scope, change.metric.measure())
            }),
            Cell::percent(Some(change.percent)),
            Cell::figure(interval(&change), Some(change.low)),
            Cell::of(change.tolerance, |percent| format!("{percent}%")),
            Cell::verdict(check.status, verdict),
        ];
        Some(Row { status: check.status.max(Status::Passed), cells })
    };
    let checks =
        results.cases.iter().flat_map(|case| case.checks.iter().map(move |check| (case, check)));
    worst_first(checks.filter_map(|(case, check)| row(case, check)))
}
