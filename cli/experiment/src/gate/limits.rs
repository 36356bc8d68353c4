//! A case against its absolute limits.

use vroom_workload::{Latency, bandwidth, counted, iops, time};

use crate::{
    results::{
        case::CaseResult,
        limits::Limits,
        sample::Load,
        scope::{Direction, Scope},
        verdict::{Bound, Check, Status},
    },
    statistics::mean,
};

/// Why a latency with a rate, which does not count from when an I/O was due, is held to no limit.
pub const ONLY_SERVICE_TIME: &str =
    "is only service time, which leaves out the wait of the I/Os that were due in a stall";

pub fn checks(case: &CaseResult) -> Vec<Check> {
    if !case.has_each_drive() {
        let message = "these results have only the sum of their drives; measure again";
        return vec![Check::plain(Status::Missing, message)];
    }
    let scoped = case.scoped(&case.expect).into_iter();
    let scoped = scoped.flat_map(|(scope, limits)| Figures { case, scope }.against(limits));
    scoped.chain(retries(case)).collect()
}

fn verdict(holds: bool, message: String) -> Check {
    Check::plain(if holds { Status::Passed } else { Status::Failed }, message)
}

fn lowest(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::INFINITY, f64::min)
}

fn highest(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

struct Figures<'a> {
    case: &'a CaseResult,
    scope: Scope,
}

impl Figures<'_> {
    fn against(&self, limits: &Limits) -> Vec<Check> {
        let checks = [
            limits.min_iops.map(|it| self.throughput("IOPS", it, Load::iops, iops)),
            (limits.min_bandwidth)
                .map(|it| self.throughput("bandwidth", it, Load::bytes_per_second, bandwidth)),
            limits.min_consistency.map(|it| self.consistency(it)),
            limits.max_mean.map(|it| self.latency("mean latency", it, |all| all.mean, mean)),
            limits.max_p50.map(|it| self.latency("p50", it, |all| all.p50 as f64, mean)),
            limits.max_p99.map(|it| self.latency("p99", it, |all| all.p99 as f64, mean)),
            limits.max_p99_9.map(|it| self.latency("p99.9", it, |all| all.p99_9 as f64, mean)),
            limits.max_p99_99.map(|it| self.latency("p99.99", it, |all| all.p99_99 as f64, mean)),
            (limits.max_latency)
                .map(|it| self.latency("longest latency", it, |all| all.max as f64, highest)),
        ];
        checks.into_iter().flatten().collect()
    }

    fn cannot_judge(&self, status: Status, figure: &str, why: &str) -> Check {
        Check::plain(status, format!("{} {why}", self.case.figure_name(self.scope, figure)))
    }

    fn at_least(&self, figure: &str, value: f64, limit: f64, show: fn(f64) -> String) -> Check {
        let (name, holds) = (self.case.figure_name(self.scope, figure), value >= limit);
        let side = if holds { "at or above" } else { "below" };
        let message = format!("{name} {} is {side} the minimum of {}", show(value), show(limit));
        let bound = Bound { figure: name, is_minimum: true, limit, measured: value, show };
        Check { bound: Some(bound), ..verdict(holds, message) }
    }

    fn throughput(
        &self,
        figure: &str,
        limit: u64,
        of: fn(&Load, Option<Direction>) -> f64,
        show: fn(f64) -> String,
    ) -> Check {
        let values = self.case.values(self.scope, |load, direction| Some(of(load, direction)));
        self.at_least(figure, values.map_or(0.0, |values| mean(&values)), limit as f64, show)
    }

    fn consistency(&self, limit: f64) -> Check {
        match self.case.values(self.scope, Load::consistency) {
            Some(values) => {
                self.at_least("consistency", lowest(&values), limit, |it| format!("{it:.1}%"))
            }
            None => {
                let why = "needs two seconds of I/O in each repeat; measure longer";
                self.cannot_judge(Status::Missing, "consistency", why)
            }
        }
    }

    fn latency(
        &self,
        figure: &str,
        limit: u64,
        pick: fn(&Latency) -> f64,
        over_repeats: fn(&[f64]) -> f64,
    ) -> Check {
        if self.case.has_service_time_only() {
            return self.cannot_judge(Status::Missing, figure, ONLY_SERVICE_TIME);
        }
        let Some(values) = self.case.values(self.scope, |load, way| load.latency(way, pick)) else {
            let why = "is unknown: a repeat was too short to measure any such I/O";
            return self.cannot_judge(Status::Missing, figure, why);
        };
        let (name, value) = (self.case.figure_name(self.scope, figure), over_repeats(&values));
        let holds = value <= limit as f64;
        let side = if holds { "within" } else { "above" };
        let (limit, show) = (limit as f64, |ns: f64| time(ns as u64));
        let message = format!("{name} {} is {side} the limit of {}", show(value), show(limit));
        let bound = Bound { figure: name, is_minimum: false, limit, measured: value, show };
        Check { bound: Some(bound), ..verdict(holds, message) }
    }
}

fn retries(case: &CaseResult) -> Vec<Check> {
    let counts = |drive| case.summarise(drive).map_or((0, 0), |it| (it.retries, it.resets));
    let each = case.each_drive().map(|drive| (drive, case.expect.each.max_retries));
    let total = case.expect.total.iter().map(|total| (None, total.max_retries));
    let check = |(drive, limit): (Option<usize>, Option<u64>)| {
        let ((retries, resets), limit) = (counts(drive), limit?);
        let message = format!(
            "{} sent again, with {}; max_retries is {limit}",
            case.figure_name(Scope::of_drive(drive), &counted(retries, "command")),
            counted(resets, "reset"),
        );
        (retries.max(resets) > 0).then(|| verdict(retries.max(resets) <= limit, message))
    };
    each.chain(total).filter_map(check).collect()
}
