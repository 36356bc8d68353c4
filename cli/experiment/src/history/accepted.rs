//! `accepted.json`: the levels that the user has accepted. Each holds a copy of its case, so that
//! old runs can be deleted.

use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use vroom::{Replacement, Result};

use super::digest::start_time;
use crate::{
    document::json,
    gate::evidence::lack_of_figures,
    results::{
        case::CaseResult,
        file::{Unreadable, ensure_known, fill_in, read_text},
    },
};

pub const FILE_NAME: &str = "accepted.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Accepted {
    /// When, in UTC.
    pub accepted: String,
    pub run: String,
    pub started: String,
    pub case: CaseResult,
}

/// A gate must not fall back on another level, so a damaged file is an error.
pub fn load(file: &Path) -> Result<Vec<Accepted>> {
    #[derive(Deserialize)]
    struct Document {
        schema: u32,
        levels: Vec<Accepted>,
    }

    let read = || {
        let Document { schema, mut levels } = serde_json::from_str(&read_text(file)?)?;
        ensure_known(schema)?;
        for Accepted { started, case, .. } in &mut levels {
            start_time(started)?;
            fill_in(case);
            if let Some(lack) = lack_of_figures(case) {
                return Err(Unreadable::Damaged(format!("{}: {}", case.name, lack.message)));
            }
        }
        Ok(levels)
    };
    read()
        .map_err(|why| why.about(file, "restore it, or delete it and use `history --accept` again"))
}

pub fn save(directory: &Path, levels: Vec<&Accepted>) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Document<'a> {
        levels: Vec<&'a Accepted>,
    }

    let (file, text) = (directory.join(FILE_NAME), json(&Document { levels })? + "\n");
    Replacement::write_whole(&file, text.as_bytes())
        .with_context(|| format!("cannot write {file:?}"))
}
