//! Which charts a run has the data for.

use std::collections::BTreeMap;

use vroom_experiment::{CaseResult, Check, Metric, Results, mean};
use vroom_workload::{Probe, iops, time};

use crate::{
    chart,
    chart::{Axis, Bar, MAX_BARS, MAX_SERIES, Series, compact, thinned},
    health, summary,
};

const SWEEPS: [(&str, &str); 2] = [("iodepth", "Queue depth"), ("numjobs", "Jobs")];

const INTERVALS: &str = "The black lines are 95% intervals.";

/// The title and the charts of each section.
pub fn sections(results: &Results) -> Vec<(&'static str, Vec<String>)> {
    let measured: Vec<_> = results.cases.iter().filter(|case| case.summary.is_some()).collect();
    let workloads = grouped(measured.iter().map(|&case| (case.workload_name.clone(), case)));
    let each = |draw: &dyn Fn(&str, &[&CaseResult]) -> Vec<String>| {
        workloads.iter().flat_map(|(name, cases)| draw(name, cases)).collect()
    };
    let mut sections = vec![
        ("Throughput", throughput(&workloads)),
        ("Throughput against queue depth", each(&|name, cases| sweep(name, cases, SWEEPS[0]))),
        ("Throughput against jobs", each(&|name, cases| sweep(name, cases, SWEEPS[1]))),
        ("Throughput over time", each(&over_time)),
        ("Temperature beside throughput", health::charts(&measured)),
        ("Tail latency", tails(&workloads)),
        ("The cost of protection", mapping(&measured)),
        ("The IOTLB", iotlb(results)),
    ];
    sections.retain(|(_, charts): &(_, Vec<_>)| !charts.is_empty());
    sections
}

pub fn against_baseline(results: &Results) -> Vec<String> {
    let cases: Vec<_> = results.cases.iter().collect();
    Metric::ALL.iter().flat_map(|&metric| changes(&cases, metric)).collect()
}

/// In the order in which each key first comes.
pub(crate) fn grouped<T>(items: impl Iterator<Item = (String, T)>) -> Vec<(String, Vec<T>)> {
    let (mut groups, mut places) = (Vec::<(String, Vec<T>)>::new(), BTreeMap::new());
    for (key, item) in items {
        let place = *places.entry(key.clone()).or_insert(groups.len());
        if place == groups.len() {
            groups.push((key, Vec::new()));
        }
        groups[place].1.push(item);
    }
    groups
}

/// A value from a matrix, with its key unless the value speaks for itself.
pub(crate) fn shown_parameter((key, value): (&String, &String)) -> String {
    match key.as_str() {
        "engine" | "backend" | "rw" | "protection" | "run" => value.clone(),
        _ => format!("{key}={value}"),
    }
}

/// What sets a case apart within its workload, but for one key.
pub(crate) fn label(case: &CaseResult, without: &str) -> String {
    let pairs = case.parameters.iter().filter(|(key, _)| *key != without);
    let parts: Vec<_> = pairs.map(shown_parameter).collect();
    if parts.is_empty() { case.workload_name.clone() } else { parts.join(", ") }
}

fn full_label(case: &CaseResult) -> String {
    if case.parameters.is_empty() {
        case.workload_name.clone()
    } else {
        format!("{}: {}", case.workload_name, label(case, ""))
    }
}

fn label_among(family: &[&CaseResult], case: &CaseResult) -> String {
    let is_one_workload = family[0].workload_name == family[family.len() - 1].workload_name;
    if is_one_workload && family.len() > 1 { label(case, "") } else { full_label(case) }
}

pub(crate) fn in_parts<T>(
    title: &str,
    items: &[T],
    most: usize,
    draw: impl Fn(&str, &[T]) -> String,
) -> Vec<String> {
    let count = items.len().div_ceil(most);
    let parts = items.chunks(items.len().div_ceil(count.max(1)).max(1)).enumerate();
    parts
        .map(|(index, part)| {
            draw(
                &if count == 1 {
                    title.into()
                } else {
                    format!("{title} ({} of {count})", index + 1)
                },
                part,
            )
        })
        .collect()
}

fn bar_charts(
    title: &str,
    unit: &str,
    show: fn(f64) -> String,
    bars: &[Bar],
    key: &str,
) -> Vec<String> {
    let ends = |bar: &Bar| {
        [
            Some(bar.value),
            bar.limit,
            bar.interval.map(|ends| ends.0),
            // One wild interval must not flatten all the rest.
            bar.interval.map(|ends| ends.1.min(2.0 * bar.value.max(50.0))),
        ]
    };
    let axis = Axis::linear(unit, bars.iter().flat_map(ends).flatten().chain([0.0]), show);
    let key = if bars.iter().any(|bar| bar.interval.is_some()) { key } else { "" };
    in_parts(title, bars, MAX_BARS, |title, part| chart::bars(title, &axis, part, key))
}

fn line_charts(title: &str, all: &[Series], x: &Axis, y: impl Fn(Vec<f64>) -> Axis) -> Vec<String> {
    let y = y(all.iter().flat_map(|series| series.points.iter().map(|point| point.1)).collect());
    in_parts(title, all, MAX_SERIES, |title, part| chart::lines(title, x, &y, part))
}

fn iops_axis(values: Vec<f64>) -> Axis {
    Axis::linear("IOPS", values.into_iter().chain([0.0]), compact)
}

pub(crate) fn round_time(nanoseconds: f64) -> String {
    let (divisor, unit) = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")]
        .into_iter()
        .find(|(size, _)| nanoseconds >= *size)
        .unwrap_or((1.0, "ns"));
    format!("{} {unit}", (1e3 * nanoseconds / divisor).round() / 1e3)
}

fn changes(cases: &[&CaseResult], metric: Metric) -> Vec<String> {
    let bar = |case: &CaseResult, check: &Check| {
        let change = check.change.filter(|change| change.metric == metric)?;
        let drive = change.scope.drive.map(|index| format!(", drive {}", index + 1));
        let direction = change.scope.direction.map(|way| format!(", {}", way.name()));
        let limit =
            change.tolerance.map(|percent| if metric == Metric::Iops { -percent } else { percent });
        Some(Bar {
            label: [full_label(case)].into_iter().chain(drive).chain(direction).collect(),
            value: change.percent,
            interval: (change.low < change.high).then_some((change.low, change.high)),
            limit,
            shown: format!("{:+.1}%", change.percent),
            is_bad: !check.status.is_good(),
        })
    };
    let (title, unit) = match metric {
        Metric::Iops => ("Throughput", "Change in IOPS (more is better)"),
        Metric::P50 => ("Median latency", "Change in p50 (less is better)"),
        Metric::P99 => ("Tail latency", "Change in p99 (less is better)"),
    };
    let key = "The black lines are 99% intervals. Dashes mark a tolerance, and orange a change that did not pass.";
    let bars =
        cases.iter().flat_map(|case| case.checks.iter().filter_map(|check| bar(case, check)));
    bar_charts(title, unit, |it| format!("{}%", compact(it)), &bars.collect::<Vec<_>>(), key)
}

fn is_sweep(cases: &[&CaseResult], key: &str) -> bool {
    grouped(cases.iter().filter_map(|case| Some((case.parameters.get(key)?.clone(), ())))).len() > 2
}

/// The workloads that are one case each share a chart, and every other has its own.
fn families<'a>(workloads: &[(String, Vec<&'a CaseResult>)]) -> Vec<(String, Vec<&'a CaseResult>)> {
    let family = |(name, cases): &(String, Vec<&'a CaseResult>)| {
        let name = if cases.len() == 1 { "Workloads".to_owned() } else { name.clone() };
        cases.clone().into_iter().map(move |case| (name.clone(), case))
    };
    grouped(workloads.iter().flat_map(family))
}

fn throughput(workloads: &[(String, Vec<&CaseResult>)]) -> Vec<String> {
    let bar = |family: &[&CaseResult], case: &CaseResult| {
        let summary = case.summary.as_ref()?;
        let interval = summary
            .iops_margin
            .map(|margin| ((summary.iops - margin).max(0.0), summary.iops + margin));
        Some(Bar {
            label: label_among(family, case),
            value: summary.iops,
            interval,
            limit: None,
            shown: iops(summary.iops),
            is_bad: !case.verdict.is_good(),
        })
    };
    let plain = families(workloads)
        .into_iter()
        .filter(|(_, cases)| !SWEEPS.iter().any(|(key, _)| is_sweep(cases, key)));
    plain
        .flat_map(|(name, cases)| {
            bar_charts(
                &name,
                "IOPS",
                compact,
                &cases.iter().filter_map(|case| bar(&cases, case)).collect::<Vec<_>>(),
                INTERVALS,
            )
        })
        .collect()
}

fn sweep(name: &str, cases: &[&CaseResult], (key, title): (&str, &str)) -> Vec<String> {
    let point = |case: &&CaseResult| {
        Some((
            label(case, key),
            (case.parameters.get(key)?.parse::<u32>().ok()?.into(), case.summary.as_ref()?.iops),
        ))
    };
    let mut all: Vec<_> = grouped(cases.iter().filter_map(point))
        .into_iter()
        .map(|(name, points)| Series { name, points })
        .collect();
    all.iter_mut().for_each(|series| series.points.sort_by(|a, b| a.0.total_cmp(&b.0)));
    let mut marks: Vec<_> =
        all.iter().flat_map(|series| series.points.iter().map(|point| point.0)).collect();
    marks.sort_by(f64::total_cmp);
    marks.dedup();
    if marks.len() < 2 {
        Vec::new()
    } else {
        line_charts(name, &all, &Axis::at(title, true, marks, |mark| mark.to_string()), iops_axis)
    }
}

/// The IOPS in each second of the first repeat that counts.
pub(crate) fn points_over_time(case: &CaseResult) -> Option<Vec<(f64, f64)>> {
    let first = case.counted_samples().first();
    let seconds = &first.filter(|sample| sample.total.series.len() > 2)?.total.series;
    Some(thinned((1..).map(f64::from).zip(seconds.iter().copied()).collect(), mean))
}

fn over_time(name: &str, cases: &[&CaseResult]) -> Vec<String> {
    let series = |case: &&CaseResult| {
        Some(Series { name: label(case, ""), points: points_over_time(case)? })
    };
    let all: Vec<_> = cases.iter().filter_map(series).collect();
    let ends = all.iter().filter_map(|series| series.points.last()).map(|point| point.0);
    line_charts(
        name,
        &all,
        &Axis::linear("Seconds, in the first repeat that counts", ends.chain([0.0]), |mark| {
            mark.to_string()
        }),
        iops_axis,
    )
}

fn tails(workloads: &[(String, Vec<&CaseResult>)]) -> Vec<String> {
    const NAMES: [&str; 6] = ["50", "90", "99", "99.9", "99.99", "99.999"];
    let x =
        Axis::at("Percentile", false, (0..6).map(f64::from), |mark| NAMES[mark as usize].into());
    let mut charts = Vec::new();
    for (name, cases) in families(workloads) {
        for (side, direction) in ["reads", "writes"].into_iter().enumerate() {
            let series = |case: &&CaseResult| {
                let latencies = case.counted_samples().iter().filter_map(|sample| {
                    [&sample.total.read, &sample.total.write][side].latency_ns
                });
                let repeats: Vec<_> = latencies
                    .map(|all| [all.p50, all.p90, all.p99, all.p99_9, all.p99_99, all.p99_999])
                    .collect();
                let at = |index: usize| {
                    Vec::from_iter(repeats.iter().map(|repeat| repeat[index] as f64))
                };
                let points = (0..6).map(|index| (index as f64, mean(&at(index))));
                let points: Vec<_> = points.filter(|point| point.1 > 0.0).collect();
                (!points.is_empty()).then(|| Series { name: label_among(&cases, case), points })
            };
            let all: Vec<_> = cases.iter().filter_map(series).collect();
            charts.extend(line_charts(&format!("{name}: {direction}"), &all, &x, |values| {
                Axis::log("Latency (log scale)", values, round_time)
            }));
        }
    }
    charts
}

fn mapping(cases: &[&CaseResult]) -> Vec<String> {
    let bars = |case: &&CaseResult| {
        let costs: Vec<_> =
            case.counted_samples().iter().filter_map(|sample| sample.mapping).collect();
        let parts = [
            ("map", costs.iter().map(|cost| cost.cycles_per_map).sum::<f64>()),
            ("unmap", costs.iter().map(|cost| cost.cycles_per_unmap).sum()),
        ];
        let bar = |(step, total): (&str, f64)| {
            let value = total / costs.len() as f64;
            Bar {
                label: format!("{}: {step}", full_label(case)),
                value,
                interval: None,
                limit: None,
                shown: iops(value),
                is_bad: false,
            }
        };
        parts.into_iter().filter(|_| !costs.is_empty()).map(bar).collect::<Vec<_>>()
    };
    bar_charts(
        "Mapping one buffer, as measured",
        "Cycles",
        compact,
        &cases.iter().flat_map(bars).collect::<Vec<_>>(),
        "",
    )
}

pub(crate) fn probe_series(probe: &Probe) -> Series {
    Series {
        name: summary::iotlb_finding(probe),
        points: probe.curve.iter().map(|point| (point.pages as f64, point.median_ns)).collect(),
    }
}

fn iotlb(results: &Results) -> Vec<String> {
    let all: Vec<_> = results.iotlb.iter().map(probe_series).collect();
    let most =
        all.iter().flat_map(|series| &series.points).map(|point| point.0).fold(2.0, f64::max);
    let x = Axis::at(
        "Pages in use",
        true,
        (0..=most.log2().ceil() as i32).map(|power| 2f64.powi(power)),
        |mark| mark.to_string(),
    );
    line_charts("The smallest I/O over a growing set of pages", &all, &x, |values| {
        Axis::linear("Median latency", values, |ns| time(ns as u64))
    })
}
