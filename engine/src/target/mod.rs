//! What to open, and how: the one description that every front end shares.

#[cfg(feature = "emulator")]
mod emulator_settings;
mod name;
mod settings;

use std::{str::FromStr, time::Duration};

use crate::{
    BackendKind, Choice, CompletionMode, DataPointer, Error, PageSize, PiMode, Protection, Result,
    ShadowDoorbells, SqMemory,
};

pub use name::{DeviceName, Location};

/// A device, and the way to reach it. It parses from a [`DeviceName`].
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// The device.
    pub device: DeviceName,
    /// `Auto` takes iommufd where it works and otherwise vfio, or phys for a drive bound for it.
    /// For a drive that is not bound it takes the kernel backend.
    pub backend: Choice<BackendKind>,
    /// `Auto` takes the size that the drive was bound for, then 2 MiB, then 4 KiB.
    pub page_size: Choice<PageSize>,
    /// Keeps `Auto` from taking the kernel backend, where that would measure something else.
    pub must_be_bound: bool,
    /// How long the drive can reach a buffer.
    pub protection: Protection,
    /// How its queues wait. `Auto` polls, unless the program [prefers to sleep](crate::Drive::preferring_sleep).
    pub completion: Choice<CompletionMode>,
    /// `Auto` takes an SGL where the drive has them and the transfer is large or does not fit PRPs.
    pub data_pointer: Choice<DataPointer>,
    /// Where its submission queues are.
    pub sq_memory: SqMemory,
    /// `Auto` uses them where the controller offers them.
    pub shadow_doorbells: Choice<ShadowDoorbells>,
    /// Who makes and checks protection information. `Auto` takes the controller where the metadata
    /// is nothing else, and otherwise the host.
    pub pi_mode: Choice<PiMode>,
    /// How long a command may take. Unless given, 30 s for I/O and 60 s for admin commands.
    pub timeout: Option<Duration>,
    /// How much buffer memory the program expects to need. `Auto` passes over hugepages if too few
    /// are free for it.
    pub expected_buffer_bytes: u64,
}

impl Target {
    pub(crate) fn options(&self) -> vroom_nvme::Options {
        vroom_nvme::Options {
            protection: self.protection,
            timeout: self.timeout,
            data_pointer: self.data_pointer.explicit(),
            sq_memory: self.sq_memory,
            shadow_doorbells: self.shadow_doorbells.explicit(),
        }
    }
}

impl From<DeviceName> for Target {
    fn from(device: DeviceName) -> Self {
        Self {
            device,
            backend: Choice::Auto,
            page_size: Choice::Auto,
            must_be_bound: false,
            protection: Protection::Static,
            completion: Choice::Auto,
            data_pointer: Choice::Auto,
            sq_memory: SqMemory::Host,
            shadow_doorbells: Choice::Auto,
            pi_mode: Choice::Auto,
            timeout: None,
            expected_buffer_bytes: 0,
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse::<DeviceName>().map(Self::from)
    }
}
