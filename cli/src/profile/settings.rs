//! A case's settings: all that a baseline must have in common with it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{case::Case, plan::Plan};
use crate::workload::Workload;

pub type Settings = BTreeMap<String, Value>;

/// Every setting that vroom 0.1.0 did not record, with the value that says what it did. A new
/// setting belongs here, so that earlier results stay comparable.
pub fn added_since_first_release() -> Settings {
    [("rate_process", json!("linear"))].map(|(key, value)| (key.to_owned(), value)).into()
}

/// `workload` is the case's own, with its defaults fitted to the drives.
pub fn of(plan: &Plan, case: &Case, workload: &Workload) -> Settings {
    let mut settings: Settings =
        serde_json::from_value(json!(workload)).expect("a workload is a map");
    settings.remove("seed");
    let features: Vec<_> = plan
        .features
        .iter()
        .map(|(feature, value)| format!("{feature}: {}", feature.describe(*value)))
        .collect();
    let target = &case.target;
    for (key, value) in [
        ("engine", case.engine.name().into()),
        ("backend", target.backend.to_string()),
        ("page_size", target.page_size.to_string()),
        ("protection", target.protection.to_string()),
        ("features", features.join(", ")),
        ("prepare_once", plan.prepare_once.to_string()),
        ("prepare", case.prepare.to_string()),
    ] {
        settings.insert(key.into(), value.into());
    }
    settings
}
