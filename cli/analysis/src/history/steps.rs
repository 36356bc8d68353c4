//! Finds the runs at which a figure moved to another level, and stayed there.
//!
//! Noise is proportional to the figure, so all of this works on logarithms. The series is first cut
//! into levels, under a cost that no outlier can dominate (Fearnhead and Rigaill's biweight loss).
//! Each cut must then pass a t-test, which is corrected for the number of places where a cut could
//! have been.

use std::ops::Range;

use distrs::StudentsT;

use crate::statistics::median;

/// A step that is clearly below this size is not reported.
pub const MIN_STEP_PERCENT: f64 = 2.0;
/// The fewest consecutive runs that can form a level. A shorter stretch of deviating runs is
/// treated as outliers.
const MIN_RUNS_AT_A_LEVEL: usize = 3;
pub const MIN_RUNS_FOR_A_STEP: usize = 2 * MIN_RUNS_AT_A_LEVEL;
/// The least noise that is assumed. Rounded figures can agree exactly, which would make every
/// difference significant.
const MIN_NOISE: f64 = 0.002;
/// The cap on one run's cost when levels are fitted to a series. Below this cap, a run's cost is
/// its squared distance from its level, in standard deviations.
pub const OUTLIER_COST: f64 = 11.0;
/// The cost of starting a new level. Leaving a level and returning to it costs twice this, which is
/// more than three outliers cost. So three outliers in a row do not become a level.
const CUT_COST: f64 = 17.0;
/// The significance level of the t-test for a step. It is divided by the number of runs at which a
/// step could be, to correct for multiple comparisons.
const SIGNIFICANCE: f64 = 0.005;
/// The likelihood of an outlier, at any distance, relative to that of a run exactly on its level.
const OUTLIER_LIKELIHOOD: f64 = 0.05;
/// The bonus for placing a step at exactly the right run. A placement within two runs of the right
/// run scores 1, and an exact placement scores 1 plus this bonus.
const EXACT_WORTH: f64 = 0.15;
/// The factor by which each clue at a run, such as new firmware, raises the odds that the step is
/// at that run.
const CLUE_ODDS: f64 = 8.0;

/// Consecutive runs at the same level.
#[derive(Clone, Debug, PartialEq)]
pub struct Level {
    pub runs: Range<usize>,
    /// The geometric mean, without outliers.
    pub value: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Trend {
    /// The levels in order. Each one after the first starts with a step.
    pub levels: Vec<Level>,
    pub is_outlier: Vec<bool>,
    /// The standard deviation of one run around its level, as a fraction of the level.
    pub noise: f64,
}

impl Trend {
    /// Finds the levels in `values`, which must be positive and not empty. `clues` takes a run's
    /// index, and returns the number of hints that a step came at that run. If noise makes a step's
    /// position uncertain, runs with more hints are preferred.
    pub fn of(values: &[f64], clues: impl Fn(usize) -> u8) -> Self {
        let logs: Vec<_> = values.iter().map(|value| value.ln()).collect();
        let rough = Fit::new(&logs, noise_between_neighbours(&logs));
        let fit = Fit::new(&logs, rough.noise);
        let mut bounds = fit.significant_bounds();
        for cut in 1..bounds.len() - 1 {
            bounds[cut] = fit.place(&bounds[cut - 1..=cut + 1], &clues);
        }
        let level = |ends: &[usize]| Level {
            runs: ends[0]..ends[1],
            value: fit.between(ends[0], ends[1]).mean().exp(),
        };
        let levels = bounds.windows(2).map(level).collect();
        Self { levels, noise: fit.noise, is_outlier: fit.is_outlier }
    }
}

/// A first estimate of the noise, which is robust against both steps and outliers.
fn noise_between_neighbours(logs: &[f64]) -> f64 {
    /// The median distance between two draws from a standard normal distribution.
    const TYPICAL_DISTANCE: f64 = 0.954;
    let distances: Vec<_> = logs.windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect();
    if distances.is_empty() { MIN_NOISE } else { median(distances) / TYPICAL_DISTANCE }
        .max(MIN_NOISE)
}

fn cost(value: f64, level: f64, noise: f64) -> f64 {
    let distance = (value - level) / noise;
    (distance * distance).min(OUTLIER_COST)
}

/// Divides the series into levels at the lowest total cost. Returns each level's first run and its
/// value on the log scale. Those values are taken from a grid, which keeps the time linear in the
/// number of runs.
fn cheapest_levels(logs: &[f64], noise: f64) -> Vec<(usize, f64)> {
    let spacing = noise / 3.0;
    let mut heights: Vec<_> = logs.iter().map(|log| (log / spacing).round() * spacing).collect();
    heights.sort_by(f64::total_cmp);
    heights.dedup();

    #[derive(Clone, Copy, Default)]
    struct Division {
        cost: f64,
        /// The first run of the division's last level.
        start: usize,
        height: f64,
    }
    let mut ending_at: Vec<_> =
        heights.into_iter().map(|height| Division { height, ..Default::default() }).collect();
    // `best[n]` is the cheapest division of the first n runs.
    let mut best = vec![Division::default()];
    for (run, &log) in logs.iter().enumerate() {
        let start = (run + 1).saturating_sub(MIN_RUNS_AT_A_LEVEL);
        let entry =
            if start < MIN_RUNS_AT_A_LEVEL { f64::MAX } else { best[start].cost + CUT_COST };
        let mut cheapest = Division { cost: f64::MAX, ..Default::default() };
        for division in &mut ending_at {
            let height = division.height;
            division.cost += cost(log, height, noise);
            if entry < division.cost {
                let runs = logs[start..=run].iter().map(|&log| cost(log, height, noise));
                let cost = entry + runs.sum::<f64>();
                if cost < division.cost {
                    *division = Division { cost, start, height };
                }
            }
            if division.cost < cheapest.cost {
                cheapest = *division;
            }
        }
        best.push(cheapest);
    }
    let earlier = |last: &Division| (last.start > 0).then(|| best[last.start]);
    let backwards = std::iter::successors(best.last().copied(), earlier);
    let mut levels: Vec<_> = backwards.map(|division| (division.start, division.height)).collect();
    levels.reverse();
    levels
}

/// Sums over the runs that are not outliers.
#[derive(Clone, Copy, Default)]
struct Sums {
    count: f64,
    values: f64,
    squares: f64,
}

impl Sums {
    fn mean(self) -> f64 {
        self.values / self.count
    }

    fn squared_deviations(self) -> f64 {
        (self.squares - self.values * self.mean()).max(0.0)
    }
}

/// A series that is divided into levels, with its outliers marked.
struct Fit<'a> {
    logs: &'a [f64],
    /// The start of each level, and the end of the last.
    bounds: Vec<usize>,
    is_outlier: Vec<bool>,
    /// `sums[n]` covers the first n runs.
    sums: Vec<Sums>,
    noise: f64,
    degrees_of_freedom: f64,
}

impl<'a> Fit<'a> {
    fn new(logs: &'a [f64], noise: f64) -> Self {
        let (mut bounds, heights): (Vec<_>, Vec<_>) =
            cheapest_levels(logs, noise).into_iter().unzip();
        bounds.push(logs.len());
        let degrees_of_freedom = (logs.len() - heights.len()).max(1) as f64;
        let mut fit = Self {
            logs,
            bounds,
            is_outlier: Vec::new(),
            sums: Vec::new(),
            noise,
            degrees_of_freedom,
        };
        // With fewer runs the noise is less certain, so an outlier must lie further out.
        let reach = StudentsT::ppf(0.9975, degrees_of_freedom.max(5.0));
        for _ in 0..3 {
            fit.mark_outliers(&heights, reach * fit.noise);
        }
        fit
    }

    /// Marks the runs that lie more than `distance` from their level, and estimates the noise from
    /// the rest.
    fn mark_outliers(&mut self, heights: &[f64], distance: f64) {
        let mut total = Sums::default();
        self.sums = vec![total];
        self.is_outlier.clear();
        for (ends, height) in self.bounds.windows(2).zip(heights) {
            let logs = &self.logs[ends[0]..ends[1]];
            let nearest = logs.iter().map(|log| (log - height).abs()).fold(f64::MAX, f64::min);
            for log in logs {
                let is_outlier = (log - height).abs() > distance.max(nearest);
                if !is_outlier {
                    total.count += 1.0;
                    total.values += log;
                    total.squares += log * log;
                }
                self.is_outlier.push(is_outlier);
                self.sums.push(total);
            }
        }
        let levels = self.bounds.windows(2).map(|ends| self.between(ends[0], ends[1]));
        let squares: f64 = levels.map(Sums::squared_deviations).sum();
        self.degrees_of_freedom = (total.count - heights.len() as f64).max(1.0);
        self.noise = (squares / self.degrees_of_freedom).sqrt().max(MIN_NOISE);
    }

    fn between(&self, start: usize, end: usize) -> Sums {
        let (before, after) = (self.sums[start], self.sums[end]);
        Sums {
            count: after.count - before.count,
            values: after.values - before.values,
            squares: after.squares - before.squares,
        }
    }

    /// Returns the sums for the level that ends at `bounds[1]`, the sums for the level that starts
    /// there, and the standard deviation of a run around its level.
    fn sides(&self, bounds: &[usize]) -> (Sums, Sums, f64) {
        let [left, right] = [0, 1].map(|side| self.between(bounds[side], bounds[side + 1]));
        let squares = left.squared_deviations() + right.squared_deviations();
        let own = (squares / (left.count + right.count - 2.0).max(1.0)).sqrt();
        (left, right, own.max(self.noise))
    }

    /// Returns the boundaries between levels, after repeatedly removing the weakest boundary until
    /// every remaining step is both significant and large enough.
    fn significant_bounds(&self) -> Vec<usize> {
        let places = self.logs.len().saturating_sub(MIN_RUNS_FOR_A_STEP - 1).max(1) as f64;
        let threshold = StudentsT::ppf(1.0 - SIGNIFICANCE / places / 2.0, self.degrees_of_freedom);
        // A cut is kept if its strength is at least 1.
        let strength = |bounds: &[usize]| {
            let (left, right, noise) = self.sides(bounds);
            let error = noise * (1.0 / left.count + 1.0 / right.count).sqrt();
            let step = right.mean() - left.mean();
            // A step of exactly the minimum size is measured as slightly smaller in half of all
            // cases, so add an allowance for the measurement error.
            let percent = 100.0 * (step.exp_m1().abs() + (2.0 * error).min(0.002));
            (step.abs() / error / threshold).min(percent / MIN_STEP_PERCENT)
        };
        let mut bounds = self.bounds.clone();
        let mut strengths: Vec<_> = bounds.windows(3).map(strength).collect();
        loop {
            let weakest = strengths.iter().enumerate().min_by(|a, b| a.1.total_cmp(b.1));
            let Some((weakest, _)) = weakest.filter(|(_, strength)| **strength < 1.0) else {
                return bounds;
            };
            bounds.remove(weakest + 1);
            strengths.remove(weakest);
            for cut in weakest.saturating_sub(1)..strengths.len().min(weakest + 1) {
                strengths[cut] = strength(&bounds[cut..cut + 3]);
            }
        }
    }

    /// Returns the run at which the step now at `bounds[1]` most likely happened, searching between
    /// `bounds[0]` and `bounds[2]`.
    fn place(&self, bounds: &[usize], clues: impl Fn(usize) -> u8) -> usize {
        let (left, right, noise) = self.sides(bounds);
        let is_possible = |run: usize| {
            let sides = [self.between(bounds[0], run), self.between(run, bounds[2])];
            run == bounds[1] || sides.iter().all(|side| side.count >= MIN_RUNS_AT_A_LEVEL as f64)
        };
        let log_likelihood = |log: f64, level: Sums| {
            ((-((log - level.mean()) / noise).powi(2) / 2.0).exp() + OUTLIER_LIKELIHOOD).ln()
        };
        let runs = bounds[0] + 1..bounds[2];
        let mut total = 0.0;
        let log_odds = |run: usize| {
            let before = self.logs[run - 1];
            total += log_likelihood(before, left) - log_likelihood(before, right);
            let prior = f64::from(clues(run)) * CLUE_ODDS.ln();
            if is_possible(run) { total + prior } else { f64::MIN }
        };
        let mut odds: Vec<_> = runs.clone().map(log_odds).collect();
        let highest = odds.iter().copied().fold(f64::MIN, f64::max);
        odds.iter_mut().for_each(|odds| *odds = (*odds - highest).exp());
        let merit = |&index: &usize| {
            let near = &odds[index.saturating_sub(2)..odds.len().min(index + 3)];
            near.iter().sum::<f64>() + EXACT_WORTH * odds[index]
        };
        let possible = (0..odds.len()).filter(|&index| is_possible(runs.start + index));
        possible
            .max_by(|a, b| merit(a).total_cmp(&merit(b)))
            .map_or(bounds[1], |index| runs.start + index)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// A model of outliers: the fraction of runs that are outliers, and a function that draws the
    /// factor to multiply an outlier's value by.
    type Outliers = (f64, fn(&mut Rng) -> f64);

    const DIPS: Outliers = (0.03, |random| 0.9 - 0.2 * random.f64());
    const ALL_OUTLIERS: [(&str, Outliers); 4] = [
        ("none", (0.0, |_| 1.0)),
        ("3% of runs 10% to 30% low", DIPS),
        ("5% of runs 20% low", (0.05, |_| 0.8)),
        ("5% of runs 10% off", (0.05, |random| if random.bool() { 0.9 } else { 1.1 })),
    ];

    fn series(random: &mut Rng, levels: &[(usize, f64)], noise: f64, odd: Outliers) -> Vec<f64> {
        let levels = levels.iter().flat_map(|&(runs, level)| std::iter::repeat_n(level, runs));
        let run = |level: f64| {
            let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
            let outlier = if random.f64() < odd.0 { odd.1(random) } else { 1.0 };
            1e5 * level * (1.0 + noise * normal) * outlier
        };
        levels.map(run).collect()
    }

    fn steps(values: &[f64]) -> Vec<usize> {
        Trend::of(values, |_| 0).levels[1..].iter().map(|level| level.runs.start).collect()
    }

    fn share(mut holds: impl FnMut(&mut Rng) -> bool) -> f64 {
        let mut random = Rng::with_seed(19);
        (0..2000).filter(|_| holds(&mut random)).count() as f64 / 2000.0
    }

    #[test]
    fn in_sixty_noisy_runs_it_places_five_percent_and_leaves_the_flat_alone() {
        for (name, outliers) in ALL_OUTLIERS {
            let placed = share(|random| {
                let at = random.usize(10..=50);
                let level = if random.bool() { 0.95 } else { 1.05 };
                let found = steps(&series(random, &[(at, 1.0), (60 - at, level)], 0.02, outliers));
                matches!(found[..], [only] if only.abs_diff(at) <= 2)
            });
            let alarms =
                share(|random| !steps(&series(random, &[(60, 1.0)], 0.02, outliers)).is_empty());
            println!("outliers: {name}; placed {placed}, false alarms {alarms}");
            // A case has three metrics, and their false alarms together must stay within 2%.
            assert!(placed >= 0.95 && alarms <= 0.02 / 3.0);
        }
    }

    #[test]
    fn a_dozen_runs_are_enough_and_a_thousand_raise_no_more_alarms() {
        let found =
            share(|random| steps(&series(random, &[(6, 1.0), (6, 0.9)], 0.02, DIPS)).len() == 1);
        let alarms = share(|random| !steps(&series(random, &[(12, 1.0)], 0.02, DIPS)).is_empty());
        println!("a dozen: 10% found in {found}, false alarms {alarms}");
        assert!(found >= 0.9 && alarms <= 0.02);
        let mut random = Rng::with_seed(1);
        let is_alarm = |_: &_| !steps(&series(&mut random, &[(1000, 1.0)], 0.02, DIPS)).is_empty();
        assert!((0..100).filter(is_alarm).count() <= 2);
    }

    #[test]
    fn quiet_series_have_exactly_their_steps() {
        let mut random = Rng::with_seed(2);
        for (levels, expected) in [
            (&[(1, 1.0)][..], &[][..]),
            (&[(30, 1.0), (30, 0.98)], &[30]),
            (&[(30, 1.0), (30, 0.985)], &[]),
            (&[(20, 1.0), (2, 0.5)], &[]),
            (&[(20, 1.0), (3, 0.5)], &[20]),
            (&[(20, 1.0), (3, 0.5), (20, 1.0)], &[]),
            (&[(20, 1.0), (4, 0.5), (20, 1.0)], &[20, 24]),
            (&[(9, 1.0), (3, 0.9), (9, 0.8), (9, 1e6)], &[9, 12, 21]),
        ] {
            for noise in [0.0, 0.002] {
                let values = series(&mut random, levels, noise, ALL_OUTLIERS[0].1);
                assert_eq!(steps(&values), expected, "{levels:?}");
            }
        }
    }

    #[test]
    fn a_clue_decides_only_what_the_figures_leave_open() {
        let at = |between: f64, suspect: usize| {
            let mut values: Vec<_> = (0..21).map(|run| [99.0, 101.0][run % 2]).collect();
            values[10] = between;
            values[11..].iter_mut().for_each(|value| *value *= 0.95);
            Trend::of(&values, |run| u8::from(run == suspect)).levels[1].runs.start
        };
        assert_eq!([at(97.5, 10), at(97.5, 11), at(95.0, 11), at(100.0, 10)], [10, 11, 10, 11]);
    }
}
