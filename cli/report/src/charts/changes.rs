//! Bar charts of the changes against the baseline. Unlike the other charts, these are drawn from
//! the gate's checks, and not from a measured quantity.

use vroom_results::{CaseResult, Check, Metric, Results};

use super::{axes::percent_tick, data::case_label};
use crate::{
    summary::is_all_packets,
    svg::{Bar, bar_charts, with_note},
};

const KEY: &str = "The thin lines are 99% intervals. Dashes mark a tolerance, and orange a change that did not pass.";

pub fn change_charts(results: &Results) -> Vec<String> {
    Metric::ALL.into_iter().flat_map(|metric| of_metric(results, metric)).collect()
}

fn of_metric(results: &Results, metric: Metric) -> Vec<String> {
    let bar = |case: &CaseResult, check: &Check| {
        let change = check.change.filter(|change| change.metric == metric)?;
        let drive = change.scope.drive.map(|index| format!(", drive {}", index + 1));
        let direction = change.scope.direction.map(|direction| format!(", {}", direction.name()));
        Some(Bar {
            label: [case_label(case, true, |_| true)]
                .into_iter()
                .chain(drive)
                .chain(direction)
                .collect(),
            value: change.percent,
            interval: (change.low < change.high).then_some((change.low, change.high)),
            limit: change
                .tolerance
                .map(|percent| if metric == Metric::Iops { -percent } else { percent }),
            shown: format!("{:+.1}%", change.percent),
            is_bad: !check.status.is_good(),
        })
    };
    let (title, unit) = match metric {
        Metric::Iops if is_all_packets(results) => {
            ("Throughput", "Change in packets a second (more is better)")
        }
        Metric::Iops => ("Throughput", "Change in IOPS (more is better)"),
        Metric::P50 => ("Median latency", "Change in p50 (less is better)"),
        Metric::P99 => ("Tail latency", "Change in p99 (less is better)"),
    };
    let bars = results
        .cases
        .iter()
        .flat_map(|case| case.checks.iter().filter_map(|check| bar(case, check)));
    let bars: Vec<_> = bars.collect();
    let key = if bars.iter().any(|bar| bar.interval.is_some()) { KEY } else { "" };
    bar_charts(title, (unit, percent_tick), &bars, &[])
        .into_iter()
        .map(|chart| with_note(chart, key))
        .collect()
}
