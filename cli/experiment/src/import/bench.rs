//! What `bench -o json` prints.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use vroom::units::format_size;
use vroom_workload::DriveFeatures;

use crate::{
    results::{
        case::{CaseResult, DriveRecord, LatencyFrom, Scatter, Settings},
        file::Unreadable,
        run::{FROM_BENCH, Origin, Results},
        sample::{DriveState, Load, Sample},
    },
    statistics::relative_deviation,
};

#[derive(Deserialize)]
struct Document {
    #[serde(flatten)]
    origin: Origin,
    targets: Vec<Value>,
    workload: Settings,
    protection: Value,
    interrupted: bool,
    failure: Option<String>,
    warnings: Vec<String>,
    cpu_ns_per_io: Option<f64>,
}

pub fn parse(text: &str, path: &Path) -> Result<Results, Unreadable> {
    let whole: Value = serde_json::from_str(text)?;
    let document = Document::deserialize(&whole)?;
    let Document { mut origin, targets, workload: mut settings, mut warnings, .. } = document;
    if origin.started.is_empty() {
        let modified = path.metadata()?.modified()?.max(std::time::UNIX_EPOCH);
        origin.started = humantime::format_rfc3339_seconds(modified).to_string();
        warnings.push("vroom 0.1.0 recorded no time, so it is that of the file".into());
    }
    let seed = settings.remove("seed").and_then(|seed| seed.as_u64()).unwrap_or_default();
    settings.insert("protection".into(), document.protection);
    let state = |target| {
        Ok(DriveState { features: DriveFeatures::deserialize(target)?, ..Default::default() })
    };
    let sample = Sample {
        seed,
        total: load(&whole)?,
        cpu_ns_per_io: document.cpu_ns_per_io,
        drives: targets.iter().map(load).collect::<Result<_, _>>()?,
        states: targets.iter().map(state).collect::<serde_json::Result<_>>()?,
        ..Sample::default()
    };
    let deviations = sample.drives.iter().map(|drive| relative_deviation(&drive.series));
    let deviation = deviations.reduce(f64::max).filter(|it| it.is_finite());
    let name = name(&settings);
    let case = CaseResult {
        workload_name: name.clone(),
        name,
        settings,
        latency_from: sample.total.rate.map_or(LatencyFrom::Submission, |_| LatencyFrom::Due),
        failure: document.failure,
        warnings,
        drives: targets.iter().map(DriveRecord::deserialize).collect::<Result<_, _>>()?,
        scatter_within: deviation
            .map(|it| Scatter { deviation: it, count: sample.total.series.len() }),
        samples: vec![sample],
        ..CaseResult::default()
    };
    Ok(Results {
        name: "bench".into(),
        imported_from: Some(FROM_BENCH.into()),
        complete: !document.interrupted,
        cases: vec![case],
        ..origin.into()
    })
}

fn name(settings: &Settings) -> String {
    let setting = |key| settings.get(key).unwrap_or_default();
    let size = format_size(setting("bs").as_u64().unwrap_or_default());
    let jobs = setting("numjobs").as_u64().filter(|&jobs| jobs > 1);
    let jobs = jobs.map_or(String::new(), |jobs| format!(", {jobs} jobs"));
    let pattern = setting("rw").as_str().unwrap_or_default();
    format!("{pattern} of {size}, depth {}{jobs}", setting("iodepth"))
}

/// The figures of a drive, or of all. They are those of a [`Load`], but for a richer series.
fn load(totals: &Value) -> serde_json::Result<Load> {
    let iops = |second: &Value| {
        ["read", "write", "trim"].iter().filter_map(|way| second[way]["iops"].as_f64()).sum::<f64>()
    };
    let mut fields = serde_json::Map::deserialize(totals)?;
    let series = totals["series"].as_array().into_iter().flatten().map(iops).collect();
    fields.insert("series".into(), series);
    Load::deserialize(Value::Object(fields))
}
