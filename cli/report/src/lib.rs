//! Results as HTML, CSV, JUnit and Markdown, and the [`Directory`] that they are saved in.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only vroomctl uses it")]

mod chart;
mod claims;
mod condition;
mod csv;
mod curves;
mod directory;
mod figures;
mod health;
mod html;
mod judged;
mod junit;
mod manifest;
mod markdown;
mod markup;
mod own_figures;
mod page;
pub mod summary;
mod table;
pub mod trends;

pub use directory::{Directory, HistoryDirectory, NewBaseline, is_report};
