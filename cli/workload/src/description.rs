//! A drive as results name it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom::{Admin, BackendKind, DeviceName, Drive, units::format_size};

/// A drive, and what `auto` chose for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Description {
    pub device: String,
    pub model: String,
    pub serial: String,
    pub firmware: String,
    /// phys, vfio, iommufd, emulated or kernel.
    pub backend: String,
    /// In bytes; null if the buffers are not ours.
    pub page_size: Option<usize>,
}

const EMULATED: &str = "emulated";
const KERNEL: &str = "kernel";

impl Description {
    pub fn of(drive: &Drive, name: &DeviceName) -> Self {
        Self::of_admin(&drive.clone().into(), name)
    }

    pub fn of_admin(admin: &Admin, name: &DeviceName) -> Self {
        let (identity, drive) = (&admin.inventory().controller, admin.drive());
        let held = admin.holder().and_then(|holder| holder.greeting.drive.as_ref());
        let access = drive.map(|drive| (drive.backend(), drive.domain().page_size().bytes()));
        let access = access.or(held.map(|held| (held.backend, held.page_bytes)));
        let backend = |(backend, _)| Self::backend_name(backend);
        Self {
            device: admin.function().map_or(name.to_string(), |real| real.address().to_string()),
            model: identity.model(),
            serial: identity.serial(),
            firmware: identity.firmware(),
            backend: access.map_or(KERNEL.into(), backend),
            page_size: access.map(|(_, bytes)| bytes),
        }
    }

    pub(crate) fn backend_name(backend: Option<vroom::BackendKind>) -> String {
        backend.map_or(EMULATED.into(), |backend| backend.to_string())
    }

    pub fn is_emulated(&self) -> bool {
        self.backend == EMULATED
    }

    pub fn is_held_by_kernel(&self) -> bool {
        self.backend == KERNEL
    }

    pub fn access(&self) -> String {
        match self.page_size.filter(|_| !self.is_held_by_kernel()) {
            Some(bytes) => format!("{}, {} pages", self.backend, format_size(bytes as u64)),
            None => "through the kernel's driver".into(),
        }
    }
}

/// How a drive's queues work, with what `auto` chose. Each is null where the kernel or SPDK chooses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QueueChoices {
    /// poll, interrupt or hybrid.
    pub completion: Option<String>,
    /// prp or sgl, for the workload's size of I/O.
    pub data_pointer: Option<String>,
    /// host or cmb.
    pub sq_memory: Option<String>,
    /// on or off.
    pub shadow_doorbells: Option<String>,
    /// host or controller, on a namespace that has protection information.
    pub pi_mode: Option<String>,
}

/// What vroom 0.1.0 did, whose results lack these.
impl Default for QueueChoices {
    fn default() -> Self {
        let [completion, data_pointer, sq_memory, shadow_doorbells] =
            ["poll", "prp", "host", "off"].map(|word| Some(word.into()));
        Self { completion, data_pointer, sq_memory, shadow_doorbells, pi_mode: None }
    }
}

impl QueueChoices {
    /// Without a drive, another driver does the I/O.
    pub fn of(drive: Option<&Drive>, io_bytes: u64) -> Self {
        let ours = drive.filter(|drive| drive.backend() != Some(BackendKind::Kernel));
        Self {
            completion: drive.map(|drive| drive.completion_mode().to_string()),
            data_pointer: ours.and_then(|it| Some(it.data_pointer(io_bytes as usize)?.to_string())),
            sq_memory: ours.map(|drive| drive.sq_memory().to_string()),
            shadow_doorbells: ours.and_then(|it| Some(it.shadow_doorbells()?.to_string())),
            pi_mode: drive.and_then(|it| Some(it.namespace().ok()?.pi_mode()?.to_string())),
        }
    }

    /// Each by its key in a profile.
    pub fn by_key(&self) -> [(&'static str, Option<&str>); 5] {
        [
            ("completion", &self.completion),
            ("data_pointer", &self.data_pointer),
            ("sq_memory", &self.sq_memory),
            ("shadow_doorbells", &self.shadow_doorbells),
            ("pi_mode", &self.pi_mode),
        ]
        .map(|(key, value)| (key, value.as_deref()))
    }
}
