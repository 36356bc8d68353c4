//! A sample as results.json lays it out.
//!
//! Version 1 of that format has two quirks: it has a separate list for each property of the drives,
//! and it repeats a card's packets under `read`. Only this file and the CSV export know of these
//! quirks.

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
    /// Each drive's own figures. Results of vroom 0.1.0 lack them. Here and in the next two lists, a
    /// drive that had dropped out has a null.
    #[serde(default)]
    drives: Vec<Option<Load>>,
    /// The features and health of each drive.
    states: Vec<Option<DriveState>>,
    /// For each drive: the admin commands that were run for other processes in the measured time.
    /// The list is empty for the kernel's engines.
    #[serde(default)]
    served_commands: Vec<Option<ServedCommands>>,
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
            load: loads.next().flatten(),
            state: states.next().flatten(),
            served_commands: served_commands.next().flatten(),
        };
        let total = Load { cpu_ns_per_io, interrupts_per_io, mapping, ..saved.total };
        Ok(DiskSample { seed, drives: (0..count).map(drive).collect(), total }.into())
    }
}

/// One property of each drive. The list is empty if no drive has it.
fn listed<T: Clone>(
    sample: &DiskSample,
    property: fn(&DriveSample) -> &Option<T>,
) -> Vec<Option<T>> {
    let all: Vec<_> = sample.drives.iter().map(|drive| property(drive).clone()).collect();
    if all.iter().any(Option::is_some) { all } else { Vec::new() }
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
                drives: listed(disk, |drive| &drive.load),
                states: listed(disk, |drive| &drive.state),
                served_commands: listed(disk, |drive| &drive.served_commands),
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
    /// The packet figures as a `Load` in which they take the place of a drive's reads, for the file
    /// formats that store packets that way.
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
