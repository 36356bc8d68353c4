//! The rows of a table, for any format.

use vroom_base::units::printable;
use vroom_results::Status;

pub struct Row {
    /// The row's verdict. A row that did not pass is highlighted.
    pub status: Status,
    pub cells: Vec<Cell>,
}

pub struct Cell {
    pub text: String,
    /// The value to sort by. Without one, the cell is sorted by its text.
    pub order: Option<f64>,
    kind: Kind,
}

enum Kind {
    Text,
    Word,
    Figure,
}

impl Cell {
    /// A cell of any length, whose text may come from a user or a device.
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

    /// Makes a cell for a number, formatted by `show`. The cell is empty if `value` is `None`.
    pub fn of(value: Option<f64>, show: impl Fn(f64) -> String) -> Self {
        Self::figure(value.map(show).unwrap_or_default(), value)
    }

    pub fn percent(value: Option<f64>) -> Self {
        Self::of(value, |percent| format!("{percent:+.1}%"))
    }

    /// A cell for a verdict. The worst verdict sorts first.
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
