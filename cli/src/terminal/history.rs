//! A history in the terminal.

use vroom_analysis::history::{History, Series};
use vroom_report::trends::{headline, level_heading, level_row, notes, problems, step_lines};

use crate::output;

const SPARK_WIDTH: usize = 24;

pub fn text(history: &History) -> String {
    let heading =
        level_heading(history).into_iter().chain(["Over time"]).map(String::from).collect();
    let row = |series: &Series| {
        level_row(history, series)
            .into_iter()
            .map(|cell| cell.text)
            .chain([sparkline(series)])
            .collect()
    };
    let rows: Vec<Vec<_>> = [heading].into_iter().chain(history.series.iter().map(row)).collect();
    let notes: String = notes(history).iter().map(|note| format!("Note: {note}.\n")).collect();
    let lines = [problems(history), step_lines(history)].concat();
    let steps: String = lines.iter().map(|line| format!("  {line}\n")).collect();
    format!("{}\n{notes}{}\n{steps}", output::columns("", &rows), headline(history))
}

/// Draws the IOPS over time as a sparkline. Its vertical range is at least 10% of the IOPS, so that
/// noise looks small.
fn sparkline(series: &Series) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let parts = series.points.chunks(series.points.len().div_ceil(SPARK_WIDTH).max(1));
    let means: Vec<_> = parts
        .map(|part| part.iter().map(|point| point.values[0]).sum::<f64>() / part.len() as f64)
        .collect();
    let high = means.iter().copied().fold(0.0, f64::max);
    let low = means.iter().copied().fold(0.9 * high, f64::min);
    means
        .iter()
        .map(|mean| BARS[((7.0 * (mean - low) / (high - low)).round() as usize).min(7)])
        .collect()
}
