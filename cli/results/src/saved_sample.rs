//! A sample as results.json lays it out.
//!
//! Version 1 of that format has a list for each property of the drives, and repeats a card's
//! packets under `read`. Only this file and the CSV export know of either.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    card::{CardSample, NetFigures},
    drive::ServedCommands,
    health::DriveState,
    load::{Figures, Load, MappingFigures},
    sample::{DiskSample, DriveSample, Sample},
    scope::Measure,
};

/// One repeat of a case.
#[derive(Default, Serialize, Deserialize, JsonSchema)]

struct SavedSample {
    seed: u64,
    /// All drives together. For a case on network cards, `read` repeats the packets of `net`.
    #[serde(flatten)]
    total: Load,
    cpu_ns_per_io: Option<f64>,
    /// Null where interrupts are not counted.
    interrupts_per_io: Option<f64>,
    mapping: Option<MappingFigures>,
    /// Each drive's own figures. Results of vroom 0.1.0 lack them.
    #[serde(default)]
    drives: Vec<Load>,
    /// The features and health of each drive.
    states: Vec<DriveState>,
    /// For each drive: the admin commands that were run for other processes in the measured time.
    /// The list is empty for the kernel's engines.
    #[serde(default)]
    served_commands: Vec<ServedCommands>,
    /// Only for a case on network cards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    net: Option<CardSample>,
}

impl<'de> Deserialize<'de> for Sample {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let saved = SavedSample::deserialize(from)?;
        let SavedSample { seed, cpu_ns_per_io, interrupts_per_io, mapping, .. } = saved;
        if let Some(card) = saved.net {
            return Ok(Self::Card(CardSample { mapping, ..card }.into()));
        }
        let count = saved.drives.len().max(saved.states.len());
        let mut loads = saved.drives.into_iter();
        let mut states = saved.states.into_iter();
        let mut served_commands = saved.served_commands.into_iter();
        let drive = |_| DriveSample {
            load: loads.next(),
            state: states.next(),
            served_commands: served_commands.next(),
        };
        let total = Load { cpu_ns_per_io, interrupts_per_io, mapping, ..saved.total };
        Ok(DiskSample { seed, drives: (0..count).map(drive).collect(), total }.into())
    }
}

impl Serialize for Sample {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let saved = match self {
            Self::Disk(disk) => SavedSample {
                seed: disk.seed,
                total: disk.total.clone(),
                cpu_ns_per_io: disk.total.cpu_ns_per_io,
                interrupts_per_io: disk.total.interrupts_per_io,
                mapping: disk.total.mapping,
                drives: disk.drives.iter().filter_map(|drive| drive.load.clone()).collect(),
                states: disk.drives.iter().filter_map(|drive| drive.state.clone()).collect(),
                served_commands: disk
                    .drives
                    .iter()
                    .filter_map(|drive| drive.served_commands.clone())
                    .collect(),
                net: None,
            },
            Self::Card(card) => SavedSample {
                total: card.in_disk_columns(),
                mapping: card.mapping,
                net: Some(CardSample::clone(card)),
                ..SavedSample::default()
            },
        };
        saved.serialize(to)
    }
}

impl JsonSchema for Sample {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Sample".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        SavedSample::json_schema(generator)
    }
}

impl CardSample {
    /// The packets in the place of a drive's reads, for the file formats that have them there.
    pub fn in_disk_columns(&self) -> Load {
        let NetFigures { seconds, rate, latency_ns, .. } = self.figures;
        let [iops, bytes_per_second] = [Measure::Iops, Measure::Bandwidth]
            .map(|measure| self.figures.value(measure).unwrap_or(0.0));
        let read = Figures {
            ios: self.figures.packets(),
            iops,
            bytes_per_second,
            latency_ns,
            ..Figures::default()
        };
        Load { seconds, read, rate, ..Load::default() }
    }
}
