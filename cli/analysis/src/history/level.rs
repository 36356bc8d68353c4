//! The level that a gate holds each case to, and how the user moves it.
//!
//! The level is one run: the one that was last accepted, or else the first. No later run can lower
//! it.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
    time::SystemTime,
};

use vroom_error::{Error, Result};
use vroom_results::{CaseResult, FILE_NAME, Metric, Results, Scatter, require};

use super::{
    accepted::Accepted,
    archive::{Archive, Track},
    digest::{Measurement, measurement, start_time},
    steps::Trend,
};
use crate::{gate::is_picked, import::job_of_server, statistics::MIN_REPEATS_TO_COMPARE};

/// If the level's run was an unlucky one, the median of this many runs, starting with it, replaces
/// it.
const SETTLING_RUNS: usize = 5;

pub enum Source<'a> {
    Accepted(&'a Accepted),
    /// The index of a run.
    Run(usize),
}

/// Reads a run in full from its file, since an archive keeps only digests.
pub type Loader<'a> = &'a dyn Fn(&Path) -> Result<Results>;

/// The run that a baseline is wanted for.
pub struct Subject<'a> {
    /// The profile's name. `None` for fio and `bench`, whose runs need not have the same cases.
    pub profile: Option<&'a str>,
    pub cases: HashSet<String>,
    /// The run's results, if it has any yet. A run in the history must not be its own baseline.
    pub results: Option<&'a Results>,
}

/// What `history --accept` asks for.
#[derive(Default)]
pub struct Acceptance<'a> {
    /// The run to accept. Without one, it is the latest of each case.
    pub run: Option<&'a Path>,
    /// The patterns of `--only`.
    pub only: &'a [String],
    /// If given, only cases on the drive with this serial number are accepted.
    pub serial: Option<&'a str>,
}

fn is_nowhere_slower(new: &Measurement, old: &Measurement) -> bool {
    new.drives.iter().zip(&old.drives).all(|((new, _), (old, _))| {
        Metric::ALL
            .into_iter()
            .all(|metric| !metric.is_worsened_by(new[metric as usize] - old[metric as usize]))
    })
}

impl Archive {
    /// The level of a track, or `None` if none of its runs is fit to be a baseline. The run with the
    /// fingerprint `judged` is left out.
    pub(super) fn level<'a>(
        &self,
        track: &'a Track,
        judged: Option<u64>,
    ) -> Option<(Source<'a>, Measurement)> {
        let accepted = track.accepted.as_ref();
        let since = accepted.and_then(|level| start_time(&level.started).ok());
        let mut later = (track.points.iter())
            .filter(|(run, point)| point.is_sound && Some(self.runs[*run].fingerprint) != judged)
            .filter(|(run, _)| Some(self.runs[*run].started) > since)
            .map(|(run, point)| (Source::Run(*run), point.clone()));
        let first = accepted.map(|level| (Source::Accepted(level), measurement(&level.case).1));
        let first = first.or_else(|| later.next())?;

        let iops =
            |point: &Measurement| point.drives.iter().map(|(values, _)| values[0]).sum::<f64>();
        let mut others: Vec<_> = later.take(SETTLING_RUNS - 1).collect();
        others.sort_by(|a, b| iops(&a.1).total_cmp(&iops(&b.1)));
        // The second slowest of the other four is the median of all five, if the first run is slower.
        let is_settled = others.len() == SETTLING_RUNS - 1;
        let median = others.into_iter().nth(SETTLING_RUNS / 2 - 1).filter(|_| is_settled);
        let is_better = |(_, point): &(_, Measurement)| {
            iops(point) > iops(&first.1) && is_nowhere_slower(point, &first.1)
        };
        Some(median.filter(is_better).unwrap_or(first))
    }

    /// The levels of the subject's cases, as a baseline. It also has the other cases of the profile's
    /// last run, so that the gate reports them as missing. `named` is the history's path.
    pub fn baseline(&self, named: &Path, subject: &Subject, load: Loader) -> Result<Results> {
        let judged = subject.results.map(Results::fingerprint);
        let last_run = self.runs.iter().rposition(|run| {
            Some(run.profile.as_str()) == subject.profile && Some(run.fingerprint) != judged
        });
        let of_other_servers = self.cases_of_other_servers(subject, judged);
        let is_wanted = |track: &&Track| {
            subject.cases.contains(&track.key.case)
                || of_other_servers.contains(&track.key.case)
                || track.points.iter().any(|(run, _)| Some(*run) == last_run)
        };
        let mut found = Vec::new();
        let mut to_load = Vec::new();
        for track in self.tracks.iter().filter(is_wanted) {
            match self.level(track, judged) {
                Some((Source::Accepted(level), _)) => {
                    found.push((track, level.started.clone(), level.case.clone()))
                }
                Some((Source::Run(run), _)) => to_load.push((run, track)),
                None => {}
            }
        }
        let loaded = self.load_cases(to_load, load)?.into_iter();
        found.extend(loaded.map(|(run, track, case)| (track, self.runs[run].date(), case)));

        let dates = || found.iter().map(|(_, date, _)| date);
        let (from, to) = dates().min().zip(dates().max()).ok_or_else(|| {
            Error::invalid(
                format!("{named:?} has no {FILE_NAME}, and no earlier run of these cases under it"),
                "name a run's directory or a history; quick and incomplete runs do not count",
            )
        })?;
        let case = |(track, _, mut case): (&Track, _, CaseResult)| {
            if case.counted_samples().len() < MIN_REPEATS_TO_COMPARE {
                case.scatter_between =
                    Metric::ALL.map(|metric| self.scatter(track, metric, judged));
            }
            case
        };
        Ok(Results {
            name: format!("the accepted level in {}", named.display()),
            started: if from == to { from.clone() } else { format!("{from} to {to}") },
            cases: found.into_iter().map(case).collect(),
            ..Results::default()
        })
    }

    /// The subject's fio jobs on every server that had them in their last run. A client's report
    /// need not mention a server that it lost.
    fn cases_of_other_servers(&self, subject: &Subject, judged: Option<u64>) -> HashSet<&String> {
        let jobs: HashSet<_> =
            subject.cases.iter().filter_map(|case| job_of_server(case)).collect();
        let tracks = || {
            let is_of_job = |case| job_of_server(case).is_some_and(|job| jobs.contains(job));
            self.tracks.iter().filter(move |track| is_of_job(&track.key.case))
        };
        let own = tracks().filter(|track| subject.cases.contains(&track.key.case));
        let runs = own.flat_map(|track| &track.points).map(|(run, _)| *run);
        let last_run = runs.filter(|&run| Some(self.runs[run].fingerprint) != judged).max();
        let was_there = |track: &&Track| track.points.iter().any(|(run, _)| Some(*run) == last_run);
        tracks().filter(was_there).map(|track| &track.key.case).collect()
    }

    /// How much a metric varies from run to run, on the track's noisiest drive.
    fn scatter(&self, track: &Track, metric: Metric, judged: Option<u64>) -> Option<Scatter> {
        let of_drive = |drive: usize| {
            let points =
                track.points.iter().filter(|(run, _)| Some(self.runs[*run].fingerprint) != judged);
            let values = points.map(|(_, point)| point.drives[drive].0[metric as usize]);
            let values: Vec<_> = values.filter(|&value| value > 0.0).collect();
            let trend = Trend::of(Some(&values).filter(|values| !values.is_empty())?, |_| 0);
            let count = trend.is_outlier.iter().filter(|&&is_outlier| !is_outlier).count();
            let count = count + 1 - trend.levels.len();
            (count >= MIN_REPEATS_TO_COMPARE).then_some(Scatter { deviation: trend.noise, count })
        };
        let each = (0..track.key.drives.len()).map(of_drive).collect::<Option<Vec<_>>>()?;
        each.into_iter().max_by(|a, b| a.deviation.total_cmp(&b.deviation))
    }

    /// Loads each wanted case in full. A case is given by its run and its track, and each file is
    /// read only once.
    fn load_cases<'a>(
        &self,
        wanted: Vec<(usize, &'a Track)>,
        load: Loader,
    ) -> Result<Vec<(usize, &'a Track, CaseResult)>> {
        let mut by_run = BTreeMap::<_, Vec<_>>::new();
        let mut cases = Vec::new();
        wanted.into_iter().for_each(|(run, track)| by_run.entry(run).or_default().push(track));
        for (run, tracks) in by_run {
            let file = &self.runs[run].file;
            let results = load(file)?;
            for track in tracks {
                let is_of_track = |case: &&CaseResult| {
                    case.name == track.key.case && measurement(case).0 == track.key
                };
                let case = results.cases.iter().find(is_of_track).ok_or_else(|| {
                    Error::not_ready(format!("{file:?} changed while it was read"), "try again")
                })?;
                cases.push((run, track, case.clone()));
            }
        }
        Ok(cases)
    }

    /// Moves the levels that `asked` selects, and returns how many those are.
    pub fn accept(&mut self, asked: &Acceptance, now: SystemTime, load: Loader) -> Result<usize> {
        let named_run = asked.run.map(|named| self.find_run(named, load)).transpose()?;
        let run_to_accept = |track: &Track| {
            let is_fit = |(run, point): &&(usize, Measurement)| {
                point.is_sound && named_run.is_none_or(|named| *run == named)
            };
            let has_drive = |serial| track.key.drives.iter().any(|drive| drive.serial == serial);
            asked.serial.is_none_or(has_drive).then_some(track.points.iter().rfind(is_fit)?.0)
        };
        let wanted = self.tracks.iter().filter_map(|track| Some((run_to_accept(track)?, track)));
        let level = |(run, _, case): (usize, _, _)| Accepted {
            accepted: humantime::format_rfc3339_micros(now).to_string(),
            run: self.runs[run].name(),
            started: self.runs[run].date(),
            case,
        };
        let mut levels: Vec<_> =
            self.load_cases(wanted.collect(), load)?.into_iter().map(level).collect();
        levels.retain(|level| is_picked(asked.only, &level.case));
        let count = levels.len();
        let fix = "check --only and --serial; a run with an error or a warning is no level";
        require(count > 0, "there is no case to accept", fix)?;
        self.attach(levels);
        Ok(count)
    }

    /// Every level that was accepted, for `accepted.json`.
    pub fn accepted_levels(&self) -> Vec<Accepted> {
        self.tracks.iter().filter_map(|track| track.accepted.clone()).collect()
    }

    fn find_run(&self, named: &Path, load: Loader) -> Result<usize> {
        let wanted = load(named)?.fingerprint();
        self.runs.iter().position(|run| run.fingerprint == wanted).ok_or_else(|| {
            let fix = "name one under the directory that is neither quick nor incomplete";
            Error::invalid(format!("{named:?} is not a run of this history"), fix)
        })
    }
}
