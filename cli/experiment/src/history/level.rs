//! The level that a gate holds each case to, and how the user moves it.
//!
//! It is one run: the one that was last accepted, or else the first. No later run can lower it.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
    time::SystemTime,
};

use vroom::{Error, Result};

use super::{
    accepted::{self, Accepted},
    digest::{Measurement, measurement, start_time},
    record::{Record, Track},
    steps::Trend,
};
use crate::{
    gate::is_picked,
    import::load_any,
    results::{
        case::{CaseResult, Scatter},
        run::{FILE_NAME, Results},
        scope::Metric,
    },
    statistics::MIN_REPEATS_TO_COMPARE,
};

/// The runs, from the accepted one on, whose median can show that it was an unlucky one.
const SETTLING_RUNS: usize = 5;

pub enum Source<'a> {
    Accepted(&'a Accepted),
    /// By its index.
    Run(usize),
}

/// Whether `named` is a tree of results, and not one run.
pub fn is_history(named: &Path) -> bool {
    named.is_dir() && (!named.join(FILE_NAME).exists() || named.join(accepted::FILE_NAME).exists())
}

fn is_nowhere_slower(new: &Measurement, old: &Measurement) -> bool {
    new.drives.iter().zip(&old.drives).all(|((new, _), (old, _))| {
        Metric::ALL.into_iter().all(|it| !it.is_worsened_by(new[it as usize] - old[it as usize]))
    })
}

impl Record {
    /// None if no run of it is fit to be a baseline. The run that is to be judged has no say.
    pub(super) fn level<'a>(
        &self,
        track: &'a Track,
        judged: Option<u64>,
    ) -> Option<(Source<'a>, Measurement)> {
        let since = track.accepted.as_ref().and_then(|it| start_time(&it.started).ok());
        let mut later = (track.points.iter())
            .filter(|(run, it)| it.is_sound && Some(self.runs[*run].fingerprint) != judged)
            .filter(|(run, _)| Some(self.runs[*run].started) > since)
            .map(|(run, it)| (Source::Run(*run), it.clone()));
        let accepted = track.accepted.as_ref();
        let first = accepted.map(|it| (Source::Accepted(it), measurement(&it.case).1));
        let first = first.or_else(|| later.next())?;

        let iops = |it: &Measurement| it.drives.iter().map(|(values, _)| values[0]).sum::<f64>();
        let mut others: Vec<_> = later.take(SETTLING_RUNS - 1).collect();
        others.sort_by(|a, b| iops(&a.1).total_cmp(&iops(&b.1)));
        // Where the first run is below this one, this one is the median of all five.
        let is_settled = others.len() == SETTLING_RUNS - 1;
        let median = others.into_iter().nth(SETTLING_RUNS / 2 - 1).filter(|_| is_settled);
        let is_better = |(_, it): &(_, Measurement)| {
            iops(it) > iops(&first.1) && is_nowhere_slower(it, &first.1)
        };
        Some(median.filter(is_better).unwrap_or(first))
    }

    /// The accepted levels, as a baseline for these cases of a profile. It also has the other cases
    /// of that profile's last run, so that the gate misses them.
    pub fn baseline(
        &self,
        named: &Path,
        profile: Option<&str>,
        cases: &HashSet<String>,
        judged: Option<&Results>,
    ) -> Result<Results> {
        let judged = judged.map(Results::fingerprint);
        let last = (self.runs.iter()).rposition(|run| {
            Some(run.profile.as_str()) == profile && Some(run.fingerprint) != judged
        });
        let is_wanted = |track: &&Track| {
            cases.contains(&track.key.case) || track.points.iter().any(|it| Some(it.0) == last)
        };
        let levels = self.tracks.iter().filter(is_wanted);
        let levels = levels.filter_map(|track| Some((track, self.level(track, judged)?.0)));
        let (mut found, mut in_runs) = (Vec::new(), Vec::new());
        for (track, source) in levels {
            match source {
                Source::Accepted(it) => found.push((track, it.started.clone(), it.case.clone())),
                Source::Run(run) => in_runs.push((run, track)),
            }
        }
        let loaded = self.load_cases(in_runs)?.into_iter();
        found.extend(loaded.map(|(run, track, case)| (track, self.runs[run].date(), case)));

        let (Some(from), Some(to)) =
            (found.iter().map(|it| it.1.clone()).min(), found.iter().map(|it| it.1.clone()).max())
        else {
            return Err(Error::invalid(
                format!("{named:?} has no {FILE_NAME}, and no earlier run of these cases under it"),
                "name a run's directory or a history; quick and incomplete runs do not count",
            ));
        };
        let case = |(track, _, mut case): (&Track, _, CaseResult)| {
            if case.counted_samples().len() < MIN_REPEATS_TO_COMPARE {
                case.scatter_between = Metric::ALL.map(|it| self.scatter(track, it, judged));
            }
            case
        };
        Ok(Results {
            name: format!("the accepted level in {}", named.display()),
            started: if from == to { from } else { format!("{from} to {to}") },
            cases: found.into_iter().map(case).collect(),
            ..Results::default()
        })
    }

    /// That of the track's noisiest drive.
    fn scatter(&self, track: &Track, metric: Metric, judged: Option<u64>) -> Option<Scatter> {
        let of_drive = |drive: usize| {
            let points =
                track.points.iter().filter(|it| Some(self.runs[it.0].fingerprint) != judged);
            let values = points.map(|(_, it)| it.drives[drive].0[metric as usize]);
            let values: Vec<_> = values.filter(|&value| value > 0.0).collect();
            let trend = Trend::of(Some(&values).filter(|it| !it.is_empty())?, |_| 0);
            let count = trend.is_outlier.iter().filter(|&&is_outlier| !is_outlier).count();
            let count = count + 1 - trend.levels.len();
            (count >= MIN_REPEATS_TO_COMPARE).then_some(Scatter { deviation: trend.noise, count })
        };
        let each = (0..track.key.drives.len()).map(of_drive).collect::<Option<Vec<_>>>()?;
        each.into_iter().max_by(|a, b| a.deviation.total_cmp(&b.deviation))
    }

    /// Reads each track's case in full from a run, and each file only once.
    fn load_cases<'a>(
        &self,
        wanted: Vec<(usize, &'a Track)>,
    ) -> Result<Vec<(usize, &'a Track, CaseResult)>> {
        let (mut by_run, mut cases) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        wanted.into_iter().for_each(|(run, track)| by_run.entry(run).or_default().push(track));
        for (run, tracks) in by_run {
            let file = &self.runs[run].file;
            let results = load_any(file)?;
            for track in tracks {
                let is_it =
                    |it: &&CaseResult| it.name == track.key.case && measurement(it).0 == track.key;
                let case = results.cases.iter().find(is_it).ok_or_else(|| {
                    Error::not_ready(format!("{file:?} changed while it was read"), "try again")
                })?;
                cases.push((run, track, case.clone()));
            }
        }
        Ok(cases)
    }

    /// Makes `run`, or else each case's latest, the level of the cases that `only` picks, on the drive
    /// with `serial` or on all. Returns how many those are.
    pub fn accept(
        &mut self,
        directory: &Path,
        run: Option<&Path>,
        only: &[String],
        serial: Option<&str>,
    ) -> anyhow::Result<usize> {
        let run = run.map(|named| self.find_run(named)).transpose()?;
        let chosen = |track: &'_ Track| {
            let mut points = track.points.iter().filter(|it| run.is_none_or(|run| it.0 == run));
            let (run, _) = points.rfind(|(_, it)| it.is_sound)?;
            let has_drive = |serial| track.key.drives.iter().any(|it| it.serial == serial);
            serial.is_none_or(has_drive).then_some(*run)
        };
        let wanted = self.tracks.iter().filter_map(|track| Some((chosen(track)?, track)));
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let level = |(run, _, case): (usize, _, _)| {
            let run = &self.runs[run];
            Accepted { accepted: now.clone(), run: run.name(), started: run.date(), case }
        };
        let mut levels: Vec<_> =
            self.load_cases(wanted.collect())?.into_iter().map(level).collect();
        levels.retain(|level| is_picked(only, &level.case));
        let count = levels.len();
        if count == 0 {
            let fix = "check --only and --serial; a run with an error or a warning is no level";
            return Err(Error::invalid("there is no case to accept", fix).into());
        }
        self.attach(levels);
        let all = self.tracks.iter().filter_map(|track| track.accepted.as_ref());
        accepted::save(directory, all.collect()).map(|()| count)
    }

    fn find_run(&self, named: &Path) -> Result<usize> {
        let wanted = load_any(named)?.fingerprint();
        self.runs.iter().position(|run| run.fingerprint == wanted).ok_or_else(|| {
            let fix = "name one under the directory that is neither quick nor incomplete";
            Error::invalid(format!("{named:?} is not a run of this history"), fix)
        })
    }
}
