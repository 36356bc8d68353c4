//! A history in words.

use std::{cmp::Reverse, collections::BTreeSet};

use vroom_analysis::history::{Difference, History, MIN_RUNS_FOR_A_STEP, Series, State, Step};
use vroom_base::units::{counted, printable};
use vroom_results::{Metric, Status, Warning};

use crate::{summary::PACKET_RATE, table::Cell};

pub fn is_all_packets(history: &History) -> bool {
    !history.series.is_empty() && history.series.iter().all(|series| series.packets)
}

pub fn level_heading(history: &History) -> [&'static str; 9] {
    let [accepted, latest] = if is_all_packets(history) {
        ["Accepted packets/s", "Latest packets/s"]
    } else {
        ["Accepted IOPS", "Latest IOPS"]
    };
    ["Case", "Drive", "Runs", accepted, latest, "Change", "Latest p99", "p99 change", "Now"]
}

pub fn metric_name(metric: Metric, is_of_packets: bool) -> &'static str {
    if is_of_packets && metric == Metric::Iops { PACKET_RATE } else { metric.name() }
}

pub fn is_slowdown(step: &Step) -> bool {
    step.metric.is_worsened_by(step.percent)
}

/// Maps the state of a series to the verdict in whose colour the state is shown.
pub fn status(state: State) -> Status {
    match state {
        State::Ended | State::TooFewRuns | State::Accepted => Status::Skipped,
        State::Steady | State::Faster | State::Recovered => Status::Passed,
        State::Slower | State::Failed => Status::Failed,
    }
}

fn state_word(state: State) -> &'static str {
    match state {
        State::Ended => "ended",
        State::TooFewRuns => "too few runs",
        State::Steady => "steady",
        State::Faster => "faster",
        State::Recovered => "recovered",
        State::Accepted => "accepted",
        State::Slower => "slower",
        State::Failed => "failed",
    }
}

/// The state to show at the top of a history's report: the highest-ranking state of any series.
pub fn leading_state(history: &History) -> State {
    history.series.iter().map(|series| series.state).max().unwrap_or(State::TooFewRuns)
}

pub fn headline(history: &History) -> String {
    let all = counted(history.series.len() as u64, "case");
    let runs = counted(history.runs.len() as u64, "run");
    let count_of = |state| history.series.iter().filter(|series| series.state == state).count();
    let state = leading_state(history);
    let some = format!("{} of {all}", count_of(state));
    match state {
        State::Ended | State::TooFewRuns => format!("Too few runs to find a step: {all} in {runs}"),
        State::Steady => format!("No change: {all} in {runs}"),
        State::Faster => format!("Faster: {some} improved in {runs}"),
        State::Recovered => format!("Recovered: {some} came back in {runs}"),
        State::Accepted => format!("Accepted: {some} at a lower level after {runs}"),
        State::Slower => format!("Slower: {some} slowed down in {runs}"),
        State::Failed => match count_of(State::Slower) {
            0 => format!("Failed: {some} failed in the latest of {runs}"),
            slower => {
                format!("Failed: {some} failed in the latest of {runs}, and {slower} slowed down")
            }
        },
    }
}

/// A line for each series that has failed or is slower now, the worst first.
pub fn problems(history: &History) -> Vec<String> {
    let fall = |series: &Series| {
        series.slowdowns.iter().map(|slowdown| slowdown.percent.abs()).fold(0.0, f64::max)
    };
    let mut all: Vec<_> =
        history.series.iter().filter(|series| series.state >= State::Slower).collect();
    all.sort_by(|a, b| b.state.cmp(&a.state).then(fall(b).total_cmp(&fall(a))));
    let line = |series: &Series| {
        let what = match series.failures.last().filter(|_| series.state == State::Failed) {
            Some(failure) => {
                format!("{} ({}): {}", failure.run, day(&failure.started), failure.reason)
            }
            None => {
                let each =
                    series.slowdowns.iter().map(|slowdown| (slowdown.metric, slowdown.percent));
                format!("now {}", moves(series, each))
            }
        };
        format!("{}: {}", full_name(series), printable(&what))
    };
    all.into_iter().map(line).collect()
}

/// Formats each metric with its change in percent, such as `IOPS -5.2%, p50 +5.6%`.
fn moves(series: &Series, each: impl Iterator<Item = (Metric, f64)>) -> String {
    let shown = each
        .map(|(metric, percent)| format!("{} {percent:+.1}%", metric_name(metric, series.packets)));
    shown.collect::<Vec<_>>().join(", ")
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

pub fn level_row(history: &History, series: &Series) -> Vec<Cell> {
    let accepted = |metric| series.accepted.as_ref()?.value(metric);
    // If the latest run could not be measured, do not show an older run's figures as the latest.
    let last_measured = series.points.last().map(|point| point.run);
    let is_outdated = series.failures.last().map(|failure| failure.run_index) > last_measured;
    let latest = |metric| series.latest.as_ref().filter(|_| !is_outdated)?.value(metric);
    let change = |metric| {
        let ratio = latest(metric).zip(accepted(metric)).map(|(new, old)| new / old);
        Cell::percent(ratio.map(|ratio| 100.0 * (ratio - 1.0)))
    };
    let unit = if series.packets && !is_all_packets(history) { " packets/s" } else { "" };
    let throughput = |value| Cell::of(value, |value| Metric::Iops.show(value) + unit);
    let drive = if series.emulated {
        format!("{} (emulated)", series.serial)
    } else {
        series.serial.clone()
    };
    let mut state = Cell::word(state_word(series.state));
    state.order = Some(-f64::from(series.state as u8));
    vec![
        Cell::text(&case_name(series)),
        Cell::text(drive.trim_start()),
        Cell::of(Some(series.points.len() as f64), |count| count.to_string()),
        throughput(accepted(Metric::Iops)),
        throughput(latest(Metric::Iops)),
        change(Metric::Iops),
        Cell::of(latest(Metric::P99), |value| Metric::P99.show(value)),
        change(Metric::P99),
        state,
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
        let series = &history.series[first.series];
        format!(
            "{}: {} at {} ({}); what else changed: {}",
            full_name(series),
            moves(series, steps.iter().map(|step| (step.metric, step.percent))),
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
    let emulated = history.series.iter().filter(|series| series.emulated).count();
    if emulated > 0 {
        let some = format!("{}: ", counted(emulated as u64, "case"));
        let some = if emulated < history.series.len() { &some } else { "" };
        notes.push(format!("{some}{}", Warning::Emulated));
    }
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
                "{}: the latest run had {percent:.1}% fewer {} than its level, which is a step if three runs in a row do",
                full_name(series),
                if series.packets { "packets a second" } else { "IOPS" }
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
