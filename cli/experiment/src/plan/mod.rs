//! A profile with its matrices expanded and every value checked. Making one touches no drive.

pub mod build;
pub mod case;
mod figures;
mod matrix;
mod net;
pub mod probes;
pub mod settings;
mod templates;
mod workloads;
