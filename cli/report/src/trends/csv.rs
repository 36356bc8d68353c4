//! One row for each run of each case on each drive.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use vroom_analysis::history::{History, TAG_PREFIX};

use crate::csv::{inert, tag_column};

const COLUMNS: [&str; 14] = [
    "date",
    "run",
    "case",
    "variant",
    "model",
    "serial",
    "firmware",
    "link",
    "kernel",
    "vroom_version",
    "iops",
    "p50_ns",
    "p99_ns",
    "failure",
];

pub fn export(history: &History) -> Result<String> {
    let names = history.runs.iter().flat_map(|run| run.facts.keys());
    let tags: BTreeSet<_> = names.filter(|name| name.starts_with(TAG_PREFIX)).collect();
    let mut writer = csv::Writer::from_writer(Vec::new());
    let tag_columns = tags.iter().map(|name| tag_column(&name[TAG_PREFIX.len()..]));
    writer.write_record(COLUMNS.map(String::from).into_iter().chain(tag_columns))?;

    let text = |value: Option<&String>| value.map(|value| inert(value)).unwrap_or_default();
    let of_run = history.runs.iter().map(|run| {
        let facts =
            ["kernel", "vroom version"].into_iter().chain(tags.iter().map(|tag| tag.as_str()));
        ([run.date(), inert(&run.name())], facts.map(|name| text(run.facts.get(name))).collect())
    });
    let of_run: Vec<(_, Vec<_>)> = of_run.collect();
    for series in &history.series {
        let about = [
            Some(&series.case),
            series.variant.as_ref(),
            Some(&series.model),
            Some(&series.serial),
        ];
        let about = about.map(text);
        // A run can have figures, a failure, or both.
        let mut runs = BTreeMap::<_, (Option<_>, Option<_>)>::new();
        series.points.iter().for_each(|point| runs.entry(point.run).or_default().0 = Some(point));
        for failure in &series.failures {
            runs.entry(failure.run_index).or_default().1 = Some(&failure.reason);
        }
        for (run, (point, failure)) in runs {
            let (when, facts) = &of_run[run];
            let (machine, tags) = facts.split_at(2);
            let drive = ["firmware", "link"]
                .map(|name| text(point.and_then(|point| point.facts.get(name))));
            let values = point.map_or([0.0; 3], |point| point.values);
            let figures =
                values.map(|value| if value > 0.0 { format!("{value:.1}") } else { String::new() });
            writer.write_record(
                [when, &about[..], &drive, machine, &figures, &[text(failure)], tags]
                    .into_iter()
                    .flatten(),
            )?;
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
