//! Profiles: from their text to a plan, and from that to results and a verdict.

mod case;
mod conditioning;
mod expect;
mod fio;
pub mod gate;
mod keys;
mod load;
mod machine;
mod measure;
mod plan;
mod preparation;
pub mod results;
mod rig;
mod runner;
pub mod sample;
mod schema;
mod settings;
mod statistics;
mod steady;

pub use expect::parse_percent;
pub use fio::engine_library;
pub use plan::{MIN_REPEATS_TO_COMPARE, Plan};
pub use runner::Runner;
pub use schema::profile_schema;
