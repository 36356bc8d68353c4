//! The JSON that vroomctl prints and saves.

use serde::Serialize;

/// The version of every JSON document. Within a version, fields are only ever added.
pub const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct Document<'a, T> {
    schema: u32,
    #[serde(flatten)]
    content: &'a T,
}

pub fn json<T: Serialize>(content: &T) -> serde_json::Result<String> {
    serde_json::to_string_pretty(&Document { schema: SCHEMA, content })
}

/// Like [`json`], but on one line, for JSON Lines.
pub fn json_line<T: Serialize>(content: &T) -> serde_json::Result<String> {
    serde_json::to_string(&Document { schema: SCHEMA, content })
}
