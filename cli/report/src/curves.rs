//! The curves of a drive's datasheet: latency against throughput, bandwidth against the size of an
//! I/O, and the approach to steady state.

use vroom::units::format_size;
use vroom_experiment::{CaseResult, DriveRecord, Results, Summary};
use vroom_workload::{counted, iops};

use crate::{
    chart::{self, Axis, MAX_SERIES, Series, compact},
    figures::{grouped, in_parts, label, round_time},
};

/// The keys of a matrix that raise the load, of which a curve follows the first that it has.
const LOADS: [&str; 4] = ["rate_share", "rate_iops", "iodepth", "numjobs"];

/// The title and the charts of each section.
pub fn sections(results: &Results) -> Vec<(&'static str, Vec<String>)> {
    let measured = || results.cases.iter().filter(|case| case.summary.is_some());
    let workloads = grouped(measured().map(|case| (case.workload_name.clone(), case)));
    let each = |draw: &dyn Fn(&str, &[&CaseResult]) -> Vec<String>| {
        workloads.iter().flat_map(|(name, cases)| draw(name, cases)).collect()
    };
    vec![
        ("Latency against throughput", each(&|name, cases| latency(name, cases, results))),
        ("Bandwidth against block size", each(&bandwidth)),
        ("The approach to steady state", measured().filter_map(steady_state).collect()),
    ]
}

/// A case, its value of the key that is swept, and its figures.
type Stop<'a> = (&'a CaseResult, f64, &'a Summary);

/// The cases that differ only in `key`, in the order of its values. Fewer than two are no sweep.
fn sweeps<'a>(cases: &[&'a CaseResult], key: &str) -> Vec<(String, Vec<Stop<'a>>)> {
    let stop = |&case: &&'a CaseResult| {
        let share = case.parameters.get(key)?.trim_end_matches('%').parse().ok();
        let value = case.settings.get(key).and_then(|value| value.as_f64()).or(share)?;
        Some((label(case, key), (case, value, case.summary.as_ref()?)))
    };
    let mut all = grouped(cases.iter().filter_map(stop));
    all.retain(|(_, stops)| stops.len() > 1);
    all.iter_mut().for_each(|(_, stops)| stops.sort_by(|a, b| a.1.total_cmp(&b.1)));
    all
}

fn coordinates(all: &[Series]) -> (Vec<f64>, Vec<f64>) {
    all.iter().flat_map(|series| series.points.iter().copied()).unzip()
}

/// A job's latency comes from the load of all that ran beside it.
fn whole_load(case: &CaseResult, results: &Results) -> f64 {
    let is_beside = |other: &&CaseResult| {
        other.job.as_ref().map(|job| &job.case) == case.job.as_ref().map(|job| &job.case)
            && other.parameters == case.parameters
    };
    let iops = |case: &CaseResult| case.summary.as_ref().map_or(0.0, |summary| summary.iops);
    if case.job.is_some() {
        results.cases.iter().filter(is_beside).map(iops).sum()
    } else {
        iops(case)
    }
}

fn latency(name: &str, cases: &[&CaseResult], results: &Results) -> Vec<String> {
    let mut loads = LOADS.iter().map(|&key| (key, sweeps(cases, key)));
    let Some((key, sweeps)) = loads.find(|(_, sweeps)| !sweeps.is_empty()) else {
        return Vec::new();
    };
    type Percentile = (&'static str, fn(&Summary) -> f64);
    let percentiles: [Percentile; 2] = [("p99", |it| it.p99_ns), ("p50", |it| it.p50_ns)];
    let shown = if 2 * sweeps.len() <= MAX_SERIES { 2 } else { 1 };
    let mut lines = Vec::new();
    for (label, stops) in sweeps.iter().filter(|it| it.1.iter().all(|stop| stop.2.p99_ns > 0.0)) {
        for (percentile, pick) in &percentiles[..shown] {
            let name = if sweeps.len() > 1 {
                format!("{label}: {percentile}")
            } else {
                percentile.to_string()
            };
            let points =
                stops.iter().map(|(case, _, it)| (whole_load(case, results), pick(it))).collect();
            let loads = stops.iter().map(|(case, ..)| format!("{key}={}", case.parameters[key]));
            lines.push((Series { name, points }, loads.collect::<Vec<_>>()));
        }
    }
    let points = || lines.iter().flat_map(|(series, _)| &series.points);
    let title = if cases[0].job.is_some() { "IOPS of all jobs" } else { "IOPS" };
    let x = Axis::linear(title, points().map(|point| point.0).chain([0.0]), compact);
    let y = Axis::log("Latency (log scale)", points().map(|point| point.1), round_time);
    let note = format!("From point to point, {key} rises.");
    in_parts(name, &lines, MAX_SERIES, |title, part| {
        let (series, names): (Vec<_>, Vec<_>) = part.iter().cloned().unzip();
        with_note(chart::lines_of_named_points(title, &x, &y, &series, &names, &[]), &note)
    })
}

/// What a link such as `16.0 GT/s x4` carries each way, in bytes a second, after its line code.
fn link_ceiling(link: &str) -> Option<f64> {
    let (speed, lanes) = link.split_once(" GT/s x")?;
    let (gigatransfers, lanes) = (speed.parse::<f64>().ok()?, lanes.parse::<u8>().ok()?);
    let payload = match gigatransfers {
        ..8.0 => 8.0 / 10.0,
        ..64.0 => 128.0 / 130.0,
        // From PCIe 6 on, a flit of 256 bytes has 14 of CRC and FEC.
        _ => 242.0 / 256.0,
    };
    Some(gigatransfers * 1e9 * payload * f64::from(lanes) / 8.0).filter(|it| it.is_normal())
}

fn decimal_bandwidth(bytes_per_second: f64) -> String {
    let number = compact(bytes_per_second);
    let (digits, prefix) =
        number.split_at(number.find(char::is_alphabetic).unwrap_or(number.len()));
    format!("{digits} {prefix}B/s")
}

fn bandwidth(name: &str, cases: &[&CaseResult]) -> Vec<String> {
    let series = |(name, stops): (String, Vec<Stop>)| Series {
        name,
        points: stops.iter().map(|(_, size, summary)| (*size, summary.bytes_per_second)).collect(),
    };
    let all: Vec<_> = sweeps(cases, "bs").into_iter().map(series).collect();
    let (mut sizes, rates) = coordinates(&all);
    sizes.sort_by(f64::total_cmp);
    sizes.dedup();
    if sizes.len() < 2 {
        return Vec::new();
    }
    let ceiling = |case: &&CaseResult| {
        let links = case.drives.iter().map(|drive: &DriveRecord| drive.link.as_deref());
        let links = links.collect::<Option<Vec<_>>>().filter(|links| !links.is_empty())?;
        let total = links.iter().map(|link| link_ceiling(link)).sum::<Option<f64>>()?;
        let name = format!("PCIe {}: {:.2} GB/s each way", links.join(" and "), total / 1e9);
        Some((name, total))
    };
    let line = |(name, totals): (String, Vec<f64>)| Series {
        name,
        points: vec![(f64::NEG_INFINITY, totals[0]), (f64::INFINITY, totals[0])],
    };
    let ceilings: Vec<_> =
        grouped(cases.iter().filter_map(ceiling)).into_iter().map(line).collect();
    let note = match ceilings.is_empty() {
        true => "No PCIe link was recorded, so there is no ceiling to draw.",
        false => "The headers of PCIe's packets take about a tenth of the ceiling.",
    };
    let x = Axis::at("Block size", true, sizes, |bytes| format_size(bytes as u64));
    let heights = rates.into_iter().chain(coordinates(&ceilings).1).chain([0.0]);
    let y = Axis::linear("Bandwidth", heights, decimal_bandwidth);
    in_parts(name, &all, MAX_SERIES, |title, part| {
        with_note(chart::lines_with_references(title, &x, &y, part, &ceilings), note)
    })
}

fn with_note(chart: String, note: &str) -> String {
    chart::with_note(chart, &format!(r#"<p class="legend">{note}</p>"#))
}

/// Only for a case that decides whether steady state is reached.
fn steady_state(case: &CaseResult) -> Option<String> {
    let state = case.steady_state.filter(|state| state.tracked_reached.is_none())?;
    let series = |drive: Option<usize>| {
        let loads = case.samples.iter().filter_map(|sample| sample.load(drive));
        Series {
            name: drive.map_or("Each round".into(), |index| case.drive_name(index)),
            points: (1..).map(f64::from).zip(loads.map(|load| load.iops(None))).collect(),
        }
    };
    let all: Vec<_> = case.each_drive().map(series).collect();
    let (rounds, window) = (case.samples.len(), case.counted_samples().len());
    let mean = |drive| {
        let mean = case.summarise(drive)?.iops;
        Some(Series {
            name: format!("Mean of the last {window}: {} IOPS", iops(mean)),
            points: vec![((rounds + 1 - window) as f64, mean), (rounds as f64, mean)],
        })
    };
    let means: Vec<_> = case.each_drive().filter_map(mean).collect();
    let marks = (1..=rounds.max(2)).map(|round| round as f64);
    let x = Axis::at("Round", false, marks, compact);
    let y = Axis::linear("IOPS", coordinates(&all).1.into_iter().chain([0.0]), compact);
    let outcome = if state.reached { "Steady after" } else { "Not steady after" };
    let note = format!("{outcome} {}.", counted(rounds as u64, "round"));
    Some(with_note(chart::lines_with_references(&case.name, &x, &y, &all, &means), &note))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_links_ceiling_allows_for_its_line_code() {
        let links =
            ["2.5 GT/s x1", "8.0 GT/s x4", "32.0 GT/s x4", "64.0 GT/s x4", "16 GT/s x0", "?"];
        let megabytes = links.map(|link| link_ceiling(link).map(|it| (it / 1e6).round() as u32));
        assert_eq!(megabytes, [Some(250), Some(3938), Some(15754), Some(30250), None, None]);
    }
}
