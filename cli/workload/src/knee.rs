//! Finds where a curve leaves its floor for good.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A miss reads memory at least once. Smaller steps come from the CPU's own caches.
const MIN_STEP_NS: f64 = 40.0;
const MIN_STEP_IN_NOISES: f64 = 6.0;
/// A point has left the floor once it has made this much of the whole step.
const RISE: f64 = 0.2;

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Point {
    pub pages: u64,
    pub median_ns: f64,
    /// The standard error of that median.
    pub noise_ns: f64,
}

#[derive(Debug, PartialEq)]
pub struct Knee {
    /// The most pages on the floor, and the fewest above it.
    pub last_flat: u64,
    pub first_raised: u64,
    pub step_ns: f64,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// `curve` is in the order of its pages.
pub fn find(curve: &[Point]) -> Option<Knee> {
    let level = |points: &[Point]| median(points.iter().map(|point| point.median_ns));
    let (floor, top) = (level(curve.get(..3)?), level(&curve[curve.len() - 2..]));
    let last_flat =
        curve.iter().rposition(|point| point.median_ns <= floor + RISE * (top - floor))?;
    let (flat, raised) = curve.split_at(last_flat + 1);
    // One raised point could be an accident.
    if flat.len() < 2 || raised.len() < 2 {
        return None;
    }
    let noise = median(curve.iter().map(|point| point.noise_ns));
    let scatter =
        median(curve.windows(2).map(|pair| (pair[1].median_ns - pair[0].median_ns).abs()));
    let step_ns = level(raised) - level(flat);
    let is_clear = step_ns > MIN_STEP_NS.max(MIN_STEP_IN_NOISES * noise.max(scatter));
    is_clear.then_some(Knee {
        last_flat: flat[last_flat].pages,
        first_raised: raised[0].pages,
        step_ns,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn curve(points: impl IntoIterator<Item = (u64, f64)>) -> Vec<Point> {
        points
            .into_iter()
            .map(|(pages, median_ns)| Point { pages, median_ns, noise_ns: 0.0 })
            .collect()
    }

    #[test]
    fn hubers_network_card_has_its_knee_between_64_and_100_pages() {
        // Table 5.1 of Huber's thesis: the pages that are accessed, and millions of packets a second.
        let table = [
            (28, 20.82),
            (44, 21.02),
            (52, 20.86),
            (80, 21.18),
            (84, 14.40),
            (100, 12.40),
            (152, 10.04),
            (164, 9.70),
            (196, 9.02),
            (296, 8.66),
            (324, 8.44),
            (388, 7.94),
            (584, 8.14),
            (644, 7.94),
            (1160, 7.92),
        ];
        let knee = find(&curve(table.map(|(pages, rate)| (pages, 1000.0 / rate)))).unwrap();
        assert_eq!((knee.last_flat, knee.first_raised), (80, 84));
    }

    #[test]
    fn neither_noise_nor_one_outlier_nor_a_small_step_is_a_knee() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut noisy = || curve((0..12).map(|power| (1 << power, 8000.0 + 300.0 * random.f64())));
        assert!((0..1000).filter(|_| find(&noisy()).is_some()).count() < 25);
        for (from, step) in [(2048, 5000.0), (64, 30.0)] {
            let points = (0..12)
                .map(|power| (1 << power, if 1 << power >= from { 8000.0 + step } else { 8000.0 }));
            assert_eq!(find(&curve(points)), None);
        }
    }
}
