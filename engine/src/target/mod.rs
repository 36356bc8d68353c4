//! What to open, and how: the one description that every front end shares.

mod emulator_settings;
mod name;

use std::{fmt, str::FromStr, time::Duration};

pub use name::{DeviceName, Location};

use crate::{BackendKind, Error, PageSize, Protection, Result};

/// A setting that is either made by the user, and then honoured or refused, or left to us.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Choice<T> {
    /// The best that works.
    #[default]
    Auto,
    /// This or nothing.
    Exactly(T),
}

impl<T> Choice<T> {
    /// The user's choice, if there is one.
    pub fn explicit(self) -> Option<T> {
        match self {
            Self::Auto => None,
            Self::Exactly(value) => Some(value),
        }
    }
}

impl<T: FromStr<Err: fmt::Display>> FromStr for Choice<T> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        text.parse().map(Self::Exactly).map_err(|error| Error::Invalid(format!("{error}, or auto")))
    }
}

impl<T: fmt::Display> fmt::Display for Choice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Exactly(value) => value.fmt(f),
        }
    }
}

/// A device, and the way to reach it. It parses from a [`DeviceName`].
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// The device.
    pub device: DeviceName,
    /// `Auto` takes iommufd where it works and otherwise vfio, or phys for a drive bound for it.
    pub backend: Choice<BackendKind>,
    /// `Auto` takes the size that the drive was bound for, then 2 MiB, then 4 KiB.
    pub page_size: Choice<PageSize>,
    /// How long the drive can reach a buffer.
    pub protection: Protection,
    /// How long a command may take. Unless given, 30 s for I/O and 60 s for admin commands.
    pub timeout: Option<Duration>,
    /// How much buffer memory the program expects to need. `Auto` passes over hugepages if too few
    /// are free for it.
    pub expected_buffer_bytes: u64,
}

impl From<DeviceName> for Target {
    fn from(device: DeviceName) -> Self {
        Self {
            device,
            backend: Choice::Auto,
            page_size: Choice::Auto,
            protection: Protection::Static,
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
