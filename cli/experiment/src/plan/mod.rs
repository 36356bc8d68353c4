//! A profile with its matrices expanded and every value checked. Making one touches no drive.

pub mod build;
pub mod case;
mod matrix;
pub mod settings;
mod workloads;
