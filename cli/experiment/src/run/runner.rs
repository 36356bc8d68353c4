//! Runs a plan in rounds, so that drift hits all cases alike, and keeps the results up to date.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};
use vroom::{Error, ErrorKind};
use vroom_workload::{Extent, Warning, assign, check_cpus, job_seed, new_seed};

use super::{
    machine::origin_now,
    operator::Operator,
    probes::run_probe,
    repeat::{Measurement, Measurer, Repeat},
    stage::{Stage, outcome_of},
    testbed::Testbed,
};
use crate::{
    fio::installation::{check_engine, spdk_plugin},
    gate,
    gate::Reference,
    plan::{build::Plan, case::Case, settings::settings_of},
    profile::keys::Engine,
    results::{
        case::{CaseResult, SteadyStateResult},
        run::Results,
        verdict::Status,
    },
};

pub struct Runner<'a> {
    plan: &'a Plan,
    operator: &'a dyn Operator,
    measurer: Measurer<'a>,
    reference: Reference<'a>,
    pub results: Results,
    /// For each case: what its results already warn of.
    warnings: Vec<Vec<Warning>>,
    /// The error of the first case that failed.
    first_error: Option<anyhow::Error>,
}

impl<'a> Runner<'a> {
    /// Checks all that can be checked without changing anything. A case that this machine cannot
    /// serve is marked as failed, and the others will still run.
    pub fn new(
        plan: &'a mut Plan,
        reference: Reference<'a>,
        operator: &'a dyn Operator,
        binds: bool,
        is_dry_run: bool,
    ) -> Result<Self> {
        let testbed = Testbed::survey(plan, operator, binds, is_dry_run)?;
        for case in plan.cases.iter_mut().filter(|case| case.skipped.is_none()) {
            case.skipped = fit_to_drives(case, &testbed)
                .map_err(|error| anyhow!(error).context(format!("in {}", case.name)))?;
        }
        ensure_not_all_skipped(plan.cases.iter().map(|case| &case.skipped))?;
        let plan = &*plan;
        let results = Results {
            name: plan.name.clone(),
            quick: plan.is_quick,
            verdict: Status::Missing,
            cases: plan.cases.iter().map(|case| unmeasured(plan, case)).collect(),
            figures: plan.figures.clone(),
            ..origin_now(Default::default()).into()
        };
        let mut runner = Self {
            plan,
            operator,
            measurer: Measurer::new(plan, testbed),
            reference,
            results,
            warnings: vec![Vec::new(); plan.cases.len()],
            first_error: None,
        };
        for (index, case) in
            plan.cases.iter().enumerate().filter(|(_, case)| case.skipped.is_none())
        {
            if let Err(error) =
                check_engine(case.engine).and_then(|()| runner.measurer.testbed.check_driver(case))
            {
                runner.fail(index, error.into());
            }
        }
        gate::judge(&mut runner.results, &runner.reference);
        Ok(runner)
    }

    /// If no case can run, fails with the error of the first.
    pub fn ensure_any_can_run(&mut self) -> Result<()> {
        let can_run = (0..self.plan.cases.len()).any(|index| self.is_alive(index));
        self.first_error.take_if(|_| !can_run).map_or(Ok(()), Err)
    }

    pub fn into_first_error(self) -> Result<()> {
        self.first_error.map_or(Ok(()), Err)
    }

    fn fail(&mut self, index: usize, error: anyhow::Error) {
        let case = &mut self.results.cases[index];
        case.failure = Some(format!("{error:#}"));
        self.first_error.get_or_insert(error.context(format!("in {}", case.name)));
    }

    fn is_alive(&self, index: usize) -> bool {
        let case = &self.results.cases[index];
        case.skipped.is_none() && case.failure.is_none()
    }

    /// Measures, calling `save` after each case, and puts the machine back however that ends.
    pub fn run(&mut self, save: &mut dyn FnMut(&Results) -> Result<()>) -> Result<()> {
        let measured = self.run_rounds(save).and_then(|()| self.probe_iotlb());
        let restored = self.measurer.testbed.restore().context("cannot give the drives back");
        let any_ran = ensure_not_all_skipped(self.results.cases.iter().map(|case| &case.skipped));
        let ended = restored.and(self.operator.check_shutdowns()).and(any_ran.map_err(Into::into));
        if let Err(error) = &ended {
            self.results.failure = Some(format!("{error:#}"));
        }
        self.results.complete = measured.is_ok();
        (0..self.plan.cases.len()).for_each(|index| self.note_steadiness(index));
        gate::judge(&mut self.results, &self.reference);
        ended.and(measured)
    }

    fn run_rounds(&mut self, save: &mut dyn FnMut(&Results) -> Result<()>) -> Result<()> {
        for round in 0.. {
            let mut due = self.due_in(round);
            if due.is_empty() {
                break;
            }
            // Cases with the same target go together, or a trial would spend most of its time
            // rebinding. A real run keeps the order, since changing it could cost refills.
            if self.plan.is_quick {
                due.sort_by_cached_key(|&index| {
                    self.plan
                        .cases
                        .iter()
                        .position(|case| case.target == self.plan.cases[index].target)
                });
            }
            for (position, &index) in due.iter().enumerate() {
                let stage = Stage::new(self.plan, &self.results, round, &due, position);
                self.operator.begin_stage(&stage);
                self.measure(index, round)?;
                self.operator.end_stage(&outcome_of(&self.results.cases[index]));
                self.note_steadiness(index);
                gate::judge_case(&mut self.results.cases[index], &self.reference);
                save(&self.results)?;
            }
        }
        Ok(())
    }

    fn due_in(&self, round: usize) -> Vec<usize> {
        let (plan, cases) = (self.plan, &self.results.cases);
        let alive = || (0..cases.len()).filter(|&index| self.is_alive(index));
        match &plan.steady_state {
            Some(rule) => {
                let is_steady = |index: usize| {
                    cases[index].steady_state.is_some_and(|steadiness| steadiness.reached)
                };
                let is_over = round >= rule.window
                    && alive()
                        .filter(|&index| rule.tracks(&plan.cases[index].parameters))
                        .all(is_steady);
                alive().filter(|_| !is_over && round < rule.max_rounds).collect()
            }
            None => {
                let is_open = |&index: &usize| {
                    round < plan.max_repeat && cases[index].verdict == Status::Inconclusive
                };
                alive().filter(|index| round < plan.repeat || is_open(index)).collect()
            }
        }
    }

    fn measure(&mut self, index: usize, round: usize) -> Result<()> {
        let case = &self.plan.cases[index];
        // With the same offsets, a repeat would find them in the drive's cache.
        let seed = match (case.has_own_seed, round) {
            (false, _) => new_seed(),
            (true, 0) => case.workload.seed,
            (true, _) => job_seed(case.workload.seed, usize::MAX - round),
        };
        self.operator.check_interrupt()?;
        let measured = self.measurer.measure(case, seed);
        // A repeat that was cut short is not comparable with the others.
        self.operator.check_interrupt()?;
        match measured {
            Ok(Repeat::Measured(measurement)) => self.record(index, *measurement),
            Ok(Repeat::Skipped(why)) => self.results.cases[index].skipped = Some(why),
            Err(error) => self.fail(index, error),
        }
        Ok(())
    }

    fn record(&mut self, index: usize, Measurement { outcome, drives, workload }: Measurement) {
        let (result, warned) = (&mut self.results.cases[index], &mut self.warnings[index]);
        result.settings = settings_of(self.plan, &self.plan.cases[index], &workload);
        result.drives = drives;
        result.samples.push(outcome.sample);
        for warning in outcome.warnings {
            if !warned.iter().any(|earlier| warning.repeats(earlier)) {
                result.warnings.push(warning.to_string());
                warned.push(warning);
            }
        }
        if let Some(failure) = outcome.failure {
            self.fail(index, anyhow!(failure));
        }
    }

    fn note_steadiness(&mut self, index: usize) {
        let (plan, cases) = (self.plan, &mut self.results.cases);
        let Some(rule) = plan.steady_state.as_ref().filter(|_| !cases[index].samples.is_empty())
        else {
            return;
        };
        let is_steady = |case: &CaseResult| {
            case.each_drive().all(|drive| {
                let loads = case.samples.iter().filter_map(|sample| sample.load(drive));
                rule.holds(&loads.map(|load| load.iops(None)).collect::<Vec<_>>())
            })
        };
        let tracked_reached = (!rule.tracks(&plan.cases[index].parameters)).then(|| {
            let tracked =
                plan.cases.iter().zip(&*cases).filter(|(it, _)| rule.tracks(&it.parameters));
            let mut deciding =
                tracked.map(|(_, it)| it).filter(|it| it.skipped.is_none()).peekable();
            deciding.peek().is_some() && deciding.all(is_steady)
        });
        let reached = is_steady(&cases[index]);
        cases[index].steady_state =
            Some(SteadyStateResult { reached, tracked_reached, window: rule.window });
    }

    fn probe_iotlb(&mut self) -> Result<()> {
        for planned in &self.plan.iotlb {
            let pages = format!("{} pages", planned.page_size);
            self.operator.begin_stage(&Stage::untimed("the IOTLB", &pages));
            match run_probe(&mut self.measurer.testbed, planned) {
                Ok(Ok(probe)) => self.results.iotlb.push(probe),
                Ok(Err(need)) => self.results.notes.push(need),
                Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error.into()),
                Err(error) => {
                    let error = anyhow!(error).context("in the IOTLB probe");
                    self.results.failure = Some(format!("{error:#}"));
                    self.first_error.get_or_insert(error);
                }
            }
        }
        Ok(())
    }
}

fn ensure_not_all_skipped<'a>(
    reasons: impl Iterator<Item = &'a Option<String>>,
) -> vroom::Result<()> {
    reasons.map(Option::as_deref).collect::<Option<BTreeSet<_>>>().map_or(Ok(()), |why| {
        Err(Error::invalid(
            format!("no case can run: {}", Vec::from_iter(why).join("; ")),
            "use another device, or change the profile",
        ))
    })
}

/// Fits a case's defaults to its drives, and returns why it is skipped if a value from a matrix
/// does not fit them. Any other value that does not is an error.
fn fit_to_drives(case: &mut Case, testbed: &Testbed) -> vroom::Result<Option<String>> {
    if case.net.is_some() {
        return Ok(None);
    }
    if let (Engine::Spdk, true, Ok(None)) = (case.engine, case.varies("engine"), spdk_plugin()) {
        return Ok(Some("SPDK needs its fio plugin, named by VROOM_SPDK_PLUGIN".into()));
    }
    check_cpus(&case.workload)?;
    for (index, device) in case.target.devices.iter().enumerate() {
        let drive = &testbed.known[&device.to_string()];
        let is_too_small = case.workload.sizes().any(|bytes| bytes < drive.block_size);
        if is_too_small && (case.varies("bs") || case.varies("bssplit")) {
            return Ok(Some(format!("the drive's blocks have {} bytes", drive.block_size)));
        }
        // The size that --quick has chosen may be more than there is.
        let room =
            drive.size.saturating_sub(case.workload.range(drive.block_size, drive.size).start);
        if let (false, Some(Extent::Bytes(bytes))) = (case.has_own_size, &mut case.workload.size) {
            *bytes = room.min(*bytes);
        }
        assign(&case.workload, index, drive.block_size, drive.size)?;
        let limits =
            testbed.queue_limits.get(&device.to_string()).filter(|_| !case.engine.is_kernel());
        if let Some(&limits) = limits {
            case.workload.fit_default_depth(limits.depth);
            if let Some(why) = case.beyond_queues(&case.workload, limits)? {
                return Ok(Some(why));
            }
        }
    }
    Ok(None)
}

fn unmeasured(plan: &Plan, case: &Case) -> CaseResult {
    CaseResult {
        name: case.name.clone(),
        workload_name: case.workload_name.clone(),
        parameters: case.parameters.iter().cloned().collect(),
        settings: settings_of(plan, case, &case.workload),
        latency_from: case.latency_from(),
        expect: case.expect.clone(),
        skipped: case.skipped.clone(),
        ..CaseResult::default()
    }
}
