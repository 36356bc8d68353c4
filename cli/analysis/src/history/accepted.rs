//! `accepted.json`: the measurements that the user has accepted as baselines, called levels. Each
//! level holds a copy of its case, so old runs can be deleted.

use serde::{Deserialize, Serialize};
use vroom_error::Result;
use vroom_results::{CaseResult, Unreadable, json, parse_document};

use super::digest::{measurements, start_time};
use crate::gate::evidence::lack_of_figures;

pub const ACCEPTED_FILE: &str = "accepted.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Accepted {
    /// When the level was accepted, in UTC.
    pub accepted: String,
    pub run: String,
    pub started: String,
    pub case: CaseResult,
    /// The indices of the case's drives for which this case is the accepted baseline. `None` means
    /// all of its drives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drives: Option<Vec<usize>>,
}

impl Accepted {
    pub fn covers(&self, drive: usize) -> bool {
        self.drives.as_ref().is_none_or(|drives| drives.contains(&drive))
    }
}

#[derive(Serialize, Deserialize)]
struct Document {
    levels: Vec<Accepted>,
}

/// Reads the text of an `accepted.json`. Any damage is an error, because a gate must not silently
/// fall back on another level.
pub fn parse_accepted(text: &str) -> Result<Vec<Accepted>, Unreadable> {
    let Document { mut levels } = parse_document(text)?;
    for level in &mut levels {
        start_time(&level.started)?;
        level.case.upgrade();
        let each = measurements(&level.case);
        let drives = level.drives.clone().unwrap_or_else(|| (0..each.len()).collect());
        let has_figures =
            |drive: usize| each.get(drive).is_some_and(|(_, point)| point.values.is_some());
        if !drives.into_iter().all(has_figures) {
            let lack = lack_of_figures(&level.case);
            let why = lack.map_or("a drive has no figures".into(), |lack| lack.message);
            return Err(Unreadable::Damaged(format!("{}: {why}", level.case.name)));
        }
    }
    Ok(levels)
}

/// The text of an `accepted.json`.
pub fn accepted_json(levels: Vec<Accepted>) -> serde_json::Result<String> {
    Ok(json(&Document { levels })? + "\n")
}
