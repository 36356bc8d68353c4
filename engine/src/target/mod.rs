//! Which device to open, and with which options. Every front end uses this same description.

mod declare;
#[cfg(feature = "emulator")]
mod emulator_settings;
mod name;
pub(crate) mod options;
mod settings;

use std::str::FromStr;

use crate::{Error, Result};

pub use name::{DeviceName, Location};
pub use options::Target;

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse::<DeviceName>().map(Self::from)
    }
}
