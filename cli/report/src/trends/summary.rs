//! A history in words.

use std::{cmp::Reverse, collections::BTreeSet};

use vroom_analysis::history::{Difference, History, MIN_RUNS_FOR_A_STEP, Series, Step};
use vroom_base::units::{counted, printable};
use vroom_results::Metric;

use crate::table::Cell;

pub const LEVEL_HEADING: [&str; 8] =
    ["Case", "Drive", "Runs", "Accepted IOPS", "Latest IOPS", "Change", "Latest p99", "p99 change"];

pub fn is_slowdown(step: &Step) -> bool {
    step.metric.is_worsened_by(step.percent)
}

/// The indices of the series that have a step for which `is_wanted` holds.
pub fn series_with(history: &History, is_wanted: fn(&Step) -> bool) -> BTreeSet<usize> {
    history.changes.iter().filter(|step| is_wanted(step)).map(|step| step.series).collect()
}

pub fn headline(history: &History) -> String {
    let all = counted(history.series.len() as u64, "case");
    let runs = counted(history.runs.len() as u64, "run");
    let slower = series_with(history, is_slowdown).len();
    match (slower, series_with(history, |_| true).len() - slower) {
        _ if history.series.iter().all(is_short) => {
            format!("Too few runs to find a step: {all} in {runs}")
        }
        (0, 0) => format!("No change: {all} in {runs}"),
        (0, faster) => format!("Faster: {faster} of {all} improved in {runs}"),
        (slower, _) => format!("Slower: {slower} of {all} slowed down in {runs}"),
    }
}

fn is_short(series: &Series) -> bool {
    series.points.len() < MIN_RUNS_FOR_A_STEP
}

pub fn case_name(series: &Series) -> String {
    let variant = series.variant.as_ref().map(|variant| format!(" ({variant})"));
    printable(&format!("{}{}", series.case, variant.unwrap_or_default()))
}

pub fn full_name(series: &Series) -> String {
    let drive = (!series.serial.is_empty()).then(|| format!(" on {}", printable(&series.serial)));
    case_name(series) + &drive.unwrap_or_default()
}

pub fn level_row(series: &Series) -> Vec<Cell> {
    let accepted = |metric| series.accepted.as_ref()?.value(metric);
    let latest = |metric: Metric| Cell::of(series.latest.value(metric), |value| metric.show(value));
    let change = |metric| {
        let ratio = series.latest.value(metric).zip(accepted(metric)).map(|(new, old)| new / old);
        Cell::percent(ratio.map(|ratio| 100.0 * (ratio - 1.0)))
    };
    vec![
        Cell::text(&case_name(series)),
        Cell::text(&series.serial),
        Cell::of(Some(series.points.len() as f64), |count| count.to_string()),
        Cell::of(accepted(Metric::Iops), |value| Metric::Iops.show(value)),
        latest(Metric::Iops),
        change(Metric::Iops),
        latest(Metric::P99),
        change(Metric::P99),
    ]
}

pub fn differences(step: &Step) -> String {
    let shown = |Difference { name, from, to }: &Difference| {
        let [from, to] = [from, to].map(|value| value.as_deref().unwrap_or("none"));
        printable(&format!("{name} {from} → {to}"))
    };
    match &step.differences[..] {
        [] => "nothing that was recorded".into(),
        some => some.iter().map(shown).collect::<Vec<_>>().join(", "),
    }
}

/// The steps, grouped by series and run, since several metrics may step at once. The latest come
/// first.
pub fn events(history: &History) -> Vec<&[Step]> {
    let is_together = |a: &Step, b: &Step| (a.run_index, a.series) == (b.run_index, b.series);
    let mut events: Vec<_> = history.changes.chunk_by(is_together).collect();
    events.sort_by_key(|steps| Reverse(steps[0].run_index));
    events
}

pub fn step_lines(history: &History) -> Vec<String> {
    let line = |steps: &[Step]| {
        let first = &steps[0];
        let moves =
            steps.iter().map(|step| format!("{} {:+.1}%", step.metric.name(), step.percent));
        format!(
            "{}: {} at {} ({}); what else changed: {}",
            full_name(&history.series[first.series]),
            moves.collect::<Vec<_>>().join(", "),
            printable(&first.run),
            day(&first.started),
            differences(first),
        )
    };
    events(history).into_iter().map(line).collect()
}

pub fn day(time: &str) -> &str {
    time.split('T').next().unwrap_or_default()
}

pub fn notes(history: &History) -> Vec<String> {
    let mut notes = Vec::new();
    let short = history.series.iter().filter(|series| is_short(series)).count() as u64;
    if short > 0 {
        let cases = counted(short, "case");
        notes.push(format!(
            "a step takes {MIN_RUNS_FOR_A_STEP} runs to show, and {cases} had fewer"
        ));
    }
    for series in &history.series {
        let Some(curve) = series.curves.first() else { continue };
        let Some((level, &(_, latest))) = curve.trend.levels.last().zip(curve.points.last()) else {
            continue;
        };
        let percent = 100.0 * (1.0 - latest / level.value);
        if curve.trend.is_outlier.last() == Some(&true) && percent >= 2.0 {
            notes.push(format!(
                "{}: the latest run had {percent:.1}% fewer IOPS than its level, which is a step if three runs in a row do",
                full_name(series)
            ));
        }
    }
    if !history.left_out.is_empty() {
        let paths = BTreeSet::from_iter(history.left_out.iter().map(|file| &file.path));
        notes.push(format!(
            "left out, in whole or in part: {}",
            counted(paths.len() as u64, "file")
        ));
    }
    notes
}
