//! Finds the knee of an IOTLB probe: the number of pages at which latency rises above its initial
//! value, and stays there.

use vroom_results::ProbePoint;

use crate::statistics::median;

/// An IOTLB miss reads memory at least once, so a smaller step must come from the CPU's caches.
const MIN_STEP_NS: f64 = 40.0;
const MIN_STEP_IN_NOISES: f64 = 6.0;
/// Latency counts as raised once it has covered this fraction of the rise from the start of the
/// curve to its end.
const RISE: f64 = 0.2;

#[derive(Debug, PartialEq)]
pub struct Knee {
    /// The largest number of pages at which latency has not yet risen.
    pub last_flat: u64,
    pub first_raised: u64,
    pub step_ns: f64,
}

/// Finds where the latency in `curve` steps up, or returns `None` if there is no clear step.
/// `curve` must be sorted by number of pages.
pub fn find_knee(curve: &[ProbePoint]) -> Option<Knee> {
    let level = |points: &[ProbePoint]| median(points.iter().map(|point| point.median_ns));
    let (floor, top) = (level(curve.get(..3)?), level(&curve[curve.len() - 2..]));
    let last_flat =
        curve.iter().rposition(|point| point.median_ns <= floor + RISE * (top - floor))?;
    let (flat, raised) = curve.split_at(last_flat + 1);
    // A knee needs two points on each side, because a single point could be an outlier.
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

    fn curve(points: impl IntoIterator<Item = (u64, f64)>) -> Vec<ProbePoint> {
        points
            .into_iter()
            .map(|(pages, median_ns)| ProbePoint { pages, median_ns, noise_ns: 0.0 })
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
        let knee = find_knee(&curve(table.map(|(pages, rate)| (pages, 1000.0 / rate)))).unwrap();
        assert_eq!((knee.last_flat, knee.first_raised), (80, 84));
    }

    #[test]
    fn neither_noise_nor_one_outlier_nor_a_small_step_is_a_knee() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut noisy = || curve((0..12).map(|power| (1 << power, 8000.0 + 300.0 * random.f64())));
        assert!((0..1000).filter(|_| find_knee(&noisy()).is_some()).count() < 25);
        for (from, step) in [(2048, 5000.0), (64, 30.0)] {
            let points = (0..12)
                .map(|power| (1 << power, if 1 << power >= from { 8000.0 + step } else { 8000.0 }));
            assert_eq!(find_knee(&curve(points)), None);
        }
    }
}
