//! Results as HTML, CSV, JUnit and Markdown, and the [`Directory`] that they are saved in.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only vroomctl uses it")]

mod chart;
mod csv;
mod directory;
mod figures;
mod html;
mod junit;
mod manifest;
mod markdown;
mod markup;
mod own_figures;
pub mod summary;

pub use directory::{Directory, NewBaseline};
