//! Which case is measured next. That follows from the results alone, so a run can go on from any
//! that were saved.

use std::ops::Range;

use crate::{
    plan::{build::Plan, case::Case},
    profile::steady::SteadyState,
    results::{case::CaseResult, verdict::Status},
};

pub struct Order<'a> {
    plan: &'a Plan,
    /// The cases that run at once, as they take turns in a round.
    pub turns: Vec<Range<usize>>,
}

pub fn is_alive(case: &CaseResult) -> bool {
    case.skipped.is_none() && case.failure.is_none()
}

fn is_steady(case: &CaseResult) -> bool {
    case.steady_state.is_some_and(|state| state.reached)
}

impl<'a> Order<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        let (cases, mut turns) = (&plan.cases, plan.turns());
        // Cases with the same target go together, or a trial would spend most of its time
        // rebinding. A real run keeps the order, since changing it could cost refills.
        if plan.is_quick && plan.interleaves && cases.iter().all(|case| case.rate_share.is_none()) {
            turns.sort_by_cached_key(|turn| {
                cases.iter().position(|case| case.target == cases[turn.start].target)
            });
        }
        Self { plan, turns }
    }

    /// An index into `turns`: the first of those that are furthest behind.
    pub fn next(&self, results: &[CaseResult]) -> Option<usize> {
        let rounds = self.plan.steady_state.as_ref().map(|rule| self.rounds_for_all(rule, results));
        let is_due = |turn: &Range<usize>| {
            let jobs = &results[turn.clone()];
            match rounds {
                _ if !jobs.iter().all(is_alive) => false,
                Some(rounds) => jobs[0].samples.len() < rounds,
                None => self.wants_more(&self.plan.cases[turn.start], jobs),
            }
        };
        let round = |turn: &Range<usize>| {
            let takes_turns =
                self.plan.interleaves && self.plan.cases[turn.start].steady_state.is_none();
            if takes_turns { results[turn.start].samples.len() } else { 0 }
        };
        let due = self.turns.iter().enumerate().filter(|(_, turn)| is_due(turn));
        due.min_by_key(|(_, turn)| round(turn)).map(|(index, _)| index)
    }

    /// With the profile's own `steady_state`: how many rounds every case needs, as things stand.
    fn rounds_for_all(&self, rule: &SteadyState, results: &[CaseResult]) -> usize {
        let alive = || self.plan.cases.iter().zip(results).filter(|(_, result)| is_alive(result));
        let begun = alive().map(|(_, result)| result.samples.len()).max().unwrap_or(0);
        let is_under_way = alive().any(|(_, result)| result.samples.len() < begun);
        let mut tracked = alive().filter(|(case, _)| rule.tracks(&case.parameters));
        let is_over = begun >= rule.window && tracked.all(|(_, result)| is_steady(result));
        if is_under_way || is_over { begun } else { rule.max_rounds.min(begun + 1) }
    }

    pub fn wants_more(&self, case: &Case, jobs: &[CaseResult]) -> bool {
        let done = jobs[0].samples.len();
        match &case.steady_state {
            Some(rule) => done < rule.max_rounds && !jobs.iter().all(is_steady),
            None => {
                let is_open = jobs.iter().any(|job| job.verdict == Status::Inconclusive);
                done < if is_open { self.plan.max_repeat } else { self.plan.repeat }
            }
        }
    }
}
