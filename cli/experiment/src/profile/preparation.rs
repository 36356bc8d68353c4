//! `prepare`: the state that a drive is put in before it is measured.

use std::{fmt, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use vroom::{
    Error,
    units::{parse_count, parse_duration},
};
use vroom_profile::{MapOr, parse_switch, parsed};

const DEFAULT_PRECONDITION: Duration = Duration::from_secs(300);
const MAX_FILLS: u64 = 100;

/// A workload's `prepare`.
pub type WorkloadPrepare = MapOr<Preparation, Vec<Step>>;
/// The `prepare` at the top of a profile.
pub type ProfilePrepare = MapOr<(Preparation, WhenKey), Vec<Step>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Preparation {
    /// Format the namespace
    pub purge: bool,
    /// How often to write the range from start to end
    #[serde(rename = "fill", deserialize_with = "fills")]
    pub fills: u64,
    /// How long random writes follow; true is 5 minutes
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

/// What a profile's `prepare` asks for before the first case, and before each.
#[derive(Default)]
pub struct Preparations {
    pub once: Preparation,
    pub each_case: Preparation,
}

impl From<ProfilePrepare> for Preparations {
    fn from(section: ProfilePrepare) -> Self {
        let nothing = Self::default();
        match section {
            MapOr::Short(steps) => Self { once: Preparation::of(&steps), ..nothing },
            MapOr::Map((once, WhenKey { when: When::Once })) => Self { once, ..nothing },
            MapOr::Map((each_case, WhenKey { when: When::EachCase })) => {
                Self { each_case, ..nothing }
            }
        }
    }
}

impl From<WorkloadPrepare> for Preparation {
    fn from(section: WorkloadPrepare) -> Self {
        match section {
            MapOr::Map(preparation) => preparation,
            MapOr::Short(steps) => Self::of(&steps),
        }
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

impl Preparation {
    fn of(steps: &[Step]) -> Self {
        Self {
            purge: steps.contains(&Step::Purge),
            fills: steps.contains(&Step::Fill).into(),
            precondition: DEFAULT_PRECONDITION * u32::from(steps.contains(&Step::Precondition)),
        }
    }

    pub(crate) fn writes_data(&self) -> bool {
        self.fills > 0 || !self.precondition.is_zero()
    }

    pub(crate) fn is_nothing(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for Preparation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = [
            self.purge.then(|| "purge".to_owned()),
            (self.fills > 0).then(|| format!("fill {}x", self.fills)),
            (!self.precondition.is_zero())
                .then(|| format!("precondition {}", humantime::format_duration(self.precondition))),
        ];
        f.write_str(&steps.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
