//! Reads only what a history needs of a results.json. That is a small part of it, and skipping the
//! rest is several times as fast as reading it.

use std::collections::BTreeMap;

use serde::Deserialize;
use vroom_workload::{DriveFeatures, Latency, RateFigures};

use crate::{
    document::SCHEMA,
    results::{
        case::{CaseResult, DriveRecord, LatencyFrom, Settings, SteadyStateResult},
        file::fill_in,
        run::{Machine, Results},
        sample::{DirectionFigures, DriveState, Load, Sample, Smart},
    },
};

#[derive(Deserialize)]
struct Run {
    schema: u32,
    name: String,
    vroom_version: String,
    imported_from: Option<String>,
    started: String,
    #[serde(default)]
    tags: BTreeMap<String, String>,
    quick: bool,
    complete: bool,
    machine: Machine,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    settings: Settings,
    #[serde(default)]
    latency_from: LatencyFrom,
    skipped: Option<String>,
    failure: Option<String>,
    steady_state: Option<SteadyStateResult>,
    drives: Vec<DriveRecord>,
    samples: Vec<Repeat>,
}

/// A repeat, or one drive's share of it.
#[derive(Deserialize)]
struct Repeat {
    seconds: f64,
    read: Side,
    write: Side,
    #[serde(default)]
    trim: Side,
    rate: Option<RateFigures>,
    errors: u64,
    #[serde(default)]
    drives: Vec<Repeat>,
    #[serde(default)]
    states: Vec<State>,
}

#[derive(Default, Deserialize)]
struct Side {
    ios: u64,
    iops: f64,
    latency_ns: Option<Percentiles>,
}

#[derive(Deserialize)]
struct Percentiles {
    min: u64,
    p50: u64,
    p99: u64,
}

#[derive(Deserialize)]
struct State {
    write_cache: Option<bool>,
    smart_before: Health,
    smart_after: Health,
}

#[derive(Deserialize)]
struct Health {
    #[serde(default)]
    critical_warning: u8,
}

/// None unless the text is results of this version. All that is not read has its default.
pub fn parse(text: &str) -> Option<Results> {
    let run = serde_json::from_str::<Run>(text).ok().filter(|run| run.schema == SCHEMA)?;
    Some(Results {
        name: run.name,
        vroom_version: run.vroom_version,
        imported_from: run.imported_from,
        started: run.started,
        tags: run.tags,
        quick: run.quick,
        complete: run.complete,
        machine: run.machine,
        cases: run.cases.into_iter().map(case).collect(),
        ..Results::default()
    })
}

fn case(case: Case) -> CaseResult {
    let sample = |repeat: &Repeat| Sample {
        total: load(repeat),
        drives: repeat.drives.iter().map(load).collect(),
        states: repeat.states.iter().map(state).collect(),
        ..Sample::default()
    };
    let mut case = CaseResult {
        samples: case.samples.iter().map(sample).collect(),
        name: case.name,
        settings: case.settings,
        latency_from: case.latency_from,
        skipped: case.skipped,
        failure: case.failure,
        steady_state: case.steady_state,
        drives: case.drives,
        ..CaseResult::default()
    };
    fill_in(&mut case);
    case
}

fn load(repeat: &Repeat) -> Load {
    let latency =
        |&Percentiles { min, p50, p99 }: &_| Latency { min, p50, p99, ..Latency::default() };
    let side = |side: &Side| DirectionFigures {
        ios: side.ios,
        iops: side.iops,
        latency_ns: side.latency_ns.as_ref().map(latency),
        ..DirectionFigures::default()
    };
    Load {
        seconds: repeat.seconds,
        read: side(&repeat.read),
        write: side(&repeat.write),
        trim: side(&repeat.trim),
        rate: repeat.rate,
        errors: repeat.errors,
        ..Load::default()
    }
}

fn state(state: &State) -> DriveState {
    let smart = |health: &Health| match health.critical_warning {
        0 => Smart::new(),
        bits => Smart::from([("critical_warning".into(), bits.into())]),
    };
    DriveState {
        health: Vec::new(),
        features: DriveFeatures { write_cache: state.write_cache, ..DriveFeatures::default() },
        smart_before: smart(&state.smart_before),
        smart_after: smart(&state.smart_after),
    }
}
