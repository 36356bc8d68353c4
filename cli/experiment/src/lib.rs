//! From a profile to a [`Plan`], from that by a [`Runner`] to [`Results`], and their verdict by
//! [`judge`]. A front end takes part as the run's [`Operator`].
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only vroomctl's own crates use it")]

mod document;
mod fio;
mod gate;
pub mod history;
mod import;
mod outcome;
mod plan;
mod profile;
mod results;
mod run;
mod statistics;
mod units;

pub use document::{json, json_line};
pub use fio::installation::engine_library;
pub use gate::{Reference, judge, limit_checks};
pub use import::load_any;
pub use plan::build::Plan;
pub use profile::sections::profile_schema;
pub use results::{
    case::{CaseResult, DriveRecord, Settings, Summary},
    claim::Claim,
    figures::{Figure, Quantity, ReferenceValues},
    file::results_schema,
    run::{FILE_NAME, Origin, Results},
    sample::{DirectionFigures, HealthSample, Sample, Smart, critical_warnings},
    scope::{Metric, Scope},
    verdict::{Change, Check, Status},
};
pub use run::{
    machine::{origin_now, smart, was_throttled},
    operator::Operator,
    runner::Runner,
    stage::Stage,
};
pub use statistics::{MIN_REPEATS_TO_COMPARE, mean};
pub use units::parse_percent;
