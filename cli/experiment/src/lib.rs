//! From a profile to a [`Plan`], from that by a [`Runner`] to [`Results`], and their verdict by
//! [`judge`]. A front end takes part as the run's [`Operator`].
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only vroomctl's own crates use it")]

mod document;
mod fio;
mod gate;
mod outcome;
mod plan;
mod profile;
mod results;
mod run;
mod statistics;
mod units;

pub use document::json;
pub use fio::installation::engine_library;
pub use gate::{Reference, judge};
pub use plan::build::Plan;
pub use profile::sections::profile_schema;
pub use results::{
    case::{CaseResult, Settings},
    figures::{Figure, Quantity, ReferenceValues},
    file::results_schema,
    run::{FILE_NAME, Results},
    sample::{DirectionFigures, Sample},
    scope::{Metric, Scope},
    verdict::{Check, Status},
};
pub use run::{operator::Operator, runner::Runner};
pub use statistics::MIN_REPEATS_TO_COMPARE;
pub use units::parse_percent;
