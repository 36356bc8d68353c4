//! A case's settings: all that a baseline must have in common with it. A new one also needs a
//! value for earlier results, in `results/file.rs`.

use serde_json::json;
use vroom_workload::Workload;

use super::{build::Plan, case::Case};
use crate::results::case::Settings;

/// `workload` is the case's own, with its defaults fitted to the drives.
pub fn settings_of(plan: &Plan, case: &Case, workload: &Workload) -> Settings {
    let own = case.net.as_ref().map_or(json!(workload), |net| json!(net));
    let mut settings: Settings = serde_json::from_value(own).expect("a workload is a map");
    if case.net.is_some() {
        // No record of a drive keeps such a case from being compared with one on other cards.
        settings.insert("cards".into(), json!(case.target)["device"].take());
    }
    settings.remove("seed");
    let features: Vec<_> = plan
        .features
        .iter()
        .map(|(feature, value)| format!("{feature}: {}", feature.describe(*value)))
        .collect();
    let target = &case.target;
    for (key, value) in [
        ("engine", case.engine.name()),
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
