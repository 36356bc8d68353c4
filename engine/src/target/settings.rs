use std::{fmt, str::FromStr};

use crate::{Error, Result};

/// The `key=value` parts of a device name. The parser removes each setting that it recognises. Any
/// setting that is left over is an error.
pub(super) struct NameSettings<'a>(Vec<(String, &'a str)>);

impl<'a> NameSettings<'a> {
    /// Splits each part into a key and a value, at the first of `separators`.
    pub fn parse(parts: impl Iterator<Item = &'a str>, separators: &[char]) -> Result<Self> {
        let pair = |part: &'a str| match part.split_once(separators) {
            Some((key, value)) => Ok((key.trim().to_ascii_lowercase(), value.trim())),
            None => Err(Error::malformed(format!("{part:?} in the device name is not KEY=VALUE"))),
        };
        parts.filter(|part| !part.trim().is_empty()).map(pair).collect::<Result<_>>().map(Self)
    }

    pub fn take_all(&mut self, key: &str) -> Vec<&'a str> {
        self.0.extract_if(.., |(given, _)| given == key).map(|(_, value)| value).collect()
    }

    pub fn take<T, E: fmt::Display>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&'a str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let invalid = |why: String| Error::malformed(format!("{key}= in the device name: {why}"));
        match self.take_all(key)[..] {
            [] => Ok(None),
            [value] => parse(value).map(Some).map_err(|error| invalid(error.to_string())),
            _ => Err(invalid("it is given twice; keep one".into())),
        }
    }

    pub fn take_number<T: FromStr>(&mut self, key: &str) -> Result<Option<T>> {
        self.take(key, |text| {
            text.parse().map_err(|_| format!("{text:?} is not a number in range"))
        })
    }

    pub fn finish(self, known: &str) -> Result<()> {
        self.0.first().map_or(Ok(()), |(key, _)| {
            Err(Error::malformed(format!("this device takes no {key:?}; it takes {known}")))
        })
    }
}
