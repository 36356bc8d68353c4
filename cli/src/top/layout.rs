//! Formats the readings of `top` as text: either as a screen of any size, or as one line.

use std::collections::VecDeque;

use super::reading::{Counter, DriveReading, Reading};
use crate::output::{bandwidth, iops, time};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const UNKNOWN: &str = "-";
/// The width, in columns, of the part of a row that comes before the graph.
const FIGURES_WIDTH: usize = 60;
/// The minimum span of the temperature graph's vertical axis, in degrees Celsius. The axis starts
/// at the lowest reading.
const MIN_CELSIUS_SPAN: f64 = 8.0;

fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or(UNKNOWN.into(), show)
}

fn error_total(drive: &DriveReading) -> Option<u128> {
    drive.errors().map(|(count, _)| count).reduce(u128::saturating_add)
}

fn summary(drive: &DriveReading) -> String {
    let parts = [
        drive.iops.map(|rate| format!("{} IOPS", iops(rate))),
        drive.bytes_per_second.map(bandwidth),
        drive
            .latency_ns
            .map(|latency| format!("p50 {}, p99 {}", time(latency.p50), time(latency.p99))),
        drive.celsius.map(|degrees| format!("{degrees} °C")),
        drive.throttled.filter(|&is| is).map(|_| "throttled".into()),
        error_total(drive).map(|count| format!("errors {count}")),
        drive.note.clone(),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    let figures = if parts.is_empty() { UNKNOWN.into() } else { parts.join(", ") };
    format!("{}: {figures}", drive.device)
}

/// The time of day, in UTC.
fn clock(reading: &Reading) -> &str {
    reading.time.get(11..19).unwrap_or_default()
}

pub fn line(reading: &Reading) -> String {
    let drives: Vec<_> = reading.drives.iter().map(summary).collect();
    let drives = if drives.is_empty() { "no drive".into() } else { drives.join(" | ") };
    format!("{}  {drives}", clock(reading))
}

/// Lays out the latest reading, with graphs of the earlier ones. If the screen has too few rows for
/// that, each drive gets only one line.
pub fn screen(history: &VecDeque<Reading>, columns: usize, rows: usize) -> Vec<String> {
    let Some(latest) = history.back() else { return Vec::new() };
    let mut lines = vec![format!("vroomctl top  {} UTC  (q quits)", clock(latest))];
    for drive in &latest.drives {
        let is_same = |earlier: &&DriveReading| {
            // Several emulators can have the same name. They are then told apart by the processes
            // that hold them.
            let namesakes = latest.drives.iter().filter(|other| other.device == drive.device);
            earlier.device == drive.device
                && (namesakes.count() == 1 || earlier.held_by == drive.held_by)
        };
        let past = history.iter().map(|reading| reading.drives.iter().find(is_same));
        lines.push(String::new());
        lines.extend(panel(drive, &past.collect::<Vec<_>>(), columns));
    }
    if latest.drives.is_empty() {
        lines.push("This machine has no NVMe drive, and no emulator is running.".into());
    }
    if lines.len() > rows {
        lines.truncate(1);
        lines.extend(latest.drives.iter().map(summary));
    }
    if lines.len() > rows {
        let hidden = lines.len() + 1 - rows;
        lines.truncate(rows.saturating_sub(1));
        lines.push(format!("and {hidden} more; name the drives to show"));
    }
    lines.iter().map(|line| line.chars().take(columns).collect()).collect()
}

fn heading(drive: &DriveReading) -> [String; 2] {
    let names = [Some(&drive.device), drive.model.as_ref(), drive.serial.as_ref()];
    let names: Vec<_> = names.into_iter().flatten().map(String::as_str).collect();
    let users =
        (!drive.held_by.is_empty()).then(|| format!("held by {}", drive.held_by.join(", ")));
    let parts = [
        drive.backend.clone(),
        users,
        (drive.counted_by == Some(Counter::Drive)).then(|| "rates from its SMART log".into()),
        drive.note.clone(),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    let state = if parts.is_empty() { "nobody has it open".into() } else { parts.join("; ") };
    [names.join("  "), format!("  {state}")]
}

fn panel(drive: &DriveReading, past: &[Option<&DriveReading>], columns: usize) -> Vec<String> {
    let room = columns.saturating_sub(FIGURES_WIDTH + 1);
    let all = |value: fn(&DriveReading) -> Option<f64>| -> Vec<_> {
        past.iter().map(|drive| drive.and_then(value)).collect()
    };
    let row = |name: &str, figures: String, values: Vec<Option<f64>>, scale: Scale| {
        let text: String = format!("  {name:12}{figures}").chars().take(FIGURES_WIDTH).collect();
        let shown = &values[values.len().saturating_sub(room)..];
        format!("{text:FIGURES_WIDTH$} {}", graph(shown, scale)).trim_end().to_owned()
    };
    let both = drive.read.zip(drive.write);
    let rates = or_unknown(both, |(read, write)| {
        let [all, read, write] = [read.iops + write.iops, read.iops, write.iops].map(iops);
        format!("{all:11} r {read}  w {write}")
    });
    let bytes = or_unknown(both, |(read, write)| {
        let read = read.bytes_per_second;
        let write = write.bytes_per_second;
        let [all, read, write] = [read + write, read, write].map(bandwidth);
        format!("{all:11} r {read}  w {write}")
    });
    let latency = or_unknown(drive.latency_ns, |latency| {
        format!(
            "p50 {}  p99 {}  p99.9 {}",
            time(latency.p50),
            time(latency.p99),
            time(latency.p99_9)
        )
    });
    let celsius = or_unknown(drive.celsius, |degrees| format!("{degrees} °C"));
    let throttled = or_unknown(drive.throttled, |is| if is { "yes" } else { "no" }.into());
    let errors: Vec<_> = drive.errors().map(|(count, noun)| format!("{noun} {count}")).collect();
    let errors = if errors.is_empty() { UNKNOWN.into() } else { errors.join("  ") };
    let totals = all(|drive| error_total(drive).map(|count| count as f64));
    let new_errors = totals.iter().scan(None, |last, &total| {
        let before = std::mem::replace(last, total).or(total);
        Some(total.zip(before).map(|(total, before)| (total - before).max(0.0)))
    });

    use Scale::*;
    let rows = [
        row("IOPS", rates, all(|drive| drive.iops), FromZero),
        row("Bandwidth", bytes, all(|drive| drive.bytes_per_second), FromZero),
        row(
            "Latency",
            latency,
            all(|drive| drive.latency_ns.map(|latency| latency.p99 as f64)),
            FromZero,
        ),
        row("Temperature", celsius, all(|drive| drive.celsius.map(f64::from)), Celsius),
        row("Throttling", throttled, all(|drive| drive.throttled.map(f64::from)), FromZero),
        row("Errors", errors, new_errors.collect(), FromZero),
    ];
    heading(drive).into_iter().chain(rows).collect()
}

#[derive(Clone, Copy)]
enum Scale {
    FromZero,
    Celsius,
}

/// Draws a sparkline with a bar for each value, and a gap for each `None`.
fn graph(values: &[Option<f64>], scale: Scale) -> String {
    let known = || values.iter().flatten().copied();
    let high = known().fold(f64::MIN, f64::max);
    let (low, span) = match scale {
        Scale::FromZero => (0.0, high.max(f64::MIN_POSITIVE)),
        Scale::Celsius => {
            let low = known().fold(f64::MAX, f64::min);
            (low, (high - low).max(MIN_CELSIUS_SPAN))
        }
    };
    let bar = |value: f64| BARS[(((value - low) / span * 7.0).ceil() as usize).min(7)];
    values.iter().map(|value| value.map_or(' ', bar)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_of_screen_is_kept_to() {
        let drive = |index: u32, rate: f64| DriveReading {
            device: format!("emu,serial={index}"),
            iops: Some(rate),
            media_errors: Some(u128::MAX),
            ..Default::default()
        };
        let reading = |second: u32| Reading {
            time: String::new(),
            drives: (0..3).map(|index| drive(index, f64::from(second % 8))).collect(),
        };
        let history: VecDeque<_> = (0..304).map(reading).collect();
        for (columns, rows) in [(0, 1), (1, 2), (40, 3), (80, 24), (80, 28), (200, 60)] {
            let lines = screen(&history, columns, rows);
            assert!(lines.len() <= rows, "{lines:?}");
            assert!(lines.iter().all(|line| line.chars().count() <= columns), "{lines:?}");
            let has_graphs = lines.iter().filter(|line| line.ends_with("▁▂▃▄▅▆▇█")).count() == 3;
            assert_eq!(has_graphs, rows >= 28);
        }
        assert_eq!(screen(&history, 80, 3)[2], "and 2 more; name the drives to show");
    }
}
