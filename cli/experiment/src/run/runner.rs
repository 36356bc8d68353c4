//! Runs a plan in rounds, so that drift hits all cases alike, and keeps the results up to date.

use std::{collections::BTreeSet, ops::Range};

use anyhow::{Context, Result, anyhow, bail};
use vroom::{Error, ErrorKind};
use vroom_workload::{Warning, Workload, job_seed, new_seed};

use super::{
    fit::fit_to_drives,
    machine::origin_now,
    operator::Operator,
    order::{Order, is_alive},
    probes::run_probe,
    repeat::{Measurement, Measurer, Repeat, Turn},
    resume,
    stage::{Stage, outcome_of},
    testbed::Testbed,
};
use crate::{
    fio::installation::check_engine,
    gate,
    gate::Reference,
    plan::{build::Plan, case::Case, settings::settings_of},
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
        for turn in plan.turns() {
            let jobs = &mut plan.cases[turn];
            if jobs[0].skipped.is_none() {
                let name = jobs[0].name_of_turn().to_owned();
                let skipped =
                    fit_to_drives(jobs, &testbed).with_context(|| format!("in {name}"))?;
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
            drives_at_start: testbed.known.values().cloned().collect(),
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
            measurer: Measurer::new(plan, testbed),
            reference,
            results,
            warnings: vec![Vec::new(); plan.cases.len()],
            first_error: None,
        };
        for turn in plan.turns().into_iter().filter(|turn| plan.cases[turn.start].skipped.is_none())
        {
            let (jobs, testbed) = (&plan.cases[turn.clone()], &runner.measurer.testbed);
            if let Err(error) =
                check_engine(jobs[0].engine).and_then(|()| testbed.check_driver(jobs))
            {
                runner.fail(turn.start, error.into());
                runner.fail_together(turn);
            }
        }
        gate::judge(&mut runner.results, &runner.reference);
        Ok(runner)
    }

    /// Takes over what an earlier process has measured of the same plan.
    pub fn resume(&mut self, mut saved: Results) -> Result<()> {
        resume::ensure_unchanged(&saved, &self.results)?;
        // A case that this machine could serve, and now cannot, must not lose its repeats to that.
        let mut pairs = saved.cases.iter().zip(&self.results.cases);
        if !saved.complete && pairs.any(|(saved, new)| is_alive(saved) && new.failure.is_some()) {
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
        gate::judge(&mut self.results, &self.reference);
        Ok(())
    }

    /// If no case can run, fails with the error of the first.
    pub fn ensure_any_can_run(&mut self) -> Result<()> {
        let can_run = self.results.cases.iter().any(is_alive);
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

    /// Where a job has failed, the figures of those beside it are not what was asked for either.
    fn fail_together(&mut self, turn: Range<usize>) {
        let jobs = &mut self.results.cases[turn];
        let Some(failed) = jobs.iter().find(|job| job.failure.is_some()) else { return };
        let why = format!("{} has failed beside it", failed.name);
        jobs.iter_mut().for_each(|job| job.failure = job.failure.take().or(Some(why.clone())));
    }

    /// Measures, calling `save` after each case, and puts the machine back however that ends.
    pub fn run(&mut self, save: &mut dyn FnMut(&Results) -> Result<()>) -> Result<()> {
        let measured = match self.results.complete {
            true => Ok(()),
            false => self.run_rounds(save).and_then(|()| self.probe_iotlb()),
        };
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
                gate::judge_case(&mut self.results.cases[index], &self.reference);
            }
            save(&self.results)?;
        }
        Ok(())
    }

    /// A case's workload for one repeat. None if it takes its rate from a case that is skipped.
    fn workload(&self, case: &Case, round: usize) -> Result<Option<Workload>> {
        // With the same offsets, a repeat would find them in the drive's cache.
        let seed = match (case.has_own_seed, round) {
            (false, _) => new_seed(),
            (true, 0) => case.workload.seed,
            (true, _) => job_seed(case.workload.seed, usize::MAX - round),
        };
        let mut workload = Workload { seed, ..case.workload.clone() };
        let Some(rate) = &case.rate_share else { return Ok(Some(workload)) };
        let source =
            self.results.cases.iter().find(|it| it.name == rate.of).expect("it is planned");
        if source.skipped.is_some() {
            return Ok(None);
        }
        let Some(summary) = source.summarise(None).filter(|_| source.failure.is_none()) else {
            bail!("its rate comes from {}, which has no figures", rate.of);
        };
        let each = summary.iops / (source.drives.len().max(1) * workload.numjobs) as f64;
        workload.rate_iops = Some(rate.share.of(each.round() as u64).max(1));
        Ok(Some(workload))
    }

    fn measure(&mut self, turn: Range<usize>) -> Result<()> {
        let (jobs, round) =
            (&self.plan.cases[turn.clone()], self.results.cases[turn.start].samples.len());
        let builds_on_last = jobs[0].steady_state.is_some() && round > 0;
        self.operator.check_interrupt()?;
        let workloads: Result<Option<_>> =
            jobs.iter().map(|job| self.workload(job, round)).collect();
        let measured = workloads.and_then(|workloads| match workloads {
            Some(workloads) => self.measurer.measure(Turn { jobs, workloads, builds_on_last }),
            None => Ok(Repeat::Skipped("its rate comes from a case that is skipped".into())),
        });
        // A repeat that was cut short is not comparable with the others.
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
        let Measurement { outcome, drives, workload } = measurement;
        let (result, warned) = (&mut self.results.cases[index], &mut self.warnings[index]);
        let is_resumed = !self.results.resumed.is_empty() && !result.samples.is_empty();
        if let Some(change) = resume::other_access(result, &drives).filter(|_| is_resumed) {
            return self.fail(index, anyhow!(change));
        }
        result.settings = settings_of(self.plan, jobs, &self.plan.cases[index], &workload);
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
        let (plan, cases) = (self.plan, &mut self.results.cases);
        let rule = plan.steady_state_of(&plan.cases[index]);
        let Some(rule) = rule.filter(|_| !cases[index].samples.is_empty()) else {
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

fn unmeasured<'a>(plan: &'a Plan, jobs: &'a [Case]) -> impl Iterator<Item = CaseResult> + 'a {
    jobs.iter().map(move |case| CaseResult {
        name: case.name.clone(),
        workload_name: case.workload_name.clone(),
        job: case.job.clone(),
        parameters: case.parameters.iter().cloned().collect(),
        settings: settings_of(plan, jobs, case, &case.workload),
        latency_from: case.latency_from(),
        expect: case.expect.clone(),
        skipped: case.skipped.clone(),
        ..CaseResult::default()
    })
}
