//! Runs a plan in rounds, so that drift affects all cases alike, and keeps the results up to date.

use std::{collections::BTreeSet, ops::Range};

use anyhow::{Context, Result, anyhow, bail};
use vroom::{Error, ErrorKind};
use vroom_analysis::{Reference, judge, judge_case, summarise};
use vroom_results::{
    CaseResult, Measure, Rate, RateShare, Results, Sample, Scope, Status, SteadyStateResult,
    Warning, Workload,
};
use vroom_workload::seeded;

use super::{
    cards::measure_cards,
    fit::fit_to_drives,
    leases::take_leases,
    machine::origin_now,
    operator::Operator,
    order::Order,
    probes::run_probe,
    readiness::check_driver,
    repeat::{Measurement, Measurer, Repeat, Turn},
    resume,
    stage::{Stage, outcome_of},
    survey::Survey,
    testbed::Testbed,
};
use crate::{
    fio::installation::check_engine,
    plan::{
        build::Plan,
        case::{Case, Work},
        settings::settings_of,
    },
};

pub struct Runner<'a> {
    plan: &'a Plan,
    operator: &'a dyn Operator,
    measurer: Measurer<'a>,
    reference: Reference<'a>,
    pub results: Results,
    /// For each case: the warnings that its results already have.
    warnings: Vec<Vec<Warning>>,
    /// The error of the first case that failed.
    first_error: Option<anyhow::Error>,
}

impl<'a> Runner<'a> {
    /// Checks everything that can be checked before measuring, and obtains consent. A case that
    /// this machine cannot run is marked as failed, and the others will still run.
    ///
    /// Real drives get their stable names in `plan`, and its defaults are fitted to them.
    pub fn new(
        plan: &'a mut Plan,
        reference: Reference<'a>,
        operator: &'a dyn Operator,
        binds: bool,
        is_dry_run: bool,
    ) -> Result<Self> {
        let leases = if binds && !is_dry_run { take_leases(plan, operator)? } else { Vec::new() };
        let survey = Survey::of(plan, operator, binds, is_dry_run)?;
        plan.rename_devices(&survey.stable_names);
        for turn in plan.turns() {
            let jobs = &mut plan.cases[turn];
            if jobs[0].skipped.is_none() {
                let name = jobs[0].name_of_turn().to_owned();
                let skipped = fit_to_drives(jobs, &survey).with_context(|| format!("in {name}"))?;
                jobs.iter_mut().for_each(|job| job.skipped = skipped.clone());
            }
        }
        ensure_not_all_skipped(plan.cases.iter().map(|case| &case.skipped))?;
        let plan = &*plan;
        let results = Results {
            name: plan.name.clone(),
            description: plan.description.clone(),
            profile_digest: Some(plan.digest.clone()),
            only: plan.only.clone(),
            drives_at_start: survey.drives.values().map(|drive| drive.at_start.clone()).collect(),
            claims: plan.claims.clone(),
            quick: plan.is_quick,
            verdict: Status::Missing,
            cases: plan
                .turns()
                .into_iter()
                .flat_map(|turn| unmeasured(plan, &plan.cases[turn]))
                .collect(),
            figures: plan.figures.clone(),
            ..origin_now(Default::default()).into()
        };
        let mut runner = Self {
            plan,
            operator,
            measurer: Measurer::new(plan, Testbed::new(operator, binds, leases, survey)),
            reference,
            results,
            warnings: vec![Vec::new(); plan.cases.len()],
            first_error: None,
        };
        for turn in plan.turns().into_iter().filter(|turn| plan.cases[turn.start].skipped.is_none())
        {
            let jobs = &plan.cases[turn.clone()];
            if let Err(error) =
                check_engine(jobs[0].engine).and_then(|()| check_driver(jobs, operator, binds))
            {
                runner.fail(turn.start, error.into());
                runner.fail_together(turn);
            }
        }
        judge(&mut runner.results, &runner.reference);
        Ok(runner)
    }

    /// Continues from the results that an earlier process saved for the same plan.
    pub fn resume(&mut self, mut saved: Results) -> Result<()> {
        resume::ensure_unchanged(&saved, &self.results)?;
        // If a case could run before and cannot now, refuse to resume, rather than fail the case
        // and lose its repeats.
        let mut pairs = saved.cases.iter().zip(&self.results.cases);
        if !saved.complete && pairs.any(|(saved, new)| saved.is_runnable() && new.failure.is_some())
        {
            return Err(self
                .first_error
                .take()
                .expect("a case has failed")
                .context("cannot resume"));
        }
        if !saved.complete {
            resume::start_rounds_over(self.plan, &mut saved.cases);
            (saved.iotlb, saved.notes) = Default::default();
            saved.resumed.push(self.results.started.clone());
        }
        if !self.plan.claims.is_empty() {
            saved.claims = self.plan.claims.clone();
        }
        let failure =
            |case: &CaseResult| Some(format!("in {}: {}", case.name, case.failure.as_ref()?));
        let first_failure = saved.cases.iter().find_map(failure).or(saved.failure.clone());
        self.first_error = first_failure.map(|failure| anyhow!(failure));
        self.results = saved;
        self.measurer.conditioner.is_resumed = true;
        judge(&mut self.results, &self.reference);
        Ok(())
    }

    /// If no case can run, fails with the error of the first.
    pub fn ensure_any_can_run(&mut self) -> Result<()> {
        let can_run = self.results.cases.iter().any(CaseResult::is_runnable);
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

    /// If one job of a turn has failed, this fails the others too, because they did not run beside
    /// the load that was asked for.
    fn fail_together(&mut self, turn: Range<usize>) {
        let jobs = &mut self.results.cases[turn];
        let Some(failed) = jobs.iter().find(|job| job.failure.is_some()) else { return };
        let why = format!("{} has failed beside it", failed.name);
        jobs.iter_mut().for_each(|job| job.failure = job.failure.take().or(Some(why.clone())));
    }

    /// Measures every case, calls `save` after each turn, and gives the devices back however the
    /// run ends.
    pub fn run(&mut self, save: &mut dyn FnMut(&Results) -> Result<()>) -> Result<()> {
        let measured = if self.results.complete {
            Ok(())
        } else {
            self.run_rounds(save).and_then(|()| self.probe_iotlb())
        };
        let restored = self.measurer.testbed.restore().context("cannot give the drives back");
        let any_ran = ensure_not_all_skipped(self.results.cases.iter().map(|case| &case.skipped));
        let ended = restored.and(self.operator.check_shutdowns()).and(any_ran.map_err(Into::into));
        if let Err(error) = &ended {
            self.results.failure = Some(format!("{error:#}"));
        }
        self.results.complete = measured.is_ok();
        (0..self.plan.cases.len()).for_each(|index| self.note_steadiness(index));
        judge(&mut self.results, &self.reference);
        ended.and(measured)
    }

    fn run_rounds(&mut self, save: &mut dyn FnMut(&Results) -> Result<()>) -> Result<()> {
        let order = Order::of(self.plan);
        while let Some(position) = order.next(&self.results.cases) {
            let turn = order.turns[position].clone();
            self.operator.begin_stage(&Stage::new(
                self.plan,
                &self.results,
                &order.turns,
                position,
            ));
            self.measure(turn.clone())?;
            self.fail_together(turn.clone());
            let outcomes: Vec<_> =
                self.results.cases[turn.clone()].iter().map(outcome_of).collect();
            self.operator.end_stage(&outcomes.join("; "));
            for index in turn {
                self.note_steadiness(index);
                judge_case(&mut self.results.cases[index], &self.reference);
            }
            save(&self.results)?;
        }
        Ok(())
    }

    /// The workload for one repeat, with its seed and its rate. `None` if the rate comes from a case
    /// that is skipped.
    fn workload_for(&self, planned: &Workload, round: usize) -> Result<Option<Workload>> {
        let workload = seeded(planned, round);
        let Some(RateShare { share, case: name }) = planned.rate_share() else {
            return Ok(Some(workload));
        };
        let source = self
            .results
            .cases
            .iter()
            .find(|case| case.name == *name)
            .expect("the plan has the case");
        if source.skipped.is_some() {
            return Ok(None);
        }
        let Some(summary) = summarise(source, None).filter(|_| source.failure.is_none()) else {
            bail!("its rate comes from {name}, which has no figures");
        };
        let per_job = summary.iops / (source.drives.len().max(1) * workload.numjobs) as f64;
        let rate = Rate::Iops(share.of(per_job.round() as u64).max(1));
        Ok(Some(Workload { rate_iops: Some(rate), ..workload }))
    }

    fn repeat(&mut self, jobs: &[Case], round: usize) -> Result<Repeat> {
        if let Work::Card(workload) = &jobs[0].work {
            let outcome = measure_cards(&mut self.measurer.testbed, &jobs[0].target, workload)?;
            return Ok(Repeat::Measured(vec![Measurement {
                outcome,
                drives: Vec::new(),
                fitted: None,
            }]));
        }
        let workloads =
            jobs.iter().filter_map(Case::workload).map(|planned| self.workload_for(planned, round));
        let Some(workloads) = workloads.collect::<Result<_>>()? else {
            return Ok(Repeat::Skipped("its rate comes from a case that is skipped".into()));
        };
        let builds_on_last = jobs[0].steady_state.is_some() && round > 0;
        self.measurer.measure(Turn { jobs, workloads, builds_on_last })
    }

    fn measure(&mut self, turn: Range<usize>) -> Result<()> {
        let jobs = &self.plan.cases[turn.clone()];
        self.operator.check_interrupt()?;
        let measured = self.repeat(jobs, self.results.cases[turn.start].samples.len());
        // An interrupted repeat is not recorded, because it is not comparable with the others.
        self.operator.check_interrupt()?;
        match measured {
            Ok(Repeat::Measured(all)) => {
                turn.zip(all).for_each(|(index, measurement)| self.record(jobs, index, measurement))
            }
            Ok(Repeat::Skipped(why)) => {
                self.results.cases[turn].iter_mut().for_each(|job| job.skipped = Some(why.clone()))
            }
            Err(error) => self.fail(turn.start, error),
        }
        Ok(())
    }

    fn record(&mut self, jobs: &[Case], index: usize, measurement: Measurement) {
        let Measurement { outcome, drives, fitted } = measurement;
        let result = &mut self.results.cases[index];
        let warned = &mut self.warnings[index];
        let is_resumed = !self.results.resumed.is_empty() && !result.samples.is_empty();
        if let Some(change) = resume::other_access(result, &drives).filter(|_| is_resumed) {
            return self.fail(index, anyhow!(change));
        }
        result.settings = settings_of(self.plan, jobs, &self.plan.cases[index], fitted);
        result.drives = drives;
        result.samples.push(outcome.sample);
        for warning in outcome.warnings {
            let is_saved = result.warnings.contains(&warning.to_string());
            if !is_saved && !warned.iter().any(|earlier| warning.repeats(earlier)) {
                result.warnings.push(warning.to_string());
                warned.push(warning);
            }
        }
        if let Some(failure) = outcome.failure {
            self.fail(index, anyhow!(failure));
        }
    }

    fn note_steadiness(&mut self, index: usize) {
        let plan = self.plan;
        let cases = &mut self.results.cases;
        let rule = plan.steady_state_of(&plan.cases[index]);
        let Some(rule) = rule.filter(|_| !cases[index].samples.is_empty()) else {
            return;
        };
        let is_steady = |case: &CaseResult| {
            case.each_drive().all(|drive| {
                let iops = |sample: &Sample| sample.value(Scope::of_drive(drive), Measure::Iops);
                rule.holds(&Vec::from_iter(case.samples.iter().filter_map(iops)))
            })
        };
        let tracked_reached = (!rule.tracks(&plan.cases[index].parameters)).then(|| {
            let tracked = plan
                .cases
                .iter()
                .zip(&*cases)
                .filter(|(planned, _)| rule.tracks(&planned.parameters));
            let mut deciding =
                tracked.map(|(_, case)| case).filter(|case| case.skipped.is_none()).peekable();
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

fn unmeasured<'a>(plan: &'a Plan, jobs: &'a [Case]) -> impl Iterator<Item = CaseResult> + 'a {
    jobs.iter().map(move |case| CaseResult {
        name: case.name.clone(),
        workload_name: case.workload_name.clone(),
        job: case.job.clone(),
        parameters: case.parameters.iter().cloned().collect(),
        settings: settings_of(plan, jobs, case, None),
        latency_from: case.latency_from(),
        expect: case.expect.clone(),
        skipped: case.skipped.clone(),
        ..CaseResult::default()
    })
}
