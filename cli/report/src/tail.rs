//! The percentiles of a latency's tail, and whether a case had enough I/Os to know them.

use vroom_results::{CaseResult, Measure, Sample, Scope, Statistic};

/// The percentiles that a chart of the tail shows, each with the share of I/Os that are slower.
pub const TAIL: [(Statistic, f64); 6] = [
    (Statistic::P50, 0.5),
    (Statistic::P90, 1e-1),
    (Statistic::P99, 1e-2),
    (Statistic::P99_9, 1e-3),
    (Statistic::P99_99, 1e-4),
    (Statistic::P99_999, 1e-5),
];

/// Whether any repeat had too few I/Os to measure the percentile `statistic`. With so few, no I/O
/// can be slower than the percentile, which is then merely the maximum.
pub fn has_too_few(case: &CaseResult, scope: Scope, statistic: Statistic) -> bool {
    let Some((_, slower)) = TAIL.into_iter().find(|(known, _)| *known == statistic) else {
        return false;
    };
    let is_short = |sample: &Sample| {
        let count = sample.value(scope, Measure::Iops).unwrap_or(0.0) * sample.seconds();
        (1.0..(1.0 / slower).round()).contains(&count.round())
    };
    case.counted_samples().iter().any(is_short)
}

/// Returns `text`, with "(too few)" appended if the figure is a latency percentile that was
/// computed from too few I/Os.
pub fn marked(text: String, case: &CaseResult, scope: Scope, measure: Measure) -> String {
    match measure {
        Measure::Latency(statistic) if !text.is_empty() && has_too_few(case, scope, statistic) => {
            format!("{text} (too few)")
        }
        _ => text,
    }
}
