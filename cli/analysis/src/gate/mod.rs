//! The verdict on each case. A case passes only with evidence that it ran as asked, that it keeps
//! to its limits, and that it has not fallen behind its baseline.

mod claims;
pub(crate) mod comparable;
mod comparison;
mod estimates;
pub(crate) mod evidence;
mod imported;
mod limits;

use std::collections::{BTreeSet, HashMap, HashSet};

use vroom_results::{CaseResult, Check, Direction, DriveRecord, Results, Sample, Status, picks};

use crate::summary::summarise;

/// What a run is compared with, in addition to its own limits.
pub enum Reference<'a> {
    None,
    Baseline(Baseline<'a>),
    /// The run is to become a baseline, so it must be quiet enough to judge later runs by.
    FutureBaseline,
}

/// A baseline's cases, by name. In a history, a name can have several: one for each drive and each
/// change of settings.
pub struct Baseline<'a> {
    results: &'a Results,
    cases: HashMap<&'a str, Vec<&'a CaseResult>>,
}

impl Baseline<'_> {
    /// The baseline's case that fits `new` best: the same work on the same drives, or else on other
    /// drives of the same model.
    fn counterpart(&self, new: &CaseResult) -> Option<&CaseResult> {
        let misfit = |old: &&CaseResult| {
            let is_new_drive =
                |drive: &DriveRecord| !old.drives.iter().any(|known| known.is_same(drive));
            let is_other_work = !comparable::is_same_work(old, new);
            let new_drives = new.drives.iter().filter(|drive| is_new_drive(drive)).count();
            (is_other_work, new_drives, comparable::obstacle(old, new).is_some())
        };
        match &self.cases.get(new.name.as_str())?[..] {
            [only] => Some(only),
            several => several.iter().copied().min_by_key(misfit),
        }
    }

    /// The models of drive that the baseline has, and the corresponding cases of the run do not.
    fn other_models(&self, results: &Results) -> Vec<String> {
        let models = |case: &CaseResult| {
            BTreeSet::from_iter(case.drives.iter().map(|drive| drive.description.model.clone()))
        };
        let measured = results.cases.iter().filter(|case| !case.drives.is_empty());
        let others =
            measured.filter_map(|new| Some(&models(self.counterpart(new)?) - &models(new)));
        others.flatten().collect::<BTreeSet<_>>().into_iter().collect()
    }
}

impl<'a> Reference<'a> {
    pub fn baseline(results: &'a Results) -> Self {
        let mut cases = HashMap::<_, Vec<_>>::new();
        not_skipped(results)
            .for_each(|case| cases.entry(case.name.as_str()).or_default().push(case));
        Self::Baseline(Baseline { results, cases })
    }
}

fn not_skipped(results: &Results) -> impl Iterator<Item = &CaseResult> {
    results.cases.iter().filter(|case| case.skipped.is_none())
}

pub(crate) fn is_picked(only: &[String], case: &CaseResult) -> bool {
    let by = |pattern: &String| {
        picks(pattern, [&case.name, &case.workload_name], case.parameters.iter())
    };
    only.is_empty() || only.iter().any(by)
}

pub fn judge(results: &mut Results, reference: &Reference) {
    results.cases.iter_mut().for_each(|case| judge_case(case, reference));
    flag_unchecked_limits(results);
    claims::judge(results);
    results.baseline = None;
    results.missing.clear();
    results.baseline_models.clear();
    if let Reference::Baseline(baseline @ Baseline { results: old, .. }) = reference {
        results.baseline_models = baseline.other_models(results);
        let mut seen: HashSet<_> = results.cases.iter().map(|case| &case.name).collect();
        let absent = not_skipped(old).filter(|case| seen.insert(&case.name));
        let absent = absent.filter(|case| is_picked(&results.only, case));
        results.missing = absent.map(|case| case.name.clone()).collect();
        results.baseline = Some(format!("{}, {}", old.name, old.started));
    }
    let is_whole =
        results.complete && results.missing.is_empty() && not_skipped(results).next().is_some();
    let own = if is_whole { Status::Passed } else { Status::Missing };
    let verdicts = results.cases.iter().map(|case| case.verdict);
    results.verdict =
        verdicts.chain(results.failure.as_ref().map(|_| Status::Error)).fold(own, Status::max);
}

/// A matrix may skip some cases of a workload that has limits, but not all of them.
fn flag_unchecked_limits(results: &mut Results) {
    let ran: HashSet<_> = not_skipped(results).map(|case| case.workload_name.clone()).collect();
    // Limits under `write:` apply only to cases that write, and likewise for `read:`.
    let directed_limits = |case: &CaseResult| {
        let limited = [Direction::Read, Direction::Write]
            .into_iter()
            .filter(|&direction| case.expect.has_limits_on(direction));
        limited.map(|direction| (case.workload_name.clone(), direction)).collect::<Vec<_>>()
    };
    let checked: BTreeSet<_> = not_skipped(results).flat_map(directed_limits).collect();
    for case in &mut results.cases {
        let unchecked = directed_limits(case).into_iter().find(|limit| !checked.contains(limit));
        let which = match unchecked {
            _ if case.expect.has_limits() && !ran.contains(&case.workload_name) => String::new(),
            Some((_, direction)) => format!(" that {}s", direction.name()),
            None => continue,
        };
        let message =
            format!("every case of this workload{which} is skipped, so its limits went unchecked");
        case.checks.push(Check::plain(Status::Missing, message));
        case.verdict = case.verdict.max(Status::Missing);
    }
}

/// Checks a case against its absolute limits. Unlike saved checks, these have their
/// [`Check::bound`].
pub fn limit_checks(case: &CaseResult) -> Vec<Check> {
    if evidence::lack_of_figures(case).is_some() { Vec::new() } else { limits::checks(case) }
}

pub fn judge_case(case: &mut CaseResult, reference: &Reference) {
    case.summary = summarise(case, None);
    case.checks = checks(case, reference);
    case.verdict = case.checks.iter().map(|check| check.status).max().unwrap_or(Status::Missing);
}

fn checks(case: &CaseResult, reference: &Reference) -> Vec<Check> {
    let old = match reference {
        Reference::Baseline(baseline) => baseline.counterpart(case),
        _ => None,
    };
    if let Some(why) = case.skipped.as_ref().filter(|_| case.failure.is_none()) {
        return vec![match old {
            Some(_) => {
                Check::plain(Status::Missing, format!("the baseline has it, and here {why}"))
            }
            None => Check::plain(Status::Skipped, why),
        }];
    }
    if let Some(lack) = evidence::lack_of_figures(case) {
        return vec![lack];
    }
    let mut checks = evidence::flaws(case);
    let is_sound = checks.is_empty();
    checks.extend(limits::checks(case));
    checks.extend(match (reference, old) {
        (Reference::None, _) => Vec::new(),
        (Reference::FutureBaseline, _) => comparison::fitness_as_baseline(case),
        (Reference::Baseline(_), Some(old)) => comparison::checks(old, case),
        (Reference::Baseline(_), None) => {
            vec![Check::plain(Status::Missing, "the baseline lacks it")]
        }
    });
    let drives = case.samples.iter().filter_map(Sample::disk).flat_map(|sample| &sample.drives);
    let has_smart =
        drives.flat_map(|drive| &drive.state).any(|state| !state.smart_after.is_empty());
    let or_warning = if has_smart { " or a critical warning" } else { "" };
    let evidence = format!("every repeat did I/O on every drive, without an error{or_warning}");
    checks.extend(is_sound.then(|| Check::plain(Status::Passed, evidence)));
    checks
}
