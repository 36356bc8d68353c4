//! A drive as results name it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom::{Admin, DeviceName, Drive, units::format_size};

/// A drive, and what `auto` chose for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Description {
    pub device: String,
    pub model: String,
    pub serial: String,
    pub firmware: String,
    /// phys, vfio, iommufd, emulated or kernel.
    pub backend: String,
    /// In bytes; null if the kernel holds the drive.
    pub page_size: Option<usize>,
}

const EMULATED: &str = "emulated";

impl Description {
    pub fn of(drive: &Drive, name: &DeviceName) -> Self {
        Self::of_admin(&drive.clone().into(), name)
    }

    pub fn of_admin(admin: &Admin, name: &DeviceName) -> Self {
        let (identity, drive) = (&admin.inventory().controller, admin.drive());
        let backend =
            |drive: &Drive| drive.backend().map_or(EMULATED.into(), |backend| backend.to_string());
        Self {
            device: admin.function().map_or(name.to_string(), |real| real.address().to_string()),
            model: identity.model(),
            serial: identity.serial(),
            firmware: identity.firmware(),
            backend: drive.map_or("kernel".into(), backend),
            page_size: drive.map(|drive| drive.domain().page_size().bytes()),
        }
    }

    pub fn is_emulated(&self) -> bool {
        self.backend == EMULATED
    }

    pub fn access(&self) -> String {
        match self.page_size {
            Some(bytes) => format!("{}, {} pages", self.backend, format_size(bytes as u64)),
            None => "through the kernel's driver".into(),
        }
    }
}
