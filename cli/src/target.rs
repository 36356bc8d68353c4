//! The flags that say how to reach a drive, and the description of one in results.

use std::path::PathBuf;

use serde::Serialize;
use vroom::{
    BackendKind, Choice, DeviceName, Drive, DriveSet, PageSize, ProfileTarget, Result, Target,
    units::format_size,
};

use crate::output;

#[derive(clap::Args, Clone)]
pub struct AccessArgs {
    /// auto, phys, vfio or iommufd [default: auto]
    #[arg(long)]
    backend: Option<Choice<BackendKind>>,
    /// auto, 4k, 2m or 1g [default: auto]
    #[arg(long, value_name = "SIZE")]
    page_size: Option<Choice<PageSize>>,
}

#[derive(clap::Args, Clone)]
pub struct TargetArgs {
    #[command(flatten)]
    access: AccessArgs,
    /// Take the device, backend and page size from this profile; flags override it
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
}

/// The flags and the profile together.
pub struct Selection {
    pub devices: Vec<DeviceName>,
    pub backend: Choice<BackendKind>,
    pub page_size: Choice<PageSize>,
}

impl AccessArgs {
    pub fn select(&self, devices: impl Into<Vec<DeviceName>>) -> Selection {
        let (backend, page_size) =
            (self.backend.unwrap_or_default(), self.page_size.unwrap_or_default());
        Selection { devices: devices.into(), backend, page_size }
    }
}

impl TargetArgs {
    pub fn select(&self, named: impl IntoIterator<Item = DeviceName>) -> Result<Selection> {
        let profile = self.profile.as_deref().map(ProfileTarget::load).transpose()?;
        let profile = profile.unwrap_or_default();
        let named: Vec<_> = named.into_iter().collect();
        Ok(Selection {
            devices: if named.is_empty() { profile.device } else { named },
            backend: self.access.backend.unwrap_or(profile.backend.0),
            page_size: self.access.page_size.unwrap_or(profile.page_size.0),
        })
    }
}

impl Selection {
    /// Nothing ever picks a real drive by itself.
    pub fn or_emulator(mut self) -> Result<Self> {
        if self.devices.is_empty() {
            output::diagnostic(
                "No device was named, so this is the built-in emulator, not a drive.",
            );
            self.devices.push("emu".parse()?);
        }
        Ok(self)
    }

    /// Opens the devices in one DMA domain.
    pub fn open(&self, expected_buffer_bytes: u64) -> Result<Vec<Drive>> {
        let Self { backend, page_size, .. } = *self;
        let mut set = DriveSet::new();
        let open = |device: &DeviceName| {
            set.open(&Target { device: device.clone(), backend, page_size, expected_buffer_bytes })
        };
        self.devices.iter().map(open).collect()
    }
}

/// A drive, and what `auto` chose for it.
#[derive(Clone, Serialize)]
pub struct Description {
    pub device: String,
    pub model: String,
    pub serial: String,
    pub firmware: String,
    pub backend: String,
    pub page_size: usize,
}

const EMULATED: &str = "emulated";

impl Description {
    pub fn of(drive: &Drive, name: &DeviceName) -> Self {
        let identity = &drive.inventory().controller;
        Self {
            device: drive.function().map_or(name.to_string(), |real| real.address().to_string()),
            model: identity.model(),
            serial: identity.serial(),
            firmware: identity.firmware(),
            backend: drive.backend().map_or(EMULATED.into(), |backend| backend.to_string()),
            page_size: drive.domain().page_size().bytes(),
        }
    }

    pub fn is_emulated(&self) -> bool {
        self.backend == EMULATED
    }

    pub fn access(&self) -> String {
        format!("{}, {} pages", self.backend, format_size(self.page_size as u64))
    }
}
