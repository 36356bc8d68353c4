//! The settings that the results record for a planned case.

use std::collections::BTreeMap;

use vroom_results::{CardSettings, DiskSettings, Settings, Setup, Workload};

use super::{
    build::Plan,
    case::{Case, Work},
};

/// The settings to record for `case`, which is one of the `jobs` that run at once. If the case has
/// run, `fitted` is its workload as it ran, with the defaults fitted to the drives.
pub fn settings_of(plan: &Plan, jobs: &[Case], case: &Case, fitted: Option<Workload>) -> Settings {
    let features = case
        .features
        .iter()
        .map(|(feature, value)| format!("{feature}: {}", feature.describe(*value)));
    let setup = Setup {
        protection: case.target.protection.to_string(),
        engine: Some(case.engine),
        backend: Some(case.target.backend.to_string()),
        page_size: Some(case.target.page_size.to_string()),
        features: Some(features.collect::<Vec<_>>().join(", ")),
        prepare_once: Some(plan.prepare_once),
        prepare: Some(case.prepare),
        unknown: BTreeMap::new(),
    };
    match case.work.clone() {
        Work::Card(workload) => {
            let cards = case.target.devices.iter().map(ToString::to_string).collect();
            Settings::Card(CardSettings { workload, cards, setup }.into())
        }
        Work::Disk(planned) => {
            let others = jobs.iter().filter(|job| job.name != case.name);
            let others = others
                .filter_map(|job| Some((job.job.as_ref()?.name.clone(), job.workload()?.clone())));
            // A rate that is a share of another case's IOPS is recorded as the share, because the
            // resulting IOPS differ from run to run.
            let workload =
                Workload { rate_iops: planned.rate_iops.clone(), ..fitted.unwrap_or(*planned) };
            Settings::Disk(
                DiskSettings {
                    workload,
                    beside: case.job.is_some().then(|| others.collect()),
                    setup,
                }
                .into(),
            )
        }
    }
}
