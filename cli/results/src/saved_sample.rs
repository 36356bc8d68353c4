//! A sample as results.json lays it out.
//!
//! Version 1 of that format has a list for each property of the drives, and repeats a card's
//! packets under `read`. Only this file and the CSV export know of either.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
#[schemars(rename = "Repeat")]
pub struct SavedSample {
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

impl From<SavedSample> for Sample {
    fn from(saved: SavedSample) -> Self {
        let SavedSample { seed, cpu_ns_per_io, interrupts_per_io, mapping, .. } = saved;
        if let Some(card) = saved.net {
            return Self::Card(CardSample { mapping, ..card }.into());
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
        DiskSample { seed, drives: (0..count).map(drive).collect(), total }.into()
    }
}

impl From<Sample> for SavedSample {
    fn from(sample: Sample) -> Self {
        match sample {
            Sample::Disk(disk) => Self {
                seed: disk.seed,
                cpu_ns_per_io: disk.total.cpu_ns_per_io,
                interrupts_per_io: disk.total.interrupts_per_io,
                mapping: disk.total.mapping,
                total: disk.total,
                states: disk.drives.iter().filter_map(|drive| drive.state.clone()).collect(),
                served_commands: disk
                    .drives
                    .iter()
                    .filter_map(|drive| drive.served_commands.clone())
                    .collect(),
                drives: disk.drives.into_iter().filter_map(|drive| drive.load).collect(),
                net: None,
            },
            Sample::Card(card) => Self {
                total: card.in_disk_columns(),
                mapping: card.mapping,
                net: Some(*card),
                ..Self::default()
            },
        }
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
