use std::{fmt, str::FromStr};

use crate::Problem;

/// A setting that the user either names or leaves to the driver. A named value is honoured or
/// refused, and never replaced by another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Choice<T> {
    /// The driver chooses the best value that works.
    #[default]
    Auto,
    /// The driver must use this value, or fail with an error.
    Exactly(T),
}

impl<T> Choice<T> {
    /// The user's choice, if there is one.
    pub fn explicit(self) -> Option<T> {
        match self {
            Self::Auto => None,
            Self::Exactly(value) => Some(value),
        }
    }

    /// Whether the user named a value, and `actual` is not that value.
    pub fn contradicts(self, actual: Option<T>) -> bool
    where
        T: PartialEq,
    {
        self.explicit().is_some_and(|wanted| Some(wanted) != actual)
    }
}

impl<T: FromStr<Err: fmt::Display>> FromStr for Choice<T> {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        text.parse().map(Self::Exactly).map_err(|error| Problem::from(format!("{error}, or auto")))
    }
}

impl<T: fmt::Display> fmt::Display for Choice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Exactly(value) => value.fmt(f),
        }
    }
}
