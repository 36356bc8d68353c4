//! The checksums of the reports in a directory. They distinguish the reports that we wrote from
//! files that were edited, or written by others.

use std::{fs, path::Path};

use crc::{CRC_64_NVME, Crc};

pub const RUN_MANIFEST: &str = ".vroom-checksums";
/// A history's reports have their own manifest, because they may share a directory with a run's.
pub const HISTORY_MANIFEST: &str = ".vroom-history-checksums";

/// A line for each report, with its checksum and its name.
pub struct Manifest(String);

impl Manifest {
    /// `None` if there is no manifest, as in the directories that vroom 0.1.0 wrote.
    pub fn load(file: &Path) -> Option<Self> {
        fs::read_to_string(file).ok().map(Self)
    }

    pub fn line(name: &str, content: &[u8]) -> String {
        format!("{:016x} {name}\n", Crc::<u64>::new(&CRC_64_NVME).checksum(content))
    }

    /// Whether we wrote this content under this name.
    pub fn lists(&self, name: &str, content: &[u8]) -> bool {
        let wanted = Self::line(name, content);
        self.0.split_inclusive('\n').any(|known| known == wanted)
    }
}
