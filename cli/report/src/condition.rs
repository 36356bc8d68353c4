//! The tables of the state that the drives were in: how they were prepared, and their health.

use vroom::spec::{SmartLog, celsius};
use vroom_experiment::{CaseResult, Results, Smart, Status, critical_warnings};
use vroom_workload::{counted, grouped_wide};

use crate::{
    figures::grouped,
    table::{Cell, Row},
};

pub const PREPARATION_HEADING: [&str; 3] = ["When", "What", "Workloads"];
pub const HEALTH_HEADING: [&str; 3] = ["SMART", "Before", "After"];

/// Nothing for figures from fio or `bench`, where nobody knows.
pub fn preparation(results: &Results) -> Vec<Row> {
    let setting = |key: &'static str| {
        move |case: &CaseResult| Some(case.settings.get(key)?.as_str()?.to_owned())
    };
    let steady = |case: &CaseResult| {
        let state = case.steady_state?;
        let rounds = counted(case.samples.len() as u64, "round");
        Some(match state.counts_as_reached() {
            true => format!("reached in {rounds}, of which the last {} count", state.window),
            false => format!("not reached in {rounds}"),
        })
    };
    type Step<'a> = (&'a str, &'a dyn Fn(&CaseResult) -> Option<String>);
    let steps: [Step; 4] = [
        ("At the start", &setting("prepare_once")),
        ("Before the case", &setting("prepare")),
        ("Features", &setting("features")),
        ("Steady state", &steady),
    ];
    let cases =
        || results.cases.iter().filter(|it| !it.samples.is_empty() && !it.drives.is_empty());
    let workloads = |cases: &mut dyn Iterator<Item = &CaseResult>| -> Vec<String> {
        let names = grouped(cases.map(|case| (case.workload_name.clone(), ())));
        names.into_iter().map(|(name, _)| name).collect()
    };
    let row = |when: &str, what: &str, names: Vec<String>| {
        let names = if names == workloads(&mut cases()) { "all".into() } else { names.join(", ") };
        Row {
            status: Status::Passed,
            cells: vec![Cell::word(when), Cell::text(what), Cell::text(&names)],
        }
    };
    let mut rows = Vec::new();
    for (when, what) in steps {
        let done = cases().filter_map(|case| Some((what(case).filter(|it| !it.is_empty())?, case)));
        for (what, cases) in grouped(done) {
            rows.push(row(when, &what, workloads(&mut cases.into_iter())));
        }
    }
    let prepares = |case| steps[..2].iter().filter_map(|step| step.1(case)).collect::<Vec<_>>();
    let all: Vec<_> = cases().flat_map(prepares).collect();
    if !all.is_empty() && all.iter().all(String::is_empty) {
        let what = "nothing: the drive was measured as it was found";
        rows.insert(0, row(steps[0].0, what, workloads(&mut cases())));
    }
    rows
}

/// A value of the SMART log: its key, its name, its form, and whether a rise is bad news.
type Vital = (&'static str, &'static str, fn(u128) -> String, bool);

const VITALS: [Vital; 11] = [
    ("critical_warning", "Critical warning", warnings, true),
    ("temperature", "Temperature", |kelvins| celsius(kelvins as u16), false),
    ("avail_spare", "Available spare", |percent| format!("{percent}%"), false),
    ("percent_used", "Life used", |percent| format!("{percent}%"), false),
    ("media_errors", "Media errors", grouped_wide, true),
    ("num_err_log_entries", "Error log entries", grouped_wide, true),
    ("unsafe_shutdowns", "Unsafe shutdowns", grouped_wide, true),
    ("thm_temp1_trans_count", "Times throttled", grouped_wide, true),
    ("data_units_read", "Data read", data_units, false),
    ("data_units_written", "Data written", data_units, false),
    ("power_on_hours", "Hours powered on", grouped_wide, false),
];

fn warnings(bits: u128) -> String {
    if bits == 0 { "none".into() } else { critical_warnings(bits).join("; ") }
}

fn data_units(units: u128) -> String {
    match units as f64 * SmartLog::DATA_UNIT_BYTES as f64 {
        bytes @ ..1e12 => format!("{:.2} GB", bytes / 1e9),
        bytes => format!("{:.2} TB", bytes / 1e12),
    }
}

/// A table for each drive, after its name.
pub fn health(results: &Results) -> Vec<(String, Vec<Row>)> {
    let at_start = results.drives_at_start.iter();
    let mut readings = Vec::from_iter(at_start.map(|it| (&it.drive.description, &it.smart)));
    for case in &results.cases {
        for sample in &case.samples {
            for (drive, state) in case.drives.iter().zip(&sample.states) {
                let logs = [&state.smart_before, &state.smart_after];
                readings.extend(logs.map(|log| (&drive.description, log)));
            }
        }
    }
    let readings = readings.into_iter().filter(|(_, log)| !log.is_empty());
    let named = readings.map(|(it, log)| (format!("{}, serial {}", it.model, it.serial), log));
    let table = |(name, logs): (String, Vec<&Smart>)| {
        // Repeats are interleaved, so the drive's own counters give the order.
        let age = |log: &&Smart| {
            ["host_read_commands", "host_write_commands"].map(|it| log.get(it).copied())
        };
        let before = logs.iter().copied().min_by_key(age).expect("a group has a member");
        let after = logs.iter().copied().max_by_key(age).expect("a group has a member");
        let row = |&(key, name, show, is_bad_to_rise): &Vital| {
            let (before, after) = (*before.get(key)?, *after.get(key)?);
            let status = match key {
                "critical_warning" if after != 0 => Status::Failed,
                "avail_spare" if after < before => Status::Inconclusive,
                _ if is_bad_to_rise && after > before => Status::Inconclusive,
                _ => Status::Passed,
            };
            let cells = vec![Cell::word(name), Cell::text(&show(before)), Cell::text(&show(after))];
            Some(Row { status, cells })
        };
        (name, VITALS.iter().filter_map(row).collect())
    };
    grouped(named).into_iter().map(table).collect()
}
