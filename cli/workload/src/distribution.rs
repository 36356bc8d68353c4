//! Draws I/O offsets according to a workload's `random_distribution`.

use std::{iter, ops::Range};

use vroom_results::Distribution;

use crate::random::Random;

/// A distribution over `0..places`, with all that does not depend on the draw worked out.
pub struct Sampler {
    places: u64,
    shape: Shape,
}

enum Shape {
    Zipf(Zipf),
    Pareto {
        exponent: f64,
    },
    /// For each percent of the I/Os, the places that they go to.
    Zoned(Vec<Range<u64>>),
}

impl Sampler {
    /// Returns `None` for the uniform distribution, which needs no sampler.
    pub fn new(distribution: &Distribution, places: u64) -> Option<Self> {
        let shape = match distribution {
            Distribution::Uniform => return None,
            Distribution::Zipf { theta } => Shape::Zipf(Zipf::new(*theta, places)),
            Distribution::Pareto { power } => {
                Shape::Pareto { exponent: power.ln() / (1.0 - power).ln() }
            }
            Distribution::Zoned(parts) => {
                let at = |percent: u8| (u128::from(places) * u128::from(percent) / 100) as u64;
                let mut zones = Vec::new();
                let mut start = 0;
                for part in parts {
                    let end = start + part.size_percent;
                    zones.extend(iter::repeat_n(at(start)..at(end), part.ios_percent.into()));
                    start = end;
                }
                Shape::Zoned(zones)
            }
        };
        Some(Self { places, shape })
    }

    /// Whether [`draw`](Self::draw) returns a popularity rank, rather than a position. The caller
    /// must then map each rank to a position, so that the popular ones are scattered over the range.
    pub fn is_ranked(&self) -> bool {
        !matches!(self.shape, Shape::Zoned(_))
    }

    /// Draws a number in `0..places`.
    #[inline]
    pub fn draw(&self, random: &mut Random) -> u64 {
        match &self.shape {
            Shape::Zipf(zipf) => zipf.rank(self.places, random) - 1,
            Shape::Pareto { exponent } => {
                let share = random.fraction().powf(*exponent);
                // Converting through `i64`, which holds any place, takes half the instructions.
                let place = (share * self.places as i64 as f64) as i64;
                (place as u64).min(self.places - 1)
            }
            Shape::Zoned(zones) => {
                let zone = &zones[random.below(100) as usize];
                zone.start + random.below(zone.end - zone.start)
            }
        }
    }
}

/// Draws Zipf-distributed ranks by rejection-inversion (Hörmann and Derflinger, 1996). The method
/// is exact, and needs no sum over all ranks.
///
/// The area under the curve x^-theta is divided into one vertical strip per rank. The method picks
/// a random point in that area, finds the rank whose strip holds the point, and accepts that rank
/// in proportion to its true weight.
struct Zipf {
    theta: f64,
    /// The area to the left of the first strip, and to the right end of the last one.
    areas: Range<f64>,
    /// A point that lies at most this far to the left of its rank is accepted, whatever the rank.
    /// That spares most draws the exact test.
    surely_accepted: f64,
}

impl Zipf {
    fn new(theta: f64, places: u64) -> Self {
        let mut zipf = Self { theta, areas: 0.0..0.0, surely_accepted: 0.0 };
        zipf.areas = zipf.area_to(1.5) - 1.0..zipf.area_to(places as f64 + 0.5);
        zipf.surely_accepted = 2.0 - zipf.point_at(zipf.least_accepted_area(2));
        zipf
    }

    /// The area under the curve from 1 to `x`.
    fn area_to(&self, x: f64) -> f64 {
        let rise = 1.0 - self.theta;
        (rise * x.ln()).exp_m1() / rise
    }

    /// The inverse of `area_to`.
    #[inline]
    fn point_at(&self, area: f64) -> f64 {
        let rise = 1.0 - self.theta;
        ((rise * area).ln_1p() / rise).exp()
    }

    #[cold]
    fn least_accepted_area(&self, rank: u64) -> f64 {
        self.area_to(rank as f64 + 0.5) - (rank as f64).powf(-self.theta)
    }

    /// A rank from 1 to `places`.
    #[inline]
    fn rank(&self, places: u64, random: &mut Random) -> u64 {
        loop {
            let area = self.areas.end - random.fraction() * (self.areas.end - self.areas.start);
            let point = self.point_at(area);
            // Adding a half rounds a positive number, without a call to the maths library.
            let rank = ((point + 0.5) as u64).max(1).min(places);
            if rank as f64 - point <= self.surely_accepted || area >= self.least_accepted_area(rank)
            {
                return rank;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of draws below `limit`.
    fn share_below(distribution: &str, places: u64, limit: u64) -> f64 {
        let sampler = Sampler::new(&distribution.parse().unwrap(), places).unwrap();
        let mut random = Random(1);
        let draws = (0..40_000).map(|_| sampler.draw(&mut random));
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
