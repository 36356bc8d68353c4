//! A case's settings: everything that a baseline must have in common with the case.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{card::NetWorkload, preparation::Preparation, workload::keys::Workload};

/// Settings as saved files store them: a map from each setting's profile key to its value.
type ByKey = BTreeMap<String, Value>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "ByKey", into = "ByKey")]
pub enum Settings {
    Disk(Box<DiskSettings>),
    Card(Box<CardSettings>),
    /// The options of a job that was imported from fio. They are kept as a map, because fio has
    /// hundreds of options.
    Fio(ByKey),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DiskSettings {
    #[serde(flatten)]
    pub workload: Workload,
    /// If the case is one of several jobs that ran at once: the other jobs, by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub beside: Option<BTreeMap<String, Workload>>,
    #[serde(flatten)]
    pub setup: Setup,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CardSettings {
    #[serde(flatten)]
    pub workload: NetWorkload,
    /// The cards' device names. A case on network cards has no `DriveRecord`, so only these names
    /// identify the cards that it ran on.
    pub cards: Vec<String>,
    #[serde(flatten)]
    pub setup: Setup,
}

/// How the devices were reached and prepared. A run of `bench` records only `protection`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub protection: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<Engine>,
    /// The backend that the profile asked for, which may be `auto`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    /// The page size that the profile asked for, which may be `auto`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page_size: Option<String>,
    /// The features that the profile set, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub features: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prepare_once: Option<Preparation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prepare: Option<Preparation>,
    /// Settings that a later release recorded and this release does not know. They are kept so that
    /// a case measured with these settings is not mistaken for a case measured without them.
    #[serde(flatten)]
    pub unknown: ByKey,
}

impl Default for Settings {
    fn default() -> Self {
        Self::Disk(Box::default())
    }
}

impl TryFrom<ByKey> for Settings {
    type Error = serde_json::Error;

    /// Works out the kind of case from the types of the values, because the format has no tag for
    /// it. fio gives all its options as text, whereas our settings have a numeric `bs` for drives,
    /// or a numeric `batch` for cards.
    fn try_from(saved: ByKey) -> serde_json::Result<Self> {
        let has_number = |key| saved.get(key).is_some_and(Value::is_number);
        if has_number("bs") {
            serde_json::from_value(Value::from_iter(saved)).map(Self::Disk)
        } else if has_number("batch") {
            serde_json::from_value(Value::from_iter(saved)).map(Self::Card)
        } else {
            Ok(Self::Fio(saved))
        }
    }
}

impl From<Settings> for ByKey {
    fn from(settings: Settings) -> Self {
        settings.by_key()
    }
}

impl Settings {
    fn by_key(&self) -> ByKey {
        let object = match self {
            Self::Disk(disk) => json!(disk),
            Self::Card(card) => json!(card),
            Self::Fio(options) => return options.clone(),
        };
        serde_json::from_value(object).expect("settings serialize as an object")
    }

    /// The settings that two cases must share to be compared, each as the text of its value.
    pub fn to_compare(&self) -> BTreeMap<String, String> {
        /// The settings that can be `auto`. For these, the value that each drive really used is
        /// compared instead of the setting.
        const CHOSEN_PER_DRIVE: [&str; 2] = ["backend", "page_size"];
        // A whole number of seconds is shown as 2, and not as 2.0.
        let text = |value: Value| match value.as_f64().filter(|_| value.is_f64()) {
            Some(number) => number.to_string(),
            None => value.to_string(),
        };
        self.by_key()
            .into_iter()
            .filter(|(key, value)| !value.is_null() && !CHOSEN_PER_DRIVE.contains(&key.as_str()))
            .map(|(key, value)| (key, text(value)))
            .collect()
    }

    /// The workload, for a case that vroom ran on drives.
    pub fn workload(&self) -> Option<&Workload> {
        if let Self::Disk(disk) = self { Some(&disk.workload) } else { None }
    }

    /// The set-up, for a case that vroom ran on drives.
    pub fn disk_setup(&self) -> Option<&Setup> {
        if let Self::Disk(disk) = self { Some(&disk.setup) } else { None }
    }

    /// Whether the case sent I/O to drives at a fixed rate.
    pub fn has_io_rate(&self) -> bool {
        match self {
            Self::Disk(disk) => disk.workload.rate_iops.is_some(),
            Self::Card(_) => false,
            Self::Fio(options) => options.get("rate_iops").is_some_and(|rate| !rate.is_null()),
        }
    }
}

/// The load generator that runs a case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    #[default]
    Native,
    Fio,
    IoUring,
    IoUringPolled,
    Libaio,
    Psync,
    IoUringUntuned,
    LibaioUntuned,
    Spdk,
}

impl Engine {
    pub fn name(self) -> String {
        json!(self).as_str().expect("an engine serializes as its name").into()
    }

    /// Whether the engine is fio on the kernel's block device.
    pub fn is_kernel(self) -> bool {
        !matches!(self, Self::Native | Self::Fio | Self::Spdk)
    }
}
