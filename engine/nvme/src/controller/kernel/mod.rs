//! A controller that the kernel's driver keeps, reached by passthrough.
//!
//! It uses the same queue pairs as a controller that we drive, so requests are checked, split and
//! retried by the same code. Only their doorbells lead to an [io_uring](uring), and not to
//! registers.

mod ioctl;
mod permission;
mod registered;
mod stable_ring;
mod uring;

use std::{
    os::fd::OwnedFd,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use vroom_dma::backend::ProcessMemory;
use vroom_error::{Error, Problem, Result};

pub use self::{ioctl::KernelTransport, uring::Uring};
use super::health::{Health, Shutdown};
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
    /// How long the kernel lets its own I/O take.
    pub io_timeout: Duration,
    /// A file that each io_uring keeps open until its last command has completed, even if this
    /// process is killed before that.
    pub kept_open: OwnedFd,
    /// What sees the kernel's own doings.
    pub observer: Arc<dyn KernelObserver>,
}

/// Sees what the kernel does to a controller, which passthrough does not tell us.
pub trait KernelObserver: Send + Sync {
    /// False once the namespace is no longer as it was identified. This is asked for each command.
    fn may_use(&self, namespace_id: u32) -> bool;

    /// What has happened up to now. It is a failure if a namespace has changed that was used.
    fn health(&self) -> Health;

    /// Call this before we change namespaces ourselves, so that this counts as no failure.
    fn forget_use(&self);

    /// Takes the namespaces as they are now, just before they are identified anew.
    fn accept_namespaces(&self);
}

pub struct KernelLink {
    pub device: KernelDevice,
    memory: Arc<ProcessMemory>,
    timeout: Option<Duration>,
    /// Whether a queue may have a timeout below the kernel's.
    pub allows_short_timeouts: Arc<AtomicBool>,
    pub shutdown: Shutdown,
}

impl KernelLink {
    pub fn new(
        device: KernelDevice,
        memory: Arc<ProcessMemory>,
        options: &Options,
    ) -> Result<Self> {
        options.ensure_kernel_can_honour()?;
        Ok(Self {
            device,
            memory,
            timeout: options.timeout,
            allows_short_timeouts: Arc::default(),
            shutdown: Shutdown::default(),
        })
    }

    pub fn read_inventory(&self, quirks: Quirks) -> Result<Inventory> {
        self.device.observer.accept_namespaces();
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

/// The last commands may have run after a change that had not been seen yet.
impl Drop for KernelLink {
    fn drop(&mut self) {
        if let Some(cause) = self.device.observer.health().failure {
            let fix = "do not rely on what was read or measured; run it again while nobody else changes the drive";
            self.shutdown.report(Error::Kernel(Problem::new(cause, fix)));
        }
    }
}

const NO_NODE: &str = "the kernel has no /dev/ng node for it; use Linux 6.1 or later with the machine's own /dev, or bind the drive";
