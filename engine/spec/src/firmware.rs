//! Firmware Image Download and Firmware Commit (Base 2.1, sections 5.1.9 and 5.1.8).

use serde::Serialize;

use crate::{
    Status,
    admin_opcode::{FIRMWARE_COMMIT, FIRMWARE_DOWNLOAD},
    command::Command,
    status_code::*,
};

/// The Firmware Image Download command that sends `bytes` bytes of an image, starting at byte
/// `offset`. Both numbers must be multiples of 4.
pub fn download(offset: usize, bytes: usize) -> Command {
    Command::new(
        "Firmware Image Download",
        FIRMWARE_DOWNLOAD,
        (bytes / 4 - 1) as u32,
        (offset / 4) as u32,
    )
}

/// What a firmware commit does: the Commit Action field (CA).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitAction {
    /// The downloaded image goes into the slot.
    Replace = 0,
    /// The downloaded image goes into the slot, and runs after the next reset.
    ReplaceAndActivate = 1,
    /// The image that is in the slot runs after the next reset.
    Activate = 2,
    /// Stores the downloaded image in the slot, if an image was downloaded. Then runs the slot's
    /// image at once, without a reset.
    ActivateNow = 3,
    /// The downloaded image goes into the boot partition.
    ReplaceBootPartition = 6,
    /// The boot partition becomes the active one.
    ActivateBootPartition = 7,
}

impl CommitAction {
    /// Whether this action needs a downloaded image.
    pub fn needs_image(self) -> bool {
        matches!(self, Self::Replace | Self::ReplaceAndActivate | Self::ReplaceBootPartition)
    }
}

/// The fields of Firmware Commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Commit {
    /// The commit action (CA).
    pub action: CommitAction,
    /// The firmware slot (FS), from 1 to 7. With 0, the drive chooses.
    pub slot: u8,
    /// The boot partition (BPID), which is 0 or 1.
    pub boot_partition: u8,
}

impl Commit {
    /// The Firmware Commit command with these fields, or `None` if a field is out of range.
    pub fn command(self) -> Option<Command> {
        let dword_10 =
            u32::from(self.boot_partition) << 31 | (self.action as u32) << 3 | u32::from(self.slot);
        (self.slot <= 7 && self.boot_partition <= 1)
            .then(|| Command::new("Firmware Commit", FIRMWARE_COMMIT, dword_10, 0))
    }
}

/// The kind of reset that is needed to activate committed firmware.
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
    /// The reset that a commit's status asks for, if any. Such a status looks like an error, but
    /// the commit has succeeded.
    pub fn asked_for_by(status: Status) -> Option<Self> {
        match status.code() {
            ACTIVATION_NEEDS_CONVENTIONAL_RESET => Some(Self::Conventional),
            ACTIVATION_NEEDS_SUBSYSTEM_RESET => Some(Self::Subsystem),
            ACTIVATION_NEEDS_CONTROLLER_RESET => Some(Self::Controller),
            _ => None,
        }
    }
}
