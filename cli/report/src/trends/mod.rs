//! The reports on a history.

pub(crate) mod csv;
pub(crate) mod html;
mod summary;

pub use summary::{headline, level_heading, level_row, notes, problems, step_lines};
