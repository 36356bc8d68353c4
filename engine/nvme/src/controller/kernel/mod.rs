//! A controller that the kernel's driver keeps, reached by passthrough.
//!
//! It uses the same queue pairs as a controller that we drive, so requests are checked, split and
//! retried by the same code. Only their doorbells lead to an [io_uring](uring), and not to
//! registers.

mod ioctl;
mod registered;
mod uring;

use std::{sync::Arc, time::Duration};

use vroom_dma::backend::ProcessMemory;
use vroom_error::{Error, Result};

pub use self::{ioctl::KernelTransport, uring::Uring};
use crate::{
    inventory::{HostLimits, Inventory},
    options::Options,
    quirks::Quirks,
};

/// What the kernel's driver offers of a controller.
pub struct KernelDevice {
    /// The controller's own node.
    pub admin: KernelTransport,
    /// The generic node of each namespace that has one, by ID.
    pub namespaces: Vec<(u32, KernelTransport)>,
    /// What the kernel lets one command do.
    pub limits: HostLimits,
    /// Whether the kernel has queues without interrupts for it.
    pub has_polled_queues: bool,
    /// Whether the nodes stand for a multipath subsystem, which can be without a path for a while.
    pub is_multipath: bool,
}

pub struct KernelLink {
    pub device: KernelDevice,
    memory: Arc<ProcessMemory>,
    timeout: Option<Duration>,
}

impl KernelLink {
    pub fn new(
        device: KernelDevice,
        memory: Arc<ProcessMemory>,
        options: &Options,
    ) -> Result<Self> {
        options.ensure_kernel_can_honour()?;
        Ok(Self { device, memory, timeout: options.timeout })
    }

    pub fn read_inventory(&self, quirks: Quirks) -> Result<Inventory> {
        let mut inventory = Inventory::read(&mut &self.device.admin, quirks)?;
        inventory.host_limits = self.device.limits;
        for info in &mut inventory.namespaces {
            if self.namespace(info.id).is_err() {
                info.unsupported.get_or_insert_with(|| NO_NODE.into());
            }
        }
        Ok(inventory)
    }

    pub fn namespace(&self, id: u32) -> Result<&KernelTransport> {
        let found = self.device.namespaces.iter().find(|(known, _)| *known == id);
        found
            .map(|(_, node)| node)
            .ok_or_else(|| Error::Unsupported(format!("cannot use namespace {id}: {NO_NODE}")))
    }
}

const NO_NODE: &str = "the kernel has no /dev/ng node for it; use Linux 6.1 or later with the machine's own /dev, or bind the drive";
