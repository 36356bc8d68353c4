//! Where a series stands now, whatever it went through before.

use serde::Serialize;
use vroom_results::Metric;

use super::{
    findings::{Curve, Series},
    steps::{MIN_RUNS_FOR_A_STEP, MIN_STEP_PERCENT, OUTLIER_COST},
};

/// A single run is noisier than a level, so it must be at least this much slower to count.
const MIN_PERCENT_OF_ONE_RUN: f64 = 5.0;

/// The variants are ordered from the least to the most newsworthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Later runs have the case with other settings, or without this drive.
    Ended,
    TooFewRuns,
    Steady,
    Faster,
    /// It was slower or failed before, and is not now.
    Recovered,
    /// It is slower or has failed, and the user has accepted that.
    Accepted,
    Slower,
    /// Its latest run failed, or had an error.
    Failed,
}

/// A figure that is worse now than it was.
#[derive(Clone, Copy, Serialize)]
pub struct Slowdown {
    pub metric: Metric,
    pub percent: f64,
}

/// The level that the user has accepted for a series.
#[derive(Clone, Copy)]
pub(super) struct UsersLevel {
    /// The index of the first run that did not start before the accepted one.
    pub first_run: usize,
    /// Whether `first_run` is the accepted run itself, which may have been deleted.
    pub is_present: bool,
}

/// A value of a curve: the mean of a level, or what a single run measured.
#[derive(Clone, Copy)]
struct Height {
    value: f64,
    is_one_run: bool,
}

impl Curve {
    /// The last level, unless the latest run has left it. Latencies spike so often that they must
    /// have left it twice in a row.
    fn now(&self) -> Option<Height> {
        let needed = if self.metric == Metric::Iops { 1 } else { 2 };
        let outliers = self.trend.is_outlier.iter().rev().take_while(|&&is_outlier| is_outlier);
        let is_one_run = outliers.count() >= needed;
        let value =
            if is_one_run { self.points.last()?.1 } else { self.trend.levels.last()?.value };
        Some(Height { value, is_one_run })
    }

    /// The levels that the curve has had: all of them, or the accepted one and those after it.
    fn past(&self, accepted: Option<(UsersLevel, f64)>) -> Vec<Height> {
        let levels = self.trend.levels.iter();
        let height = |value| Height { value, is_one_run: false };
        let Some((UsersLevel { first_run, is_present }, value)) = accepted else {
            return levels.map(|level| height(level.value)).collect();
        };
        let at = self.points.partition_point(|(run, _)| *run < first_run);
        if is_present && self.trend.is_outlier.get(at) == Some(&false) {
            levels.filter(|level| level.runs.end > at).map(|level| height(level.value)).collect()
        } else {
            let later = levels.filter(|level| level.runs.start > at);
            later
                .map(|level| height(level.value))
                .chain([Height { value, is_one_run: true }])
                .collect()
        }
    }

    /// How far the curve is now behind the best of its past, if that is more than noise.
    fn slowdown(&self, accepted: Option<(UsersLevel, f64)>) -> Option<Slowdown> {
        let now = self.now()?;
        let noise_percent = 100.0 * OUTLIER_COST.sqrt() * self.trend.noise;
        let behind = |then: Height| {
            let percent = 100.0 * (now.value / then.value - 1.0);
            let least = if now.is_one_run || then.is_one_run {
                noise_percent.max(MIN_PERCENT_OF_ONE_RUN)
            } else {
                MIN_STEP_PERCENT
            };
            (self.metric.is_worsened_by(percent) && percent.abs() >= least).then_some(percent)
        };
        let all = self.past(accepted).into_iter().filter_map(behind);
        let percent = all.max_by(|a, b| a.abs().total_cmp(&b.abs()))?;
        Some(Slowdown { metric: self.metric, percent })
    }

    fn has_step(&self, is_to_worse: bool) -> bool {
        let mut steps = self.trend.levels.windows(2);
        steps.any(|pair| self.metric.is_worsened_by(pair[1].value - pair[0].value) == is_to_worse)
    }
}

impl Series {
    fn slowdowns_since(&self, level: Option<UsersLevel>) -> Vec<Slowdown> {
        let of_curve = |curve: &Curve| {
            let value = self.accepted.as_ref().and_then(|level| level.value(curve.metric));
            curve.slowdown(level.zip(value))
        };
        self.curves.iter().filter_map(of_curve).collect()
    }

    /// Fills in the state and the slowdowns of a series that has not ended, and has its curves.
    pub(super) fn find_state(&mut self, level: Option<UsersLevel>) {
        self.slowdowns = self.slowdowns_since(level);
        let last_measured = self.points.last().map(|point| point.run);
        let failed_run = self.failures.last().map(|failure| failure.run_index);
        let failed_run = failed_run.filter(|&run| Some(run) >= last_measured);
        let is_accepted =
            |run| level.is_some_and(|level| level.is_present && level.first_run == run);
        let has_step = |is_to_worse| self.curves.iter().any(|curve| curve.has_step(is_to_worse));
        self.state = match failed_run {
            Some(run) if is_accepted(run) => State::Accepted,
            Some(_) => State::Failed,
            None if !self.slowdowns.is_empty() => State::Slower,
            None if !self.slowdowns_since(None).is_empty() => State::Accepted,
            None if has_step(true) || !self.failures.is_empty() => State::Recovered,
            None if has_step(false) => State::Faster,
            None if self.points.len() < MIN_RUNS_FOR_A_STEP => State::TooFewRuns,
            None => State::Steady,
        };
    }
}
