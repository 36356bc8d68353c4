//! The rows of a table, for any format.

use vroom::units::printable;
use vroom_experiment::Status;

pub struct Row {
    /// It is marked unless this is good.
    pub status: Status,
    pub cells: Vec<Cell>,
}

pub struct Cell {
    pub text: String,
    /// What it is sorted by, if not by its text.
    pub order: Option<f64>,
    kind: Kind,
}

enum Kind {
    Text,
    Word,
    Figure,
}

impl Cell {
    /// Text of any length, from anyone.
    pub fn text(text: &str) -> Self {
        Self { text: printable(text), order: None, kind: Kind::Text }
    }

    /// Short text that stays on one line.
    pub fn word(text: impl Into<String>) -> Self {
        Self { text: text.into(), order: None, kind: Kind::Word }
    }

    pub fn figure(text: impl Into<String>, order: Option<f64>) -> Self {
        Self { text: text.into(), order, kind: Kind::Figure }
    }

    /// Empty without a value.
    pub fn of(value: Option<f64>, show: impl Fn(f64) -> String) -> Self {
        Self::figure(value.map(show).unwrap_or_default(), value)
    }

    pub fn percent(value: Option<f64>) -> Self {
        Self::of(value, |percent| format!("{percent:+.1}%"))
    }

    /// The gravest is sorted first.
    pub fn verdict(status: Status, word: impl Into<String>) -> Self {
        Self { order: Some(-f64::from(status as u8)), ..Self::word(word) }
    }

    pub(crate) fn class(&self) -> &'static str {
        match self.kind {
            Kind::Text => "text",
            Kind::Word => "word",
            Kind::Figure => "",
        }
    }
}
