//! IOTLB probes in the terminal.

use std::collections::BTreeSet;

use vroom_report::summary::iotlb_finding;
use vroom_results::Probe;

use crate::output::time;

const WIDTH: usize = 50;
const MARKS: [char; 3] = ['●', '▲', '■'];

/// Draws all probes in one text chart. It has a row for each number of pages, with latency growing
/// to the right.
pub fn text(probes: &[Probe]) -> String {
    let points = || probes.iter().flat_map(|probe| &probe.curve);
    let (low, high) = points().fold((f64::MAX, 0.0f64), |(low, high), point| {
        (low.min(point.median_ns), high.max(point.median_ns))
    });
    // The range is at least 200 ns, so that a flat curve looks flat, and its noise is not
    // magnified.
    let high = high.max(low + 200.0);
    let row = |pages: u64| {
        let mut cells = vec![' '; WIDTH];
        let mut figures = String::new();
        for (probe, mark) in probes.iter().zip(MARKS) {
            let median =
                probe.curve.iter().find(|point| point.pages == pages).map(|point| point.median_ns);
            if let Some(median) = median {
                cells[((median - low) / (high - low) * (WIDTH - 1) as f64).round() as usize] = mark;
            }
            figures += &format!(
                " {:>9}",
                median.map_or(String::new(), |median| format!("{mark} {}", time(median as u64)))
            );
        }
        format!("{pages:>6} │{}{}\n", String::from_iter(cells), figures.trim_end())
    };
    let rows: String =
        points().map(|point| point.pages).collect::<BTreeSet<_>>().into_iter().map(row).collect();
    let findings: String = probes
        .iter()
        .zip(MARKS)
        .map(|(probe, mark)| format!("{mark} {}.\n", iotlb_finding(probe)))
        .collect();
    format!(
        " Pages  Median latency\n{rows}       └{}\n        {:<25}{:>25}\n\n{findings}",
        "─".repeat(WIDTH),
        time(low as u64),
        time(high as u64)
    )
}
