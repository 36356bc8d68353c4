//! A workload's I/O pattern, and the timing of its I/Os.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom_error::{Error, Result};

use super::{shares::Share, values::as_text};

/// The rate of each job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Rate {
    Iops(u64),
    /// The runner turns this into IOPS before each repeat, once the other case has been measured.
    Share(RateShare),
}

/// A share of the IOPS that another case reached, written as `50% of NAME`.
#[derive(Clone, Debug, PartialEq)]
pub struct RateShare {
    pub share: Share,
    pub case: String,
}

impl FromStr for RateShare {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || Error::malformed(format!("{text:?} is not a share of a case's IOPS"));
        let (share, case) = text.split_once(" of ").ok_or_else(malformed)?;
        Ok(Self { share: share.parse()?, case: case.into() })
    }
}

impl fmt::Display for RateShare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.share, self.case)
    }
}

as_text!(RateShare);

/// fio's `rw`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lower")]
pub enum IoPattern {
    Read,
    Write,
    #[value(alias = "readwrite")]
    #[serde(alias = "readwrite")]
    Rw,
    Trim,
    RandRead,
    RandWrite,
    RandRw,
    RandTrim,
    Append,
}

impl IoPattern {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn is_random(self) -> bool {
        matches!(self, Self::RandRead | Self::RandWrite | Self::RandRw | Self::RandTrim)
    }

    pub fn is_trim(self) -> bool {
        matches!(self, Self::Trim | Self::RandTrim)
    }

    pub fn is_mixed(self) -> bool {
        matches!(self, Self::Rw | Self::RandRw)
    }
}

/// How the I/Os of a rate arrive.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum RateProcess {
    #[default]
    Linear,
    Poisson,
}

impl RateProcess {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
