//! A history as one page.

use vroom_analysis::history::{Curve, History, Series, Step};
use vroom_base::units::{compact, counted, round_time};
use vroom_results::{Metric, Status};

use super::summary::{self, LEVEL_HEADING, day, is_slowdown};
use crate::{
    markup::escaped,
    page::{self, Group, Header, section},
    svg::timeline::Timeline,
    table::{Cell, Row},
};

const STEP_HEADING: [&str; 8] =
    ["Case", "Drive", "Date", "Run", "IOPS", "p50", "p99", "What else changed"];
const KEY: &str = r#"<p class="legend">Each point is a run, and a yellow one an outlier. The dark lines are the levels between steps, and dashes mark the accepted level. The axes do not start at zero.</p>"#;

pub fn export(history: &History) -> anyhow::Result<String> {
    let slower = summary::series_with(history, is_slowdown);
    let changed = summary::series_with(history, |_| true);
    let status = |is_slower| if is_slower { Status::Failed } else { Status::Passed };
    let dates = [history.runs.first(), history.runs.last()].map(|run| run.map(|run| run.date()));
    let [first, last] = dates.each_ref().map(|date| day(date.as_deref().unwrap_or_default()));
    let mut drives: Vec<_> =
        history.series.iter().map(|series| (&series.serial, &series.model)).collect();
    drives.sort();
    drives.dedup();
    let header = Header {
        name: "History",
        headline: summary::headline(history),
        status: status(!slower.is_empty()),
        subject: format!("{}, from {first} to {last}", counted(drives.len() as u64, "drive")),
        reasons: summary::notes(history),
    };

    let mut order: Vec<_> = (0..history.series.len()).collect();
    order.sort_by_key(|index| (!slower.contains(index), !changed.contains(index)));
    let level = |&index: &usize| Group {
        rows: vec![Row {
            status: status(slower.contains(&index)),
            cells: summary::level_row(&history.series[index]),
        }],
        charts: Some(format!("series{index}")),
    };
    let step = |steps: &[Step]| Row {
        status: status(steps.iter().any(is_slowdown)),
        cells: step_row(history, steps),
    };
    let charts: String = order.iter().map(|&index| charts(history, index)).collect();
    let left_out = history.left_out.iter().map(|file| format!("{}: {}", file.path, file.reason));
    let parts = [
        section(
            "Steps",
            &page::sortable(&STEP_HEADING, summary::events(history).into_iter().map(step)),
        ),
        section(
            "The latest run against the accepted level",
            &page::sortable(&LEVEL_HEADING, order.iter().map(level)),
        ),
        section("Over time", &format!("{KEY}{charts}")),
        section("Left out", &page::list(left_out.collect())),
    ];
    Ok(page::document(header, &parts.concat()))
}

fn step_row(history: &History, steps: &[Step]) -> Vec<Cell> {
    let first = &steps[0];
    let mut date = Cell::word(day(&first.started));
    date.order = Some(first.run_index as f64);
    let [iops, p50, p99] = Metric::ALL.map(|metric| {
        Cell::percent(steps.iter().find(|step| step.metric == metric).map(|step| step.percent))
    });
    let [case, drive, run, differences] = [
        &summary::case_name(&history.series[first.series]),
        &first.serial,
        &first.run,
        &summary::differences(first),
    ]
    .map(|text| Cell::text(text));
    vec![case, drive, date, run, iops, p50, p99, differences]
}

fn charts(history: &History, index: usize) -> String {
    let series: &Series = &history.series[index];
    let runs = &history.runs;
    let chart = |curve: &Curve| {
        let (title, label): (_, fn(f64) -> String) = match curve.metric {
            Metric::Iops => ("IOPS", compact),
            Metric::P50 => ("Median latency (p50)", round_time),
            Metric::P99 => ("Tail latency (p99)", round_time),
        };
        let timeline = Timeline {
            title,
            curve,
            accepted: series.accepted.as_ref().and_then(|level| level.value(curve.metric)),
            label,
            day: &|run| day(&runs[run].date()).into(),
            describe: &|run| format!("{}\n{}", runs[run].date(), runs[run].name()),
        };
        timeline.draw()
    };
    let model = Some(&series.model).filter(|text| !text.is_empty()).map(|text| format!(", {text}"));
    format!(
        "<section id=\"series{index}\"><h3>{}</h3><div class=\"charts small\">{}</div></section>\n",
        escaped(&(summary::full_name(series) + &model.unwrap_or_default())),
        series.curves.iter().map(chart).collect::<String>()
    )
}
