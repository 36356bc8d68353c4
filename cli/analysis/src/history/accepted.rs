//! `accepted.json`: the levels that the user has accepted. Each holds a copy of its case, so old
//! runs can be deleted.

use serde::{Deserialize, Serialize};
use vroom_error::Result;
use vroom_results::{CaseResult, Unreadable, json, parse_document};

use super::digest::start_time;
use crate::gate::evidence::lack_of_figures;

pub const ACCEPTED_FILE: &str = "accepted.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Accepted {
    /// When the level was accepted, in UTC.
    pub accepted: String,
    pub run: String,
    pub started: String,
    pub case: CaseResult,
}

#[derive(Serialize, Deserialize)]
struct Document {
    levels: Vec<Accepted>,
}

/// Reads the text of an `accepted.json`. Any damage is an error, because a gate must not silently
/// fall back on another level.
pub fn parse_accepted(text: &str) -> Result<Vec<Accepted>, Unreadable> {
    let Document { mut levels } = parse_document(text)?;
    for Accepted { started, case, .. } in &mut levels {
        start_time(started)?;
        case.upgrade();
        if let Some(lack) = lack_of_figures(case) {
            return Err(Unreadable::Damaged(format!("{}: {}", case.name, lack.message)));
        }
    }
    Ok(levels)
}

/// The text of an `accepted.json`.
pub fn accepted_json(levels: Vec<Accepted>) -> serde_json::Result<String> {
    Ok(json(&Document { levels })? + "\n")
}
