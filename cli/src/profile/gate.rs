//! The verdict on each case: against its absolute limits, and against a baseline.

use std::collections::{HashMap, HashSet};

use super::{
    plan::MIN_REPEATS_TO_COMPARE,
    results::{CaseResult, Change, Check, Metric, Results, Sample, Status, Summary},
    statistics::{change_percent, geometric_mean},
};
use crate::output::{bandwidth, counted, iops, time};

/// For the throughput of a case that has a baseline and no limit of its own.
const DEFAULT_TOLERANCE_PERCENT: f64 = 5.0;

/// A baseline's cases, by name.
pub struct Baseline<'a> {
    results: &'a Results,
    cases: HashMap<&'a str, &'a CaseResult>,
}

impl<'a> Baseline<'a> {
    pub fn new(results: &'a Results) -> Self {
        let existing = results.cases.iter().filter(|case| case.skipped.is_none());
        Self { results, cases: existing.map(|case| (case.name.as_str(), case)).collect() }
    }
}

pub fn judge(results: &mut Results, baseline: Option<&Baseline>) {
    results.cases.iter_mut().for_each(|case| judge_case(case, baseline));
    conclude(results, baseline);
}

/// Sums up the verdicts that the cases have.
fn conclude(results: &mut Results, baseline: Option<&Baseline>) {
    let here: HashSet<_> = results.cases.iter().map(|case| case.name.as_str()).collect();
    let there = baseline
        .iter()
        .flat_map(|baseline| &baseline.results.cases)
        .filter(|case| case.skipped.is_none());
    results.missing = there
        .filter(|case| !here.contains(case.name.as_str()))
        .map(|case| case.name.clone())
        .collect();
    results.baseline =
        baseline.map(|baseline| format!("{}, {}", baseline.results.name, baseline.results.started));
    let lacking = (!results.missing.is_empty() || !results.complete).then_some(Status::Missing);
    results.verdict = results
        .cases
        .iter()
        .map(|case| case.verdict)
        .chain(lacking)
        .chain(results.failure.as_ref().map(|_| Status::Error))
        .max()
        .unwrap_or(Status::Missing);
}

fn plain(status: Status, message: impl Into<String>) -> Check {
    Check { status, message: message.into(), change: None }
}

pub fn judge_case(case: &mut CaseResult, baseline: Option<&Baseline>) {
    case.summary = case.summarise();
    let old = baseline.map(|baseline| baseline.cases.get(case.name.as_str()).copied());
    let expect = &case.expect;
    let needs_latency = expect.max_p50.or(expect.max_p99).or(expect.max_p99_9).is_some()
        || expect.max_p99_regression.is_some() && old.is_some();
    case.checks = match (&case.failure, &case.skipped, &case.summary) {
        (Some(failure), ..) => vec![plain(Status::Error, failure)],
        (_, Some(why), _) if old.flatten().is_some() => {
            vec![plain(Status::Missing, format!("the baseline has it, and here {why}"))]
        }
        (_, Some(why), _) => vec![plain(Status::Skipped, why)],
        (.., None) => vec![plain(Status::Missing, "it was not measured")],
        _ if needs_latency
            && case
                .counted_samples()
                .iter()
                .any(|sample| sample.latency(|all| all.max as f64) == 0.0) =>
        {
            vec![plain(Status::Missing, "a repeat was too short to measure any I/O")]
        }
        (.., Some(summary)) => limits(case, summary)
            .into_iter()
            .chain(old.map_or(Vec::new(), |old| comparison(case, old)))
            .collect(),
    };
    case.verdict = case.checks.iter().map(|check| check.status).max().unwrap_or(Status::Passed);
}

fn limits(case: &CaseResult, summary: &Summary) -> Vec<Check> {
    let expect = &case.expect;
    let verdict =
        |holds: bool, message| plain(if holds { Status::Passed } else { Status::Failed }, message);
    let least = |what, value: f64, limit: Option<u64>, show: fn(f64) -> String| {
        let (limit, holds) = limit.map(|limit| (limit as f64, value >= limit as f64))?;
        Some(verdict(
            holds,
            format!(
                "{what} {} is {} the minimum of {}",
                show(value),
                if holds { "at or above" } else { "below" },
                show(limit)
            ),
        ))
    };
    let most = |what, value: f64, limit: Option<u64>| {
        let (limit, holds) = limit.map(|limit| (limit, value <= limit as f64))?;
        Some(verdict(
            holds,
            format!(
                "{what} {} is {} the limit of {}",
                time(value as u64),
                if holds { "within" } else { "above" },
                time(limit)
            ),
        ))
    };
    let has_trouble = summary.retries.max(summary.resets) > 0;
    let trouble = has_trouble.then(|| {
        let message = format!(
            "{} sent again, with {}; max_retries is {}",
            counted(summary.retries, "command"),
            counted(summary.resets, "reset"),
            expect.max_retries
        );
        verdict(summary.retries.max(summary.resets) <= expect.max_retries, message)
    });
    let checks = [
        least("IOPS", summary.iops, expect.min_iops, iops),
        least("bandwidth", summary.bytes_per_second, expect.min_bandwidth, bandwidth),
        most("p50", summary.p50_ns, expect.max_p50),
        most("p99", summary.p99_ns, expect.max_p99),
        most("p99.9", summary.p99_9_ns, expect.max_p99_9),
        trouble,
    ];
    checks.into_iter().flatten().collect()
}

fn comparison(new: &CaseResult, old: Option<&CaseResult>) -> Vec<Check> {
    let Some(old) = old.filter(|old| !old.samples.is_empty()) else {
        return vec![plain(Status::Missing, "the baseline lacks it")];
    };
    if let Some(why) = obstacle(old, new) {
        return vec![plain(Status::Incomparable, why)];
    }
    let compare = |metric, tolerance: Option<f64>| {
        let is_rate = metric == Metric::Iops;
        let name = if is_rate { "IOPS" } else { "p99" };
        let of = |sample: &Sample| {
            if is_rate { sample.iops() } else { sample.latency(|all| all.p99 as f64) }
        };
        let show = |value: f64| if is_rate { iops(value) } else { time(value.round() as u64) };
        let (before, after) = (old.values(of), new.values(of));
        let [percent, low, high] = change_percent(&before, &after);
        let change = Change { metric, percent, low, high, tolerance };
        let status = status_of(&change);
        let ending = match (status, tolerance) {
            (_, None) => String::new(),
            (Status::Failed, Some(limit)) => format!(", beyond the tolerance of {limit}%"),
            (Status::Inconclusive, Some(limit)) => {
                format!(": too noisy for a tolerance of {limit}%; measure longer or more often")
            }
            (_, Some(limit)) => format!(", with a tolerance of {limit}%"),
        };
        let (before, after) = (show(geometric_mean(&before)), show(geometric_mean(&after)));
        let message = format!(
            "{name} went from {before} to {after}, {percent:+.1}% ({low:+.1}% to {high:+.1}%){ending}"
        );
        Check { status, message, change: Some(change) }
    };
    let throughput = new.expect.max_regression.unwrap_or(DEFAULT_TOLERANCE_PERCENT);
    vec![
        compare(Metric::Iops, Some(throughput)),
        compare(Metric::P99, new.expect.max_p99_regression),
    ]
}

/// Why the two cannot be compared.
fn obstacle(old: &CaseResult, new: &CaseResult) -> Option<String> {
    let drives = |case: &CaseResult| {
        let each = case.drives.iter().map(|drive| {
            format!("{} with {}-byte blocks", drive.description.model, drive.block_size)
        });
        each.collect::<Vec<_>>().join(" and ")
    };
    let shown =
        |case: &CaseResult, key: &str| case.settings.get(key).unwrap_or_default().to_string();
    if let Some(key) = old
        .settings
        .keys()
        .chain(new.settings.keys())
        .find(|key| shown(old, key) != shown(new, key))
    {
        Some(format!(
            "the baseline has another {key}: {} there, {} here",
            shown(old, key),
            shown(new, key)
        ))
    } else if drives(old) != drives(new) {
        Some(format!(
            "the baseline is from another drive: {} there, {} here",
            drives(old),
            drives(new)
        ))
    } else if let Some(failure) = &old.failure {
        Some(format!("it failed in the baseline: {failure}"))
    } else {
        let counts = [old, new].map(|case| case.counted_samples().len());
        let message = format!(
            "a comparison needs three repeats; the baseline has {}, and this run {}",
            counts[0], counts[1]
        );
        counts.iter().any(|&count| count < MIN_REPEATS_TO_COMPARE).then_some(message)
    }
}

fn status_of(change: &Change) -> Status {
    let Some(tolerance) = change.tolerance else { return Status::Passed };
    // In these terms, more is worse.
    let [likely, at_least, at_most] = match change.metric {
        Metric::Iops => [-change.percent, -change.high, -change.low],
        Metric::P99 => [change.percent, change.low, change.high],
    };
    match () {
        () if likely > tolerance && at_least > 0.0 => Status::Failed,
        () if at_least <= 0.0 && at_most >= 2.0 * tolerance => Status::Inconclusive,
        () => Status::Passed,
    }
}

#[cfg(test)]
mod tests {
    use super::{super::results::Side, *};

    /// The shares of 20,000 comparisons that fail and that stay open, with five repeats on each side.
    fn outcomes(factor: f64, noise: f64) -> [f64; 2] {
        let mut random = fastrand::Rng::with_seed(1);
        let mut case = |level: f64| {
            let mut normal = || (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
            let sample = |_| Sample {
                read: Side { iops: level * (1.0 + noise * normal()), ..Side::default() },
                ..Sample::default()
            };
            CaseResult { samples: (0..5).map(sample).collect(), ..CaseResult::default() }
        };
        let statuses: Vec<_> = (0..20_000)
            .map(|_| comparison(&case(1e5 * factor), Some(&case(1e5)))[0].status)
            .collect();
        [Status::Failed, Status::Inconclusive].map(|wanted| {
            statuses.iter().filter(|&&status| status == wanted).count() as f64 / 20_000.0
        })
    }

    #[test]
    fn with_two_percent_noise_it_passes_the_unchanged_and_catches_ten_percent() {
        let (unchanged, dropped) = (outcomes(1.0, 0.02), outcomes(0.9, 0.02));
        println!("unchanged: {unchanged:?}; 10% slower: {dropped:?}");
        assert!(unchanged[0] + unchanged[1] <= 0.01 && dropped[0] >= 0.95);
        assert_eq!(outcomes(1.2, 0.02), [0.0; 2]);
    }

    #[test]
    fn in_heavy_noise_a_drop_is_seldom_passed() {
        let [failed, open] = outcomes(0.9, 0.15);
        assert!(open > 0.5 && failed + open > 0.95, "{failed} and {open}");
    }
}
