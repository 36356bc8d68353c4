//! The uncertainty of each side of a comparison.
//!
//! The variation between repeats is the best measure of that uncertainty. A single run of fio or
//! `bench` has no repeats, so the variation between the runs in its history is used, or else the
//! variation from second to second within the run.

use vroom_results::{CaseResult, Metric, Scatter};

use crate::statistics::{Estimate, MIN_REPEATS_TO_COMPARE, mean};

/// The most sampling intervals of one run that count as independent values. Neighbouring intervals
/// are correlated, so further intervals add no certainty.
const MAX_INTERVALS: usize = 20;

/// Whether the noise of both the baseline and the new run can be estimated.
pub fn can_compare(old: &CaseResult, new: &CaseResult) -> bool {
    let [before, after] = [old, new].map(|case| vec![1.0; case.counted_samples().len()]);
    estimates(Metric::Iops, (old, &before), (new, &after)).is_some()
}

/// Returns an estimate for the baseline and one for the new run. Pass each run as a pair: its case,
/// and the metric's value in each repeat.
pub fn estimates(
    metric: Metric,
    (old, before): (&CaseResult, &[f64]),
    (new, after): (&CaseResult, &[f64]),
) -> Option<(Estimate, Estimate)> {
    let of_repeats =
        |values: &[f64]| (values.len() >= MIN_REPEATS_TO_COMPARE).then(|| Estimate::of(values));
    if let Some(runs) = usable(old.scatter_between[metric as usize]) {
        let one_run = |values| scattered(values, runs, 1);
        // A baseline from a history is a fixed target, so only the new run adds noise.
        let level = Estimate { log_variance: 0.0, ..one_run(before) };
        let new = of_repeats(after).unwrap_or_else(|| one_run(after));
        return Some((level, new));
    }
    let own = |case: &CaseResult, values: &[f64]| {
        of_repeats(values).or_else(|| {
            let Scatter { deviation, count } =
                usable(case.scatter_within).filter(|_| metric == Metric::Iops)?;
            let count = count.min(MAX_INTERVALS);
            Some(scattered(values, Scatter { deviation, count }, count))
        })
    };
    own(old, before).zip(own(new, after))
}

fn usable(scatter: Option<Scatter>) -> Option<Scatter> {
    scatter
        .filter(|scatter| scatter.count >= MIN_REPEATS_TO_COMPARE && scatter.deviation.is_finite())
}

/// Returns the mean of `values`, with the uncertainty of a mean of `averaged` measurements that
/// each vary by the given `Scatter`.
fn scattered(values: &[f64], Scatter { deviation, count }: Scatter, averaged: usize) -> Estimate {
    let log_variance = deviation * deviation / averaged as f64;
    Estimate { mean: mean(values), log_variance, degrees_of_freedom: count as f64 - 1.0 }
}
