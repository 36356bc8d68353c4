//! Where a run stands, for its operator.

use std::{ops::Range, time::Duration};

use vroom_workload::{bandwidth, iops};

use super::order::is_alive;
use crate::{
    plan::build::Plan,
    results::{case::CaseResult, run::Results},
};

/// A repeat of a case that is about to run.
pub struct Stage<'a> {
    /// Such as `round 1, case 2 of 8`.
    pub place: String,
    pub name: &'a str,
    /// How long it is expected to measure.
    pub time: Duration,
    /// The same for all that is sure to follow. Preparing, binding and further repeats come on top.
    pub time_after: Duration,
}

impl<'a> Stage<'a> {
    /// Any other part of the work, whose time is not known.
    pub fn untimed(place: &str, name: &'a str) -> Self {
        let (time, time_after) = Default::default();
        Self { place: place.into(), name, time, time_after }
    }

    /// `turns` has the cases that run at once, of which those at `position` are next.
    pub(super) fn new(
        plan: &'a Plan,
        results: &Results,
        turns: &[Range<usize>],
        position: usize,
    ) -> Self {
        let of_job = |index: usize| {
            let case = &plan.cases[index];
            // One that ends after a number of I/Os is expected to take as long as it last did.
            let last = results.cases[index].samples.last();
            let last = last.and_then(|it| Duration::try_from_secs_f64(it.total.seconds).ok());
            last.or(case.workload.runtime).unwrap_or_default() + case.workload.ramp_time
        };
        let done = |turn: &Range<usize>| results.cases[turn.start].samples.len();
        let time_for = |turn: &Range<usize>, repeats: usize| {
            let case = &plan.cases[turn.start];
            let each = turn.clone().map(of_job).max().unwrap_or_default();
            each * repeats as u32 + case.preconditioning(done(turn), repeats)
        };
        let time_left = |turn: &Range<usize>| {
            time_for(turn, plan.samples_of(&plan.cases[turn.start]).saturating_sub(done(turn)))
        };
        let runs = |turn: &&Range<usize>| is_alive(&results.cases[turn.start]);
        let (next, all) = (&turns[position], || turns.iter().filter(runs));
        let (number, time) = (turns[..=position].iter().filter(runs).count(), time_for(next, 1));
        Self {
            place: format!("round {}, case {number} of {}", done(next) + 1, all().count()),
            name: plan.cases[next.start].name_of_turn(),
            time,
            time_after: all()
                .map(time_left)
                .sum::<Duration>()
                .saturating_sub(time.min(time_left(next))),
        }
    }
}

/// How the latest repeat of a case has ended.
pub(super) fn outcome_of(case: &CaseResult) -> String {
    match case.samples.last().map(|sample| &sample.total) {
        _ if case.skipped.is_some() => "skipped".into(),
        Some(load) if case.failure.is_none() => {
            format!("{} IOPS, {}", iops(load.iops(None)), bandwidth(load.bytes_per_second(None)))
        }
        _ => "failed".into(),
    }
}
