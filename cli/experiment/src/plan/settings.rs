//! A case's settings: all that a baseline must have in common with it. A new one also needs a
//! value for earlier results, in `results/file.rs`.

use std::collections::BTreeMap;

use serde_json::json;
use vroom_workload::Workload;

use super::{
    build::Plan,
    case::{Case, RateShare},
};
use crate::results::case::Settings;

fn of_workload(case: &Case, workload: &Workload) -> Settings {
    let own = case.net.as_ref().map_or(json!(workload), |net| json!(net));
    let mut settings: Settings = serde_json::from_value(own).expect("a workload is a map");
    if case.net.is_some() {
        // Such a case has no drive records, so this is what tells other cards apart.
        settings.insert("cards".into(), json!(case.target)["device"].take());
    }
    settings.remove("seed");
    // The rate itself differs from run to run.
    if let Some(RateShare { share, of }) = &case.rate_share {
        settings.insert("rate_iops".into(), format!("{share} of {of}").into());
    }
    settings
}

/// `jobs` run at once, and `case` is one of them. `workload` is its own, with its defaults fitted to
/// the drives.
pub fn settings_of(plan: &Plan, jobs: &[Case], case: &Case, workload: &Workload) -> Settings {
    let mut settings = of_workload(case, workload);
    let others = jobs.iter().filter(|job| job.name != case.name);
    let beside =
        others.filter_map(|it| Some((&it.job.as_ref()?.name, of_workload(it, &it.workload))));
    if case.job.is_some() {
        settings.insert("beside".into(), json!(BTreeMap::from_iter(beside)));
    }
    let features: Vec<_> = case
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
