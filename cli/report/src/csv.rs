//! One row for each repeat of each case.

use std::collections::BTreeSet;

use anyhow::Result;
use vroom_base::units::printable;
use vroom_results::{Description, Figures, Load, Measure, Origin, Results, Sample, Statistic};

const SIDE_COLUMNS: [&str; 8] =
    ["ios", "iops", "bytes_per_second", "mean_ns", "p50_ns", "p99_ns", "p99.9_ns", "max_ns"];

/// Makes text safe for a cell. A spreadsheet would run a cell that starts like a formula, so such
/// text gets a leading quote.
pub fn inert(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", printable(text))
}

pub fn tag_column(key: &str) -> String {
    format!("tag_{}", printable(key))
}

fn figures(seed: u64, total: &Load) -> Vec<String> {
    let of_side = |side: &Figures| {
        let latency = side.latency_ns.map(|all| {
            [all.mean as u64, all.p50, all.p99, all.p99_9, all.max]
                .map(|ns| if ns > 0 { ns.to_string() } else { String::new() })
        });
        let rates = [
            side.ios.to_string(),
            format!("{:.1}", side.iops),
            format!("{:.0}", side.bytes_per_second),
        ];
        rates.into_iter().chain(latency.unwrap_or_default())
    };
    let cpu = total.cpu_ns_per_io.map_or(String::new(), |each| format!("{each:.1}"));
    let whole =
        [seed.to_string(), format!("{:.3}", total.seconds), format!("{:.1}", total.iops()), cpu];
    let troubles = [total.errors, total.retries, total.resets].map(|count| count.to_string());
    whole
        .into_iter()
        .chain(troubles)
        .chain(of_side(&total.read))
        .chain(of_side(&total.write))
        .collect()
}

/// The columns for a rate, and those for each of `drives` drives.
fn further_figures(sample: &Sample, total: &Load, drives: usize) -> Vec<String> {
    let cell = |value: Option<u64>| value.map_or(String::new(), |value| value.to_string());

    let service = [&total.read, &total.write]
        .map(|side| cell(side.service_latency_ns.map(|latency| latency.p99)));
    let of_drive = |index: usize| {
        let load = sample.load(Some(index));
        let p99 = load.and_then(|load| load.value(None, Measure::Latency(Statistic::P99)));
        let iops = load.map_or(String::new(), |load| format!("{:.1}", load.iops()));
        [iops, cell(p99.map(|ns| ns as u64))]
    };
    let due = cell(total.rate.map(|rate| rate.due_ios));
    [due].into_iter().chain(service).chain((0..drives).flat_map(of_drive)).collect()
}

pub fn export(results: &Results) -> Result<String> {
    let keys: BTreeSet<_> = results.cases.iter().flat_map(|case| case.parameters.keys()).collect();
    let mut heading =
        ["profile", "case", "workload", "verdict", "model"].map(String::from).to_vec();
    heading.extend(keys.iter().map(|key| format!("matrix_{}", printable(key))));
    heading.extend(
        ["repeat", "seed", "seconds", "iops", "cpu_ns_per_io", "errors", "retries", "resets"]
            .map(String::from),
    );
    heading.extend(
        ["read", "write"]
            .iter()
            .flat_map(|side| SIDE_COLUMNS.map(|column| format!("{side}_{column}"))),
    );
    heading.extend(["due_ios", "read_service_p99_ns", "write_service_p99_ns"].map(String::from));
    let drives = results.cases.iter().map(|case| case.drives.len()).filter(|&count| count > 1);
    let drives = drives.max().unwrap_or(0);
    heading
        .extend((1..=drives).flat_map(|n| [format!("drive{n}_iops"), format!("drive{n}_p99_ns")]));
    let figure_columns = heading.len();
    let own = results.origin();
    let origins = || results.side_by_side.values().chain([&own]);
    let tags: BTreeSet<_> = origins().flat_map(|origin| origin.tags.keys()).collect();
    heading.extend(["date", "serial", "firmware"].map(String::from));
    heading.extend(tags.iter().map(|key| tag_column(key)));

    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(&heading)?;
    for case in &results.cases {
        let of_drives = |pick: fn(&Description) -> &str| {
            case.drives
                .iter()
                .map(|drive| pick(&drive.description))
                .collect::<Vec<_>>()
                .join(" and ")
        };
        let models = of_drives(|drive| &drive.model);
        let run = case.parameters.get("run").and_then(|run| results.side_by_side.get(run));
        let Origin { started, tags: values, .. } = run.unwrap_or(&own);
        let source =
            [started.clone(), of_drives(|drive| &drive.serial), of_drives(|drive| &drive.firmware)];
        let values = tags.iter().map(|&key| values.get(key).cloned().unwrap_or_default());
        let source: Vec<_> = source.into_iter().chain(values).map(|text| inert(&text)).collect();
        let mut about =
            [&results.name, &case.name, &case.workload_name, &case.verdict.word(), &models]
                .map(|text| inert(text))
                .to_vec();
        about.extend(
            keys.iter()
                .map(|&key| case.parameters.get(key).map_or(String::new(), |value| inert(value))),
        );
        for (repeat, sample) in (1..).zip(&case.samples) {
            let (seed, total) = match sample {
                Sample::Disk(disk) => (disk.seed, disk.total().clone()),
                Sample::Card(card) => (0, card.in_disk_columns()),
            };
            writer.write_record(
                about
                    .iter()
                    .cloned()
                    .chain([format!("{repeat}")])
                    .chain(figures(seed, &total))
                    .chain(further_figures(sample, &total, drives))
                    .chain(source.clone()),
            )?;
        }
        if case.samples.is_empty() {
            about.resize(figure_columns, String::new());
            writer.write_record(about.iter().chain(&source))?;
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
