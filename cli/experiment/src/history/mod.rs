//! Many runs over time. A [`Record`] reads them from a tree of results, and gives the [`History`]
//! of their steps, or the accepted levels as a gate's baseline.

mod accepted;
mod digest;
mod findings;
mod level;
mod outline;
mod record;
mod steps;
mod tree;

pub use digest::TAG_PREFIX;
pub use findings::{Curve, Difference, History, Series, Step};
pub use level::is_history;
pub use record::Record;
pub use steps::MIN_RUNS_FOR_A_STEP;
