//! Where a run stands, for its operator.

use std::time::Duration;

use vroom_workload::{bandwidth, iops};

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

    /// `due` has the cases of this round, of which the one at `position` is next.
    pub(super) fn new(
        plan: &'a Plan,
        results: &Results,
        round: usize,
        due: &[usize],
        position: usize,
    ) -> Self {
        let time_of = |&index: &usize| {
            let case = &plan.cases[index];
            // One that ends after a number of I/Os is expected to take as long as it last did.
            let last = results.cases[index].samples.last();
            let last = last.and_then(|it| Duration::try_from_secs_f64(it.total.seconds).ok());
            let measured = last.or(case.workload.runtime).unwrap_or_default();
            measured + case.workload.ramp_time + case.prepare.precondition
        };
        let later_rounds = plan.samples_per_case().saturating_sub(round + 1) as u32;
        let all_of = |cases: &[usize]| cases.iter().map(time_of).sum::<Duration>();
        Self {
            place: format!("round {}, case {} of {}", round + 1, position + 1, due.len()),
            name: &plan.cases[due[position]].name,
            time: time_of(&due[position]),
            time_after: all_of(&due[position + 1..]) + later_rounds * all_of(due),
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
