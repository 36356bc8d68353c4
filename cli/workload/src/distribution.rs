//! fio's `random_distribution`: which places a random workload favours.

use std::{fmt, str::FromStr};

use vroom::{Error, Result};

use crate::{
    random::Random,
    shares::{parse_percentages, split_pairs},
    values::as_text,
};

/// fio's values for a bare `zipf` and `pareto`.
const DEFAULT_THETA: f64 = 1.1;
const DEFAULT_POWER: f64 = 0.2;
const MAX_THETA: f64 = 10.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Distribution {
    #[default]
    Uniform,
    /// The k-th hottest place gets I/Os in proportion to 1 / k^theta.
    Zipf { theta: f64 },
    /// The hottest share `power` of the places gets all but that share of the I/Os.
    Pareto { power: f64 },
    /// Parts of the range, from its start.
    Zoned(Vec<Part>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    ios_percent: u8,
    size_percent: u8,
}

impl FromStr for Distribution {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, value) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        let number = |default: f64, is_valid: fn(&f64) -> bool, range: &str| {
            let number = value.map_or(Some(default), |value| value.trim().parse().ok());
            let wrong = || Error::malformed(format!("{name} takes one number, {range}"));
            number.filter(is_valid).ok_or_else(wrong)
        };
        match (name.trim().to_lowercase().as_str(), value) {
            ("random", None) => Ok(Self::Uniform),
            ("zipf", _) => {
                let is_valid = |&theta: &f64| theta > 0.0 && theta <= MAX_THETA && theta != 1.0;
                let theta = number(DEFAULT_THETA, is_valid, "above 0, up to 10 and not 1")?;
                Ok(Self::Zipf { theta })
            }
            ("pareto", _) => {
                let is_valid = |&power: &f64| power > 0.0 && power < 1.0;
                Ok(Self::Pareto { power: number(DEFAULT_POWER, is_valid, "between 0 and 1")? })
            }
            ("zoned", Some(parts)) => {
                let (ios, sizes) = split_pairs(parts);
                let parts = parse_percentages(&ios)?.into_iter().zip(parse_percentages(&sizes)?);
                let part = |(ios_percent, size_percent)| Part { ios_percent, size_percent };
                Ok(Self::Zoned(parts.map(part).collect()))
            }
            _ => Err(Error::malformed(format!(
                "{text:?} is not a distribution; write random, zipf:1.2, pareto:0.2 or zoned:80/20:20/80"
            ))),
        }
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uniform => f.write_str("random"),
            Self::Zipf { theta } => write!(f, "zipf:{theta}"),
            Self::Pareto { power } => write!(f, "pareto:{power}"),
            Self::Zoned(parts) => {
                f.write_str("zoned")?;
                parts.iter().try_for_each(|it| write!(f, ":{}/{}", it.ios_percent, it.size_percent))
            }
        }
    }
}

as_text!(Distribution);

impl Distribution {
    /// Whether [`draw`](Self::draw) gives a rank, which has yet to be scattered over the range.
    pub(crate) fn is_ranked(&self) -> bool {
        matches!(self, Self::Zipf { .. } | Self::Pareto { .. })
    }

    /// A number below `places`.
    pub(crate) fn draw(&self, places: u64, random: &mut Random) -> u64 {
        match self {
            Self::Uniform => random.below(places),
            Self::Zipf { theta } => zipf_rank(*theta, places, random) - 1,
            Self::Pareto { power } => {
                let share = random.fraction().powf(power.ln() / (1.0 - power).ln());
                ((share * places as f64) as u64).min(places - 1)
            }
            Self::Zoned(parts) => {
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
}

/// A rank from 1 to `places`, by rejection-inversion (Hörmann and Derflinger, 1996), which is exact
/// and needs no sum over the places. It inverts the area under x^-theta, and keeps as much of each
/// rank's strip as that rank's weight.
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
        let (distribution, mut random) = (distribution.parse::<Distribution>().unwrap(), Random(1));
        let draws = (0..40_000).map(|_| distribution.draw(places, &mut random));
        draws.inspect(|&it| assert!(it < places)).filter(|&it| it < limit).count() as f64 / 4e4
    }

    #[test]
    fn each_distribution_has_its_shape() {
        for theta in [0.5, 0.999, 1.2, 3.0] {
            let weight = |ranks: u32| (1..=ranks).map(|it| f64::from(it).powf(-theta)).sum::<f64>();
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
