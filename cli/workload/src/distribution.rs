//! Draws I/O offsets according to a workload's `random_distribution`.

use vroom_results::Distribution;

use crate::random::Random;

/// Whether [`draw`] returns a popularity rank for this distribution, rather than a position. The
/// caller must then map each rank to a position, so that the popular ones are scattered over the
/// range.
pub fn is_ranked(distribution: &Distribution) -> bool {
    matches!(distribution, Distribution::Zipf { .. } | Distribution::Pareto { .. })
}

/// Draws a number in `0..places` from `distribution`.
pub fn draw(distribution: &Distribution, places: u64, random: &mut Random) -> u64 {
    match distribution {
        Distribution::Uniform => random.below(places),
        Distribution::Zipf { theta } => zipf_rank(*theta, places, random) - 1,
        Distribution::Pareto { power } => {
            let share = random.fraction().powf(power.ln() / (1.0 - power).ln());
            ((share * places as f64) as u64).min(places - 1)
        }
        Distribution::Zoned(parts) => {
            let at = |percent: u8| (u128::from(places) * u128::from(percent) / 100) as u64;
            let (mut pick, mut start) = (random.below(100) as u8, 0);
            for part in parts {
                if pick < part.ios_percent {
                    return at(start) + random.below(at(start + part.size_percent) - at(start));
                }
                (pick, start) = (pick - part.ios_percent, start + part.size_percent);
            }
            unreachable!("the percentages add up to 100")
        }
    }
}

/// Draws a Zipf-distributed rank from 1 to `places` by rejection-inversion (Hörmann and Derflinger,
/// 1996). The method is exact, and needs no sum over all ranks.
///
/// The area under the curve x^-theta is divided into one vertical strip per rank. The method picks
/// a random point in that area, finds the rank whose strip holds the point, and accepts that rank
/// in proportion to its true weight.
fn zipf_rank(theta: f64, places: u64, random: &mut Random) -> u64 {
    let rise = 1.0 - theta;
    let area_to = |x: f64| (rise * x.ln()).exp_m1() / rise;
    let (low, high) = (area_to(1.5) - 1.0, area_to(places as f64 + 0.5));
    loop {
        let area = high - random.fraction() * (high - low);
        let rank = (((rise * area).ln_1p() / rise).exp().round() as u64).clamp(1, places);
        if area >= area_to(rank as f64 + 0.5) - (rank as f64).powf(-theta) {
            return rank;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of draws below `limit`.
    fn share_below(distribution: &str, places: u64, limit: u64) -> f64 {
        let distribution = distribution.parse::<Distribution>().unwrap();
        let mut random = Random(1);
        let draws = (0..40_000).map(|_| draw(&distribution, places, &mut random));
        draws.inspect(|&place| assert!(place < places)).filter(|&place| place < limit).count()
            as f64
            / 4e4
    }

    #[test]
    fn each_distribution_has_its_shape() {
        for theta in [0.5, 0.999, 1.2, 3.0] {
            let weight =
                |ranks: u32| (1..=ranks).map(|rank| f64::from(rank).powf(-theta)).sum::<f64>();
            for hottest in [1, 2, 10, 500] {
                let found = share_below(&format!("zipf:{theta}"), 1000, hottest.into());
                assert!((found - weight(hottest) / weight(1000)).abs() < 0.01, "{theta} {hottest}");
            }
        }
        assert!((share_below("pareto:0.2", 1 << 40, (1 << 40) / 5) - 0.8).abs() < 0.01);
        assert!((share_below("zoned:50/5:30/15:20/", 1 << 54, (1 << 54) / 5) - 0.8).abs() < 0.01);
        for distribution in ["zipf", "pareto", "zoned:1/99:99/1"] {
            assert_eq!(share_below(distribution, 1, 1), 1.0);
        }
    }
}
