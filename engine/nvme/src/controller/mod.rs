//! A controller that threads share: one that we drive ourselves, or one that the kernel keeps.

mod health;
mod kernel;
mod pci;
mod queues;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use vroom_dma::{
    Domain,
    backend::{Device, ProcessMemory},
};
use vroom_error::{Error, Result};
use vroom_spec::{RegisterDump, command::Command};

use self::kernel::KernelLink;
pub use self::{
    health::{Health, Shutdown},
    kernel::{KernelDevice, KernelObserver, KernelTransport},
    pci::{MAX_ADMIN_BYTES, host_memory_bytes},
};
pub(crate) use self::{
    pci::{AdminJob, PciLink, ResetOutcome, SessionGuard},
    queues::{Connection, QueueId},
};
use crate::{
    data_pointer::Policy,
    inventory::Inventory,
    namespace::{ControllerId, Namespace},
    options::{DataPointer, Options, ShadowDoorbells},
    quirks::Quirks,
    transport::{Data, Transport},
};

const IO_TIMEOUT: Duration = Duration::from_secs(30);
/// The limit is arbitrary, because the kernel maps any number of io_urings to its own queues.
const KERNEL_QUEUE_PAIRS: usize = 1024;

enum Link {
    Pci(Box<PciLink>),
    Kernel(KernelLink),
}

/// A running controller. If we drive it, the last owner to let go shuts it down.
pub struct Controller {
    /// The address space of users' buffers.
    pub domain: Domain,
    /// What it says of itself and its namespaces.
    pub inventory: Inventory,
    /// How it is driven.
    pub options: Options,
    /// How many I/O queue pairs can exist at once.
    pub queue_pairs: usize,
    /// How its shutdown went, once it has been dropped.
    pub shutdown: Shutdown,
    pub(crate) id: ControllerId,
    pub(crate) epoch: Arc<AtomicU64>,
    /// For rings and lists, which are always mapped.
    pub(crate) ring_domain: Domain,
    pub(crate) data_pointers: Policy,
    pub(crate) stray_completions: AtomicU64,
    free_queue_ids: Arc<Mutex<Vec<u16>>>,
    link: Link,
    /// Dropped last, when no command is left.
    kept: Vec<Box<dyn Send + Sync>>,
}

impl Controller {
    /// Takes `device` from whatever state it is in to ready. It must reach the memory of `domain`.
    pub fn start(
        device: Box<dyn Device>,
        quirks: Quirks,
        domain: Domain,
        options: &Options,
    ) -> Result<Self> {
        domain.ensure_supports(options.protection)?;
        let link = PciLink::start(device, quirks, &domain, options)?;
        let session = link.session.lock();
        let (inventory, shutdown) = (session.inventory.clone(), session.admin.shutdown.clone());
        drop(session);
        let sgl_alignment = inventory.controller.sgl_alignment().filter(|_| !quirks.forbids_sgl());
        let data_pointers = Policy::new(options.data_pointer, sgl_alignment)?;
        let epoch = link.epoch.clone();
        let controller =
            Self::new(Link::Pci(link.into()), inventory, data_pointers, domain, options);
        Ok(Self { epoch, shutdown, ..controller })
    }

    /// Uses a controller through the kernel's driver. `domain` must be one of `memory`.
    pub fn through_kernel(
        device: KernelDevice,
        quirks: Quirks,
        (memory, domain): (Arc<ProcessMemory>, Domain),
        options: &Options,
    ) -> Result<Self> {
        assert!(domain.is_of(&memory), "commands would name the wrong memory");
        domain.ensure_supports(options.protection)?;
        let link = KernelLink::new(device, memory, options)?;
        let inventory = link.read_inventory(quirks)?;
        let data_pointers = Policy::new(Some(DataPointer::Sgl), Some(4))?;
        let shutdown = link.shutdown.clone();
        let controller = Self::new(Link::Kernel(link), inventory, data_pointers, domain, options);
        Ok(Self { shutdown, ..controller })
    }

    fn new(
        link: Link,
        inventory: Inventory,
        data_pointers: Policy,
        domain: Domain,
        options: &Options,
    ) -> Self {
        let queue_pairs = match &link {
            Link::Pci(link) => link.queue_pairs,
            Link::Kernel(_) => KERNEL_QUEUE_PAIRS,
        };
        Self {
            domain: domain.for_buffers(options.protection),
            inventory,
            options: *options,
            queue_pairs,
            shutdown: Shutdown::default(),
            id: ControllerId::new(),
            epoch: Arc::default(),
            ring_domain: domain,
            data_pointers,
            stray_completions: 0.into(),
            free_queue_ids: Arc::new(Mutex::new((1..=queue_pairs as u16).rev().collect())),
            link,
            kept: Vec::new(),
        }
    }

    /// Keeps `value` until the controller and all its queues are gone.
    pub fn keep(&mut self, value: impl Send + Sync + 'static) {
        self.kept.push(Box::new(value));
    }

    pub(crate) fn pci(&self) -> Option<&PciLink> {
        if let Link::Pci(link) = &self.link { Some(link) } else { None }
    }

    pub(crate) fn io_timeout(&self) -> Duration {
        self.options.timeout.unwrap_or(IO_TIMEOUT)
    }

    /// Lets queues on the kernel backend have timeouts below the kernel's. A timeout there resets the
    /// controller, so nobody else may be using it.
    pub fn allow_short_timeouts(&self) {
        if let Link::Kernel(link) = &self.link {
            link.allows_short_timeouts.store(true, Ordering::Relaxed);
        }
    }

    /// The namespace with this ID or else the only one, for reading.
    pub fn namespace(&self, id: Option<u32>) -> Result<Namespace> {
        Namespace::new(self.id, &self.inventory, self.inventory.select(id)?)
    }

    /// The same, for writing as well.
    pub fn writable_namespace(&self, id: Option<u32>) -> Result<Namespace> {
        self.namespace(id).map(Namespace::writable)
    }

    /// How a command names one contiguous buffer of this size, unless the kernel chooses that.
    pub fn data_pointer(&self, bytes: usize) -> Option<DataPointer> {
        self.pci()
            .map(|_| self.data_pointers.for_bytes(bytes.min(self.inventory.max_command_bytes())))
    }

    /// Whether its I/O queues use shadow doorbells, unless the kernel chooses that.
    pub fn shadow_doorbells(&self) -> Option<ShadowDoorbells> {
        self.pci().map(PciLink::shadow_doorbells)
    }

    /// Fails, with the reason, unless its queues can sleep until an interrupt.
    pub fn enable_interrupts(&self) -> Result<()> {
        self.pci().map_or(Ok(()), |link| link.enable_interrupts().map(drop))
    }

    /// How many interrupts its queues have had, unless the kernel takes them.
    pub fn interrupts(&self) -> Option<u64> {
        self.pci().map(PciLink::interrupts)
    }

    /// Its registers, decoded. The kernel shows none.
    pub fn registers(&self) -> Vec<RegisterDump> {
        self.pci().map_or(Vec::new(), PciLink::registers)
    }

    /// Lends `work` the admin queue. If the controller fails meanwhile, it is reset.
    pub fn with_admin<T>(&self, work: impl FnOnce(&mut dyn Transport) -> Result<T>) -> Result<T> {
        match &self.link {
            Link::Pci(link) => link.with_admin(work),
            Link::Kernel(link) => work(&mut &link.device.admin),
        }
    }

    /// Runs Set Features now and, unless the drive saves the value, after each reset of our own.
    pub fn set_feature(&self, command: Command, data: &[u8]) -> Result<u32> {
        match &self.link {
            Link::Pci(link) => link.set_feature(command, data),
            Link::Kernel(link) => {
                (&link.device.admin).execute(&command, Data::to_drive(data), None)
            }
        }
    }

    /// Runs a command that may change namespaces. The handles to them all become void.
    pub fn change_namespaces<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Transport) -> Result<T>,
    ) -> Result<T> {
        self.id = ControllerId::new();
        // The list stays empty unless Identify succeeds afterwards, since any namespace may change.
        self.inventory.namespaces.clear();
        let (outcome, inventory) = match &self.link {
            Link::Pci(link) => link.change_namespaces(work)?,
            Link::Kernel(link) => {
                link.device.observer.forget_use();
                (work(&mut &link.device.admin), link.read_inventory(self.inventory.quirks)?)
            }
        };
        self.inventory = inventory;
        outcome
    }

    /// Resets the controller. Each queue then rebuilds itself, and sends again what was in flight.
    pub fn reset(&self) -> Result<()> {
        let unsupported =
            || Error::Unsupported("on the kernel backend, only the kernel resets the drive".into());
        self.pci().ok_or_else(unsupported)?.reset()
    }

    /// Its resets, timeouts and asynchronous events so far. On the kernel backend, the resets are the
    /// kernel's, and timeouts cannot be seen.
    pub fn health(&self) -> Health {
        let health = match &self.link {
            Link::Pci(link) => link.health(),
            Link::Kernel(link) => link.device.observer.health(),
        };
        Health { stray_completions: self.stray_completions.load(Ordering::Relaxed), ..health }
    }

    /// Runs one I/O command. On our own queues, its data is confined to memory of its own.
    pub fn pass_io(&self, command: &Command, data: Data, timeout: Option<Duration>) -> Result<u32> {
        match &self.link {
            Link::Pci(link) => {
                let id = self.take_queue_id()?;
                link.pass_io(id.number, command, data, timeout.unwrap_or(self.io_timeout()))
            }
            Link::Kernel(link) => {
                link.namespace(command.namespace_id)?.execute(command, data, timeout)
            }
        }
    }
}
