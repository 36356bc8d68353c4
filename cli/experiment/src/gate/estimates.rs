//! How sure the two sides of a comparison are. Repeats tell that best. A single run of fio or
//! `bench` has none, so the runs of its history stand in for them, or else its own intervals.

use crate::{
    results::{
        case::{CaseResult, Scatter},
        scope::Metric,
    },
    statistics::{Estimate, MIN_REPEATS_TO_COMPARE, mean},
};

/// Neighbouring intervals are alike, so more of them are not worth more.
const MAX_INTERVALS: usize = 20;

/// Whether both sides have some measure of their noise.
pub fn can_compare(old: &CaseResult, new: &CaseResult) -> bool {
    let [before, after] = [old, new].map(|case| vec![1.0; case.counted_samples().len()]);
    estimates(Metric::Iops, (old, &before), (new, &after)).is_some()
}

/// Each side is a case and its repeats' values.
pub fn estimates(
    metric: Metric,
    (old, before): (&CaseResult, &[f64]),
    (new, after): (&CaseResult, &[f64]),
) -> Option<(Estimate, Estimate)> {
    let of_repeats =
        |values: &[f64]| (values.len() >= MIN_REPEATS_TO_COMPARE).then(|| Estimate::of(values));
    if let Some(runs) = usable(old.scatter_between[metric as usize]) {
        let one_run = |values| scattered(values, runs, 1);
        // An accepted level is a fixed target, so only the new run adds noise.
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
    scatter.filter(|it| it.count >= MIN_REPEATS_TO_COMPARE && it.deviation.is_finite())
}

/// A mean over `averaged` values that scatter like this.
fn scattered(values: &[f64], Scatter { deviation, count }: Scatter, averaged: usize) -> Estimate {
    let log_variance = deviation * deviation / averaged as f64;
    Estimate { mean: mean(values), log_variance, freedom: count as f64 - 1.0 }
}
