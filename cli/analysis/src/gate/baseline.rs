//! Finds the case and the drive in the baseline that each case and drive of a run is compared with.

use std::collections::{BTreeSet, HashMap};

use vroom_results::{About, CaseResult, Check, DriveRecord, Results, Status};

use super::{
    comparable, comparison, conditions,
    evidence::{lack_on_drive, named},
};

/// A baseline's cases, by name. In a history, a name can have several: one for each drive and each
/// change of settings.
pub struct Baseline<'a> {
    pub(super) results: &'a Results,
    cases: HashMap<&'a str, Vec<&'a CaseResult>>,
}

impl<'a> Baseline<'a> {
    pub(super) fn of(results: &'a Results) -> Self {
        let mut cases = HashMap::<_, Vec<_>>::new();
        for case in results.cases.iter().filter(|case| case.skipped.is_none()) {
            cases.entry(case.name.as_str()).or_default().push(case);
        }
        Self { results, cases }
    }

    /// Compares each drive of `new` with the matching drive in the baseline, and then compares the
    /// two cases' totals over all drives.
    pub(super) fn checks(&self, new: &CaseResult) -> Vec<Check> {
        let Some(whole) = self.counterpart(new) else {
            return vec![Check::plain(Status::Missing, "the baseline lacks it")];
        };
        let has_drives = |case: &CaseResult| !case.drives.is_empty() && case.has_each_drive();
        let mut checks = Vec::new();
        if !has_drives(new) || !has_drives(whole) {
            checks.extend(self.unmet_conditions(whole, None));
            checks.extend(comparison::checks(whole, new));
            return checks;
        }
        let mut has_other_neighbours = false;
        for drive in new.each_drive().filter(|&drive| lack_on_drive(new, drive).is_none()) {
            let candidates = self.cases[new.name.as_str()].iter().filter(|old| has_drives(old));
            let (old, old_drive) = counterpart_of_drive(candidates.copied(), new, drive);
            let unmet = self.unmet_conditions(old, old_drive);
            checks.extend(unmet.map(|check| named(new, drive, check)));
            checks.extend(comparison::checks_of_drive(&old.on_drive(old_drive), new, drive));
            has_other_neighbours |= !has_same_neighbours(old, new);
        }
        checks.extend(comparison::checks_of_total(whole, new));
        let note =
            "the drives had other neighbours than in the baseline, which can change their figures";
        let note = Check { about: About::Total, ..Check::plain(Status::Skipped, note) };
        checks.extend(has_other_neighbours.then_some(note));
        checks
    }

    fn unmet_conditions(&self, old: &CaseResult, drive: Option<usize>) -> Option<Check> {
        let unmet = conditions::unmet(old, drive, &self.results.cases).into_iter().next()?;
        Some(Check::plain(
            Status::Incomparable,
            format!("the baseline is unfit: {}", unmet.message),
        ))
    }

    /// The baseline's case that fits `new` best: the same work on the same drives, or else on other
    /// drives of the same model.
    pub(super) fn counterpart(&self, new: &CaseResult) -> Option<&CaseResult> {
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
    pub(super) fn other_models(&self, results: &Results) -> Vec<String> {
        let models = |case: &CaseResult| {
            BTreeSet::from_iter(case.drives.iter().map(|drive| drive.description.model.clone()))
        };
        let measured = results.cases.iter().filter(|case| !case.drives.is_empty());
        let others =
            measured.filter_map(|new| Some(&models(self.counterpart(new)?) - &models(new)));
        others.flatten().collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// Finds the drive in the `candidates` cases that best matches drive number `drive` of `new`.
/// Returns the chosen case, and the drive's index in it, or `None` for the index if that case has
/// only one drive.
fn counterpart_of_drive<'a>(
    candidates: impl Iterator<Item = &'a CaseResult>,
    new: &CaseResult,
    drive: Option<usize>,
) -> (&'a CaseResult, Option<usize>) {
    let index = drive.unwrap_or(0);
    let alone = new.on_drive(drive);
    // A baseline made from a history has a separate case for each drive. Such a case is the
    // baseline only for the drive in its `level_of`, and not for its other drives.
    let paired = candidates.map(|old| {
        let pair = comparable::pair_drives(old, new)[index];
        let offered = old.level_of.unwrap_or(pair);
        (old, (old.drives.len() > 1).then_some(offered), offered == pair)
    });
    let misfit = |&(old, old_drive, is_its_pair): &(&CaseResult, Option<usize>, bool)| {
        let old_alone = old.on_drive(old_drive);
        (
            comparable::other_setting(old, new).is_some(),
            !old_alone.drives[0].is_same(&new.drives[index]),
            comparable::obstacle(&old_alone, &alone).is_some(),
            !is_its_pair,
            !has_same_neighbours(old, new),
        )
    };
    let (old, old_drive, _) =
        paired.min_by_key(misfit).expect("the baseline has a case with drives");
    (old, old_drive)
}

/// Whether each drive shared its case with the same other drives in `old` as in `new`. A drive that
/// ran alone has no such neighbours.
fn has_same_neighbours<'a>(old: &'a CaseResult, new: &'a CaseResult) -> bool {
    let [there, here] = [old, new]
        .map(|case| Vec::from_iter(case.drives.iter().filter(|drive| drive.failure.is_none())));
    let is_known = |drive: &&DriveRecord| there.iter().any(|known| known.is_same(drive));
    there.len() == here.len() && (here.len() == 1 || here.iter().all(is_known))
}
