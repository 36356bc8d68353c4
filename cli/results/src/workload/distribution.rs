//! fio's `random_distribution`: which offsets a random workload accesses most often.

use std::{fmt, str::FromStr};

use vroom_error::{Error, Result};

use super::{
    shares::{parse_percentages, split_pairs},
    values::as_text,
};

/// fio's default parameters for `zipf` and `pareto`, used if the user gives none.
const DEFAULT_THETA: f64 = 1.1;

const DEFAULT_POWER: f64 = 0.2;

const MAX_THETA: f64 = 10.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Distribution {
    #[default]
    Uniform,
    /// The k-th most accessed offset gets I/Os in proportion to 1 / k^theta.
    Zipf { theta: f64 },
    /// A Pareto distribution. With a `power` of 0.2, the most accessed 20% of the offsets get 80%
    /// of the I/Os.
    Pareto { power: f64 },
    /// Consecutive parts of the range, each with its own share of the I/Os.
    Zoned(Vec<Part>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub ios_percent: u8,
    pub size_percent: u8,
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
                parts
                    .iter()
                    .try_for_each(|part| write!(f, ":{}/{}", part.ios_percent, part.size_percent))
            }
        }
    }
}

as_text!(Distribution);
