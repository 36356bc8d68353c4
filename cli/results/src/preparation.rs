//! What is done to a drive before it is measured.

use std::{fmt, str::FromStr, time::Duration};

use vroom_base::units::{parse_count, parse_duration};
use vroom_error::{Error, Result};

use crate::workload::{require, values::as_text};

/// The steps that prepare a drive. Results store them as text, such as `purge, fill 2x,
/// precondition 5m`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Preparation {
    /// Whether the namespace is formatted first.
    pub purge: bool,
    /// How many times the range is then written from start to end.
    pub fills: u64,
    /// How long random writes run after the fills.
    pub precondition: Duration,
}

impl Preparation {
    pub fn writes_data(&self) -> bool {
        self.fills > 0 || !self.precondition.is_zero()
    }

    pub fn is_nothing(&self) -> bool {
        *self == Self::default()
    }
}

impl FromStr for Preparation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let argument = |step| text.split(", ").find_map(|part| part.strip_prefix(step));
        let preparation = Self {
            purge: argument("purge").is_some(),
            fills: argument("fill ")
                .map_or(Ok(0), |fills| parse_count(fills.trim_end_matches('x')))?,
            precondition: argument("precondition ").map_or(Ok(Duration::ZERO), parse_duration)?,
        };
        // Refuse a step that a later release added. Silently dropping it would make differently
        // prepared cases look comparable.
        let cause = format!("{text:?} is not a preparation that this release knows");
        require(preparation.to_string() == text, &cause, "upgrade vroom").map(|()| preparation)
    }
}

as_text!(Preparation);

impl fmt::Display for Preparation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = [
            self.purge.then(|| "purge".to_owned()),
            (self.fills > 0).then(|| format!("fill {}x", self.fills)),
            (!self.precondition.is_zero())
                .then(|| format!("precondition {}", humantime::format_duration(self.precondition))),
        ];
        f.write_str(&steps.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
