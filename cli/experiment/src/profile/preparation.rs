//! `prepare`: the state that a drive is put in before it is measured.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use vroom::{
    Error,
    units::{parse_count, parse_duration},
};
use vroom_profile::{MapOr, parse_switch, parsed};
use vroom_results::Preparation;

const DEFAULT_PRECONDITION: Duration = Duration::from_secs(300);
const MAX_FILLS: u64 = 100;

/// A workload's `prepare`.
pub type WorkloadPrepare = MapOr<PrepareKeys, Vec<Step>>;
/// The `prepare` at the top of a profile.
pub type ProfilePrepare = MapOr<(PrepareKeys, WhenKey), Vec<Step>>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PrepareKeys {
    /// Format the namespace
    pub purge: bool,
    /// How many times to write the range from start to end
    #[serde(rename = "fill", deserialize_with = "fills")]
    pub fills: u64,
    /// How long to do random writes afterwards; true means 5 minutes
    #[serde(deserialize_with = "precondition")]
    #[schemars(with = "String")]
    pub precondition: Duration,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Purge,
    Fill,
    Precondition,
}

#[derive(Deserialize, JsonSchema)]
pub struct WhenKey {
    #[serde(default)]
    when: When,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum When {
    #[default]
    Once,
    EachCase,
}

/// The preparation that a profile's `prepare` asks for: `once` before the first case, and
/// `each_case` before every case.
#[derive(Default)]
pub struct Preparations {
    pub once: Preparation,
    pub each_case: Preparation,
}

impl From<ProfilePrepare> for Preparations {
    fn from(section: ProfilePrepare) -> Self {
        let (steps, when) = match section {
            MapOr::Short(steps) => (MapOr::Short(steps), When::Once),
            MapOr::Map((keys, WhenKey { when })) => (MapOr::Map(keys), when),
        };
        match when {
            When::Once => Self { once: preparation(steps), ..Self::default() },
            When::EachCase => Self { each_case: preparation(steps), ..Self::default() },
        }
    }
}

pub fn preparation(section: WorkloadPrepare) -> Preparation {
    match section {
        MapOr::Map(PrepareKeys { purge, fills, precondition }) => {
            Preparation { purge, fills, precondition }
        }
        MapOr::Short(steps) => Preparation {
            purge: steps.contains(&Step::Purge),
            fills: steps.contains(&Step::Fill).into(),
            precondition: DEFAULT_PRECONDITION * u32::from(steps.contains(&Step::Precondition)),
        },
    }
}

fn fills<'de, D: Deserializer<'de>>(value: D) -> Result<u64, D::Error> {
    parsed(value, &[], |text| {
        match parse_switch(text).map_or_else(|| parse_count(text), |on| Ok(on.into()))? {
            fills @ ..=MAX_FILLS => Ok(fills),
            _ => Err(Error::malformed("fill counts passes over the drive, up to 100")),
        }
    })
}

fn precondition<'de, D: Deserializer<'de>>(value: D) -> Result<Duration, D::Error> {
    parsed(value, &[], |text| {
        let by_switch = parse_switch(text).map(|on| DEFAULT_PRECONDITION * u32::from(on));
        parse_duration(text).or_else(|error| by_switch.ok_or(error))
    })
}
