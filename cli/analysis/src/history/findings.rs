//! What a history shows: a series for each case and drive, the steps in it, and what else changed
//! at each step.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde::Serialize;
use vroom_results::Metric;

use super::{
    archive::{Archive, LeftOut, Run, Track},
    digest::{Facts, Values},
    level::Source,
    steps::Trend,
};

/// A fact is a clue to a step only if it changes in at most one run out of this many. A commit ID,
/// which changes in every run, is none.
const RARE: usize = 5;

#[derive(Serialize)]
pub struct History {
    #[serde(serialize_with = "count")]
    pub runs: Vec<Run>,
    /// The steps, in the order of their runs.
    pub changes: Vec<Step>,
    pub series: Vec<Series>,
    pub left_out: Vec<LeftOut>,
}

fn count<T, S: serde::Serializer>(all: &[T], to: S) -> Result<S::Ok, S::Error> {
    all.len().serialize(to)
}

#[derive(Serialize)]
pub struct Step {
    pub case: String,
    pub serial: String,
    pub metric: Metric,
    /// The folder or file of the first run at the new level.
    pub run: String,
    pub started: String,
    pub percent: f64,
    /// The level before the step, in IOPS or nanoseconds like `after`.
    pub before: f64,
    pub after: f64,
    /// The facts that differ between that run and the one before it.
    pub differences: Vec<Difference>,
    /// An index into the history's series.
    pub series: usize,
    #[serde(skip)]
    pub run_index: usize,
}

#[derive(Clone, Serialize)]
pub struct Difference {
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// One case on one drive.
#[derive(Serialize)]
pub struct Series {
    pub case: String,
    /// What sets this series apart from others of the same case and drive.
    pub variant: Option<String>,
    pub model: String,
    pub serial: String,
    #[serde(rename = "runs", serialize_with = "count")]
    pub points: Vec<Point>,
    pub latest: Reading,
    /// The accepted level, which a gate compares with. Null if no run is fit to be a baseline.
    pub accepted: Option<Reading>,
    /// One curve for each metric that was measured.
    #[serde(skip)]
    pub curves: Vec<Curve>,
}

pub struct Point {
    /// An index into the history's runs.
    pub run: usize,
    pub values: Values,
    /// The facts about the drive in that run.
    pub facts: Arc<Facts>,
}

/// The figures of one run. A latency is null if it was not measured.
#[derive(Serialize)]
pub struct Reading {
    pub run: String,
    pub started: String,
    pub iops: f64,
    pub p50: Option<f64>,
    pub p99: Option<f64>,
}

pub struct Curve {
    pub metric: Metric,
    /// The index of each run that has the metric, and its value.
    pub points: Vec<(usize, f64)>,
    pub trend: Trend,
}

impl Reading {
    fn new(run: String, started: String, [iops, p50, p99]: Values) -> Self {
        let [p50, p99] = [p50, p99].map(|value| (value > 0.0).then_some(value));
        Self { run, started, iops, p50, p99 }
    }

    pub fn value(&self, metric: Metric) -> Option<f64> {
        [Some(self.iops), self.p50, self.p99][metric as usize]
    }
}

impl Archive {
    pub fn findings(self) -> History {
        let mut series = Vec::new();
        let mut changes = Vec::new();
        let mut namesakes = HashMap::<_, Vec<&Track>>::new();
        let tracks = || self.tracks.iter().filter(|track| !track.points.is_empty());
        for track in tracks() {
            for drive in &track.key.drives {
                namesakes.entry((&track.key.case, &drive.serial)).or_default().push(track);
            }
        }
        for track in tracks() {
            for (index, drive) in track.key.drives.iter().enumerate() {
                let mut one = self.series(track, index);
                one.variant = variant(track, index, &namesakes[&(&track.key.case, &drive.serial)]);
                changes.extend(self.find_steps(&mut one, series.len()));
                series.push(one);
            }
        }
        changes.sort_by_key(|step| (step.run_index, step.series, step.metric));
        History { runs: self.runs, changes, series, left_out: self.left_out }
    }

    fn series(&self, track: &Track, drive: usize) -> Series {
        let point = |(run, measurement): &(usize, super::digest::Measurement)| {
            let (values, facts) = measurement.drives[drive].clone();
            Point { run: *run, values, facts }
        };
        let points: Vec<_> = track.points.iter().map(point).collect();
        let reading =
            |run: usize, values| Reading::new(self.runs[run].name(), self.runs[run].date(), values);
        let accepted = self.level(track, None).map(|(source, level)| {
            let values = level.drives[drive].0;
            match source {
                Source::Accepted(accepted) => {
                    Reading::new(accepted.run.clone(), accepted.started.clone(), values)
                }
                Source::Run(run) => reading(run, values),
            }
        });
        let last = &points[points.len() - 1];
        Series {
            case: track.key.case.clone(),
            variant: None,
            model: track.key.drives[drive].model.clone(),
            serial: track.key.drives[drive].serial.clone(),
            latest: reading(last.run, last.values),
            accepted,
            points,
            curves: Vec::new(),
        }
    }

    /// Finds the steps of a series, and fills in its curves. `index` is the place that the series
    /// will have in the history.
    fn find_steps(&self, series: &mut Series, index: usize) -> Vec<Step> {
        let mut steps = Vec::new();
        let suspects = self.suspects(&series.points);
        for metric in Metric::ALL {
            let value = |point: &Point| point.values[metric as usize];
            let points: Vec<_> = series.points.iter().filter(|point| value(point) > 0.0).collect();
            if points.is_empty() {
                continue;
            }
            let values: Vec<_> = points.iter().map(|point| value(point)).collect();
            // A step that was found in one metric is a clue to where the other metrics have theirs.
            let stepped: BTreeSet<_> = steps.iter().map(|step: &Step| step.run_index).collect();
            let trend = Trend::of(&values, |at| {
                [&suspects, &stepped]
                    .map(|runs| u8::from(runs.contains(&points[at].run)))
                    .iter()
                    .sum()
            });
            for (before, after) in trend.levels.iter().zip(&trend.levels[1..]) {
                let (earlier, point) = (points[after.runs.start - 1], points[after.runs.start]);
                let difference = |(name, from, to): (&String, Option<&String>, Option<&String>)| {
                    Difference { name: name.clone(), from: from.cloned(), to: to.cloned() }
                };
                steps.push(Step {
                    case: series.case.clone(),
                    serial: series.serial.clone(),
                    metric,
                    run: self.runs[point.run].name(),
                    started: self.runs[point.run].date(),
                    percent: 100.0 * (after.value / before.value - 1.0),
                    before: before.value,
                    after: after.value,
                    differences: self.differences(earlier, point).map(difference).collect(),
                    series: index,
                    run_index: point.run,
                });
            }
            let points = points.iter().map(|point| point.run).zip(values).collect();
            series.curves.push(Curve { metric, points, trend });
        }
        steps
    }

    /// Each fact that differs, with its two values.
    fn differences<'a>(
        &'a self,
        old: &'a Point,
        new: &'a Point,
    ) -> impl Iterator<Item = (&'a String, Option<&'a String>, Option<&'a String>)> {
        let pairs =
            [(&old.facts, &new.facts), (&self.runs[old.run].facts, &self.runs[new.run].facts)];
        pairs.into_iter().filter(|(old, new)| !Arc::ptr_eq(old, new)).flat_map(|(old, new)| {
            let names = old.keys().chain(new.keys().filter(|name| !old.contains_key(*name)));
            names
                .map(|name| (name, old.get(name), new.get(name)))
                .filter(|(_, from, to)| from != to)
        })
    }

    /// The runs at which a rarely changing fact changed.
    fn suspects(&self, points: &[Point]) -> BTreeSet<usize> {
        let mut runs_by_fact = BTreeMap::<_, Vec<_>>::new();
        for pair in points.windows(2) {
            for (name, ..) in self.differences(&pair[0], &pair[1]) {
                runs_by_fact.entry(name).or_default().push(pair[1].run);
            }
        }
        runs_by_fact
            .into_values()
            .filter(|runs| runs.len() <= points.len() / RARE)
            .flatten()
            .collect()
    }
}

/// What distinguishes a track from its namesakes, which are the tracks of the same case and serial
/// number.
fn variant(track: &Track, drive: usize, namesakes: &[&Track]) -> Option<String> {
    let key = &track.key;
    let drive = &track.key.drives[drive];
    let others = || namesakes.iter().map(|other| &other.key);
    let settings = key
        .settings
        .iter()
        .filter(|setting| others().any(|other| !other.settings.contains(setting)));
    let mut parts: Vec<_> = settings.map(|(key, value)| format!("{key}={value}")).collect();
    let twins =
        || others().flat_map(|other| &other.drives).filter(|other| other.serial == drive.serial);
    parts.extend(twins().any(|other| other.model != drive.model).then(|| drive.model.clone()));
    parts.extend(
        twins().any(|other| other.nsid != drive.nsid).then(|| format!("namespace {}", drive.nsid)),
    );
    let company = key.drives.iter().filter(|other| other.serial != drive.serial);
    if others().any(|other| other.drives != key.drives) {
        parts.extend(company.map(|other| format!("beside {}", other.serial)));
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}
