//! Holds a profile's text, and finds the line numbers for error messages.

use vroom_base::units::printable;
use vroom_error::{Error, Problem};

use crate::outline;

#[derive(Debug)]
pub struct Source {
    origin: String,
    pub text: String,
}

impl Source {
    pub fn new(origin: &str, text: &str) -> Self {
        // Text that was copied from a web page can have no-break spaces, which look like ordinary
        // ones.
        let text = text.trim_start_matches('\u{feff}').replace('\u{a0}', " ");
        Self { origin: printable(origin), text: text.replace("\r\n", "\n").replace('\r', "\n") }
    }

    pub fn error_on(&self, line: usize, why: impl Into<Problem>) -> Error {
        let Problem { cause, fix } = why.into();
        Error::Invalid(Problem { cause: format!("{}, line {line}: {cause}", self.origin), fix })
    }

    pub fn line_of_byte(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }

    /// The line number of a value, where `number` is the value's index among all values in the
    /// text. This parses the whole text again, so use it only for errors.
    pub fn line_of_value(&self, number: usize) -> usize {
        outline::line_of(&self.text, number)
    }
}
