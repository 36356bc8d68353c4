//! Firmware Image Download and Firmware Commit.

use serde::Serialize;

use crate::{Status, command::Command};

/// The command that sends `bytes` of an image, from `offset`. Both are multiples of 4.
pub fn download(offset: usize, bytes: usize) -> Command {
    Command::new("Firmware Image Download", 0x11, (bytes / 4 - 1) as u32, (offset / 4) as u32)
}

/// What a commit does: its CA field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitAction {
    /// The downloaded image goes into the slot.
    Replace = 0,
    /// It goes into the slot, and runs after the next reset.
    ReplaceAndActivate = 1,
    /// The image that is in the slot runs after the next reset.
    Activate = 2,
    /// The downloaded image, if there is one, goes into the slot, whose image runs at once.
    ActivateNow = 3,
    /// The downloaded image goes into the boot partition.
    ReplaceBootPartition = 6,
    /// The boot partition becomes the active one.
    ActivateBootPartition = 7,
}

impl CommitAction {
    /// Whether it fails unless an image was downloaded.
    pub fn needs_image(self) -> bool {
        matches!(self, Self::Replace | Self::ReplaceAndActivate | Self::ReplaceBootPartition)
    }
}

/// The fields of Firmware Commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Commit {
    /// CA.
    pub action: CommitAction,
    /// FS: from 1 to 7, or 0 to let the drive choose.
    pub slot: u8,
    /// BPID: 0 or 1.
    pub boot_partition: u8,
}

impl Commit {
    /// The command, unless a field is out of range.
    pub fn command(self) -> Option<Command> {
        let dword_10 =
            u32::from(self.boot_partition) << 31 | (self.action as u32) << 3 | u32::from(self.slot);
        (self.slot <= 7 && self.boot_partition <= 1)
            .then(|| Command::new("Firmware Commit", 0x10, dword_10, 0))
    }
}

/// The reset after which committed firmware runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reset {
    /// Any reset of the controller.
    Controller,
    /// An NVM subsystem reset.
    Subsystem,
    /// A reset of the PCIe link, or a power cycle.
    Conventional,
}

impl Reset {
    /// The reset that a commit's status asks for. With such a status the commit has succeeded.
    pub fn asked_for_by(status: Status) -> Option<Self> {
        match status.code() {
            0x10b => Some(Self::Conventional),
            0x110 => Some(Self::Subsystem),
            0x111 => Some(Self::Controller),
            _ => None,
        }
    }
}
