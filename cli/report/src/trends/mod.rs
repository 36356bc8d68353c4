//! The reports on a history.

pub(crate) mod csv;
pub(crate) mod html;
mod summary;

pub use summary::{LEVEL_HEADING, headline, level_row, notes, step_lines};
