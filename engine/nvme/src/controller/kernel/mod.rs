//! A controller that stays bound to the kernel's driver, and is reached by passthrough.
//!
//! This backend uses the same queue pairs as a controller that we drive, so the same code checks,
//! splits and retries requests. The only difference is that the doorbells lead to an
//! [io_uring](uring) instead of registers.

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
    events::EventLog,
    inventory::{HostLimits, Inventory},
    options::Options,
    quirks::Quirks,
};

/// The device nodes and limits that the kernel's driver provides for one controller.
pub struct KernelDevice {
    /// The controller's character device, `/dev/nvmeN`.
    pub admin: KernelTransport,
    /// The ID and the generic character device (`/dev/ngXnY`) of each namespace that has such a
    /// device.
    pub namespaces: Vec<(u32, KernelTransport)>,
    /// The kernel's limits on a single command.
    pub limits: HostLimits,
    /// Whether the kernel has set up poll queues for the controller.
    pub has_polled_queues: bool,
    /// Whether the device nodes belong to a multipath subsystem, which can temporarily have no path
    /// to the drive.
    pub is_multipath: bool,
    /// The kernel's timeout for its own I/O commands.
    pub io_timeout: Duration,
    /// A file that each io_uring keeps open until its last command has completed, even if this
    /// process is killed before that.
    pub kept_open: OwnedFd,
    /// Reports the kernel's resets of the controller, and changes to its namespaces.
    pub observer: Arc<dyn KernelObserver>,
}

/// Watches for the resets and namespace changes that passthrough commands do not reveal.
pub trait KernelObserver: Send + Sync {
    /// False once the namespace has changed since we identified it. This is called for every
    /// command.
    fn may_use(&self, namespace_id: u32) -> bool;

    /// The controller's health so far. A change to a namespace that we have used counts as a
    /// failure.
    fn health(&self) -> Health;

    /// The log in which the observer records resets, changes of path and asynchronous events.
    fn events(&self) -> EventLog;

    /// Forgets which namespaces we have used. Call this before we change namespaces ourselves, so
    /// that our own change does not count as a failure.
    fn forget_use(&self);

    /// Makes the namespaces' current state the baseline for detecting changes. Call this just
    /// before identifying them again.
    fn accept_namespaces(&self);
}

pub struct KernelLink {
    pub device: KernelDevice,
    memory: Arc<ProcessMemory>,
    timeout: Option<Duration>,
    /// Whether a queue may have a timeout that is shorter than the kernel's own I/O timeout.
    pub allows_short_timeouts: Arc<AtomicBool>,
    pub shutdown: Shutdown,
}

impl KernelLink {
    pub fn new(
        mut device: KernelDevice,
        memory: Arc<ProcessMemory>,
        options: &Options,
    ) -> Result<Self> {
        options.ensure_kernel_can_honour()?;
        let events = device.observer.events();
        device.admin.events = events.clone();
        for (_, node) in &mut device.namespaces {
            node.events = events.clone();
        }
        Ok(Self {
            device,
            memory,
            timeout: options.timeout,
            allows_short_timeouts: Arc::default(),
            shutdown: Shutdown::recording_to(events),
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

/// Checks the health one last time, because the final commands may have run after a namespace
/// change that the observer had not yet noticed.
impl Drop for KernelLink {
    fn drop(&mut self) {
        if let Some(cause) = self.device.observer.health().failure {
            let fix = "do not rely on what was read or measured; run it again while nobody else changes the drive";
            self.shutdown.report(Error::Kernel(Problem::new(cause, fix)));
        }
    }
}

const NO_NODE: &str = "the kernel has no /dev/ng node for it; use Linux 6.1 or later with the machine's own /dev, or bind the drive";
