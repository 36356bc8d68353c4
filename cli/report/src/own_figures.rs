//! The charts that a profile describes under `figures`, with their reference values.

use std::collections::BTreeSet;

use vroom_experiment::{CaseResult, Figure, Quantity, Results, Sample};
use vroom_workload::{Latency, iops, time};

use crate::{
    chart::{self, Axis, Bar, MAX_BARS, MAX_SERIES, Series, compact},
    figures::{grouped, in_parts, points_over_time, round_time, shown_parameter},
    markup::escaped,
};

/// The share of I/Os that are slower, and the latency.
type Percentile = (f64, fn(&Latency) -> u64);

const TAIL: [Percentile; 6] = [
    (0.5, |all| all.p50),
    (1e-1, |all| all.p90),
    (1e-2, |all| all.p99),
    (1e-3, |all| all.p99_9),
    (1e-4, |all| all.p99_99),
    (1e-5, |all| all.p99_999),
];

pub fn charts(results: &Results) -> Vec<String> {
    let draw = |figure: &Figure| {
        let cases = cases_of(figure, results);
        let charts = match &figure.x {
            None => bars(figure, &cases),
            Some(x) => lines(figure, x, &cases, results),
        };
        let is_emulated = results.cases.iter().flat_map(descriptions).any(|it| it.is_emulated());
        let source = if is_emulated { "Our figures are from the emulator. " } else { "" };
        let note = format!(r#"<p class="legend">{source}{}</p>"#, escaped(&figure.note));
        if charts.is_empty() {
            let title = escaped(&figure.title);
            return vec![format!(
                r#"<figure><figcaption>{title}</figcaption><p>This run has no data for it: its cases were skipped, or were too short.</p>{note}</figure>"#
            )];
        }
        charts.into_iter().map(|chart| chart::with_note(chart, &note)).collect()
    };
    results.figures.iter().flat_map(draw).collect()
}

fn descriptions(case: &CaseResult) -> impl Iterator<Item = &vroom_workload::Description> {
    case.drives.iter().map(|drive| &drive.description).chain(case.cards())
}

/// In the order in which the figure names their workloads.
fn cases_of<'a>(figure: &Figure, results: &'a Results) -> Vec<&'a CaseResult> {
    let place =
        |case: &CaseResult| figure.workloads.iter().position(|it| *it == case.workload_name);
    let is_shown = |case: &&CaseResult| {
        let is_excepted = |(key, value)| figure.except.contains(&format!("{key}={value}"));
        case.summary.is_some()
            && (figure.workloads.is_empty() || place(case).is_some())
            && !case.parameters.iter().any(is_excepted)
    };
    let mut cases: Vec<_> = results.cases.iter().filter(is_shown).collect();
    cases.sort_by_key(|case| place(case));
    cases
}

/// What sets a case apart from the others in a chart, but for the keys that `x` stands for.
fn label(case: &CaseResult, all: &[&CaseResult], x: &str) -> String {
    let family = || all.iter().filter(|other| other.workload_name == case.workload_name);
    let is_on_axis =
        |key: &str| key == x || x == "working_set" && ["ring", "buffer_bytes"].contains(&key);
    let differs = |(key, value): &(&String, &String)| {
        !is_on_axis(key) && family().any(|other| other.parameters.get(*key) != Some(value))
    };

    let mut parts: Vec<_> = case.parameters.iter().filter(differs).map(shown_parameter).collect();
    if parts.is_empty() || family().count() < all.len() {
        parts.insert(0, case.workload_name.clone());
    }
    parts.join(", ")
}

/// The mean over the repeats that count, if all of them have the figure.
fn mean(case: &CaseResult, figure: impl Fn(&Sample) -> Option<f64>) -> Option<f64> {
    let values = case.counted_samples().iter().map(figure).collect::<Option<Vec<_>>>()?;
    (!values.is_empty()).then(|| vroom_experiment::mean(&values))
}

fn value(case: &CaseResult, quantity: Quantity, first: &CaseResult) -> Option<f64> {
    let found = mean(case, |Sample { total, net, .. }| {
        let net = net.as_ref().map(|net| &net.figures);
        match quantity {
            Quantity::Iops => Some(total.iops(None)),
            Quantity::Share => Some(100.0 * total.iops(None) / first.summary.as_ref()?.iops),
            Quantity::Gbps => Some(8e-9 * total.bytes_per_second(None)),
            Quantity::MeanLatency => total.latency(None, |all| all.mean),
            Quantity::Misses => Some(net?.iommu?.misses as f64 / net?.sent as f64),
            Quantity::Batch => Some(net?.effective_batch),
            Quantity::Cycles => net?.cycles_per_packet,
        }
    });
    found.filter(|value| value.is_finite())
}

fn title_and_format(
    quantity: Quantity,
    cases: &[&CaseResult],
) -> (&'static str, fn(f64) -> String) {
    match quantity {
        Quantity::Iops if cases.iter().any(|case| !case.cards().is_empty()) => {
            ("Packets a second", compact)
        }
        Quantity::Iops => ("IOPS", compact),
        Quantity::Share => {
            ("Throughput, against the first", |share| format!("{}%", compact(share)))
        }
        Quantity::Gbps => ("Throughput (Gbit/s)", compact),
        Quantity::MeanLatency => ("Mean latency", round_time),
        Quantity::Misses => ("IOTLB misses a packet", compact),
        Quantity::Batch => ("Effective batch size", compact),
        Quantity::Cycles => ("Cycles a packet", compact),
    }
}

fn bars(figure: &Figure, cases: &[&CaseResult]) -> Vec<String> {
    let bar = |label, value: f64| {
        let shown = match figure.y {
            Quantity::MeanLatency => time(value as u64),
            Quantity::Share => format!("{value:.0}%"),
            _ => iops(value),
        };
        Bar { label, value, interval: None, limit: None, shown, is_bad: false }
    };
    let ours =
        |case: &&CaseResult| Some(bar(label(case, cases, ""), value(case, figure.y, cases[0])?));
    let ours: Vec<_> = cases.iter().filter_map(ours).collect();
    let theirs: Vec<_> =
        figure.reference.iter().filter_map(|it| Some(bar(it.name.clone(), it.y?.0))).collect();
    let (unit, format) = title_and_format(figure.y, cases);
    let axis =
        Axis::linear(unit, ours.iter().chain(&theirs).map(|bar| bar.value).chain([0.0]), format);
    in_parts(&figure.title, &ours, MAX_BARS, |title, part| {
        chart::bars_with_references(title, &axis, part, &theirs, "")
    })
}

/// How many nines a percentile has, given the share that is slower.
fn nines(slower: f64) -> f64 {
    -slower.max(1e-9).log10()
}

fn points(case: &CaseResult, figure: &Figure, x: &str, first: &CaseResult) -> Vec<(f64, f64)> {
    let tail = || {
        TAIL.iter().filter_map(|&(slower, pick)| {
            let latency = |it: &Sample| {
                let sides = [it.total.read.latency_ns, it.total.write.latency_ns];
                sides.iter().flatten().map(pick).max().map(|ns| ns as f64)
            };
            Some((nines(slower), mean(case, latency)?))
        })
    };
    let at = match x {
        "seconds" => return points_over_time(case).unwrap_or_default(),
        "percentile" => return tail().collect(),
        "latency" => return tail().map(|(nines, latency)| (latency, -nines)).collect(),
        "cycles" => value(case, Quantity::Cycles, first),
        "working_set" => mean(case, |it| Some(it.net.as_ref()?.figures.working_set_pages? as f64)),
        key => case.parameters.get(key).and_then(|text| Figure::position(key, text)),
    };
    Vec::from_iter(at.zip(value(case, figure.y, first)))
}

fn our_series(figure: &Figure, x: &str, cases: &[&CaseResult], results: &Results) -> Vec<Series> {
    if x == "pages" {
        return results.iotlb.iter().map(crate::figures::probe_series).collect();
    }
    let of_case = |case: &&CaseResult| {
        let name = label(case, cases, x);
        points(case, figure, x, cases[0]).into_iter().map(move |point| (name.clone(), point))
    };
    let series = |(name, mut points): (String, Vec<(f64, f64)>)| {
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        Series { name, points }
    };
    grouped(cases.iter().flat_map(of_case)).into_iter().map(series).collect()
}

fn lines(figure: &Figure, x: &str, cases: &[&CaseResult], results: &Results) -> Vec<String> {
    let ours = our_series(figure, x, cases, results);
    if ours.is_empty() {
        return Vec::new();
    }
    // A profile gives a percentile, or the share that is slower, as people write them.
    let place_x = |value: f64| if x == "percentile" { nines(1.0 - value / 100.0) } else { value };
    let place_y = |value: f64| if x == "latency" { -nines(value) } else { value };
    let reference = |values: &vroom_experiment::ReferenceValues| {
        let pairs = values.points.iter().filter_map(|it| Some((it.first()?.0, it.get(1)?.0)));
        let mut points: Vec<_> = pairs.map(|(x, y)| (place_x(x), place_y(y))).collect();
        // The chart draws what is infinite at its edge.
        let edges = [f64::NEG_INFINITY, f64::INFINITY];
        points.extend(values.y.iter().flat_map(|y| edges.map(|edge| (edge, place_y(y.0)))));
        points.extend(values.x.iter().flat_map(|x| edges.map(|edge| (place_x(x.0), edge))));
        Series { name: values.name.clone(), points }
    };
    let theirs: Vec<_> = figure.reference.iter().map(reference).collect();
    let all = || ours.iter().chain(&theirs).flat_map(|series| &series.points);
    let xs: Vec<_> = all().map(|point| point.0).filter(|it| it.is_finite()).collect();
    let ys: Vec<_> = all().map(|point| point.1).filter(|it| it.is_finite()).collect();

    let y_axis = match x {
        "percentile" => Axis::log("Latency (log scale)", ys, round_time),
        "latency" => Axis::at("Share that is slower", false, (-6..=0).map(f64::from), |power| {
            format!("{}%", 10f64.powi(power as i32 + 6) / 1e4)
        }),
        "pages" => Axis::linear("Median latency", ys, round_time),
        _ => {
            let (unit, format) = title_and_format(figure.y, cases);
            let [own, other] = [&ours, &theirs].map(|all| highest(all));
            // Otherwise one side's curves would be flat lines along the bottom.
            if figure.y == Quantity::Iops && other > 0.0 && own.max(other) > 5.0 * own.min(other) {
                Axis::log(&format!("{unit} (log scale)"), ys, format)
            } else {
                Axis::linear(unit, ys.into_iter().chain([0.0]), format)
            }
        }
    };
    let x_axis = x_axis(x, xs);
    in_parts(&figure.title, &ours, MAX_SERIES, |title, part| {
        chart::lines_with_references(title, &x_axis, &y_axis, part, &theirs)
    })
}

fn highest(all: &[Series]) -> f64 {
    let ys = all.iter().flat_map(|series| &series.points).map(|point| point.1);
    ys.filter(|y| y.is_finite()).fold(0.0, f64::max)
}

fn x_axis(x: &str, values: Vec<f64>) -> Axis {
    let title = match x {
        "seconds" => return Axis::linear("Seconds", values.into_iter().chain([0.0]), compact),
        "latency" => return Axis::log("Latency (log scale)", values, round_time),
        "cycles" => return Axis::log("Cycles a packet (log scale)", values, compact),
        "rate" | "rate_iops" => return Axis::log("Rate asked for (log scale)", values, compact),
        "rate_share" => {
            let values = values.into_iter().chain([0.0]);
            return Axis::linear("Share of the rate", values, |share| {
                format!("{}%", compact(share))
            });
        }
        "percentile" => {
            return Axis::at("Percentile", false, TAIL.map(|(slower, _)| nines(slower)), |nines| {
                compact(100.0 - 100.0 / 10f64.powf(nines))
            });
        }
        "working_set" => "Working set, in pages",
        "pages" => "Pages in use",
        "iodepth" => "Queue depth",
        "numjobs" => "Threads",
        "batch" => "Batch size",
        key => key,
    };
    let powers = values.iter().map(|it| it.max(1.0).log2());
    let powers = BTreeSet::from_iter(powers.flat_map(|it| [it.floor() as i32, it.ceil() as i32]));
    let first = powers.first().copied().unwrap_or(0);
    let last = powers.last().copied().unwrap_or(0).max(first + 1);
    Axis::at(title, true, (first..=last).map(|power| 2f64.powi(power)), |mark| mark.to_string())
}
