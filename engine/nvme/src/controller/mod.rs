//! A controller that threads share. The last owner to let go shuts it down.
//!
//! Every reset starts a new *epoch*. The thread that resets touches no other thread's queue: each
//! queue notices that the epoch has moved on, and rebuilds itself.

mod admin_queue;
mod bounded;
mod cmb;
mod command_queue;
mod hardware;
mod health;
mod host_memory;
mod io_queues;
mod jobs;
mod session;
mod shadow_doorbells;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use vroom_dma::{Domain, backend::Device};
use vroom_error::{Error, Result};
use vroom_spec::{PAGE_BYTES, RegisterDump, Status, command::Command, register_fields};

pub use self::{
    admin_queue::Shutdown, bounded::MAX_BYTES as MAX_ADMIN_BYTES, health::Health,
    host_memory::host_memory_bytes,
};
use self::{
    cmb::Cmb, command_queue::CommandQueue, hardware::Hardware, io_queues::IoSetup,
    jobs::SessionLock, session::Session,
};
pub(crate) use self::{
    io_queues::QueueResources,
    jobs::{Job, SessionGuard},
    session::ResetOutcome,
};
use crate::{
    data_pointer::Policy,
    inventory::Inventory,
    namespace::{ControllerId, Namespace},
    options::{DataPointer, Options, ShadowDoorbells, SqMemory},
    quirks::Quirks,
    task::block_on,
    transport::{Data, Transport},
};

const IO_TIMEOUT: Duration = Duration::from_secs(30);
const ADMIN_TIMEOUT: Duration = Duration::from_secs(60);

/// A running controller.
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
    pub(crate) session: SessionLock,
    pub(crate) hardware: Arc<Hardware>,
    /// For rings and lists, which are always mapped.
    pub(crate) ring_domain: Domain,
    pub(crate) data_pointers: Policy,
    pub(crate) stray_completions: AtomicU64,
    wants_shadow_doorbells: bool,
    cmb: Option<Arc<Cmb>>,
    /// Taken before the session.
    io_setup: Mutex<IoSetup>,
    free_queue_ids: Arc<Mutex<Vec<u16>>>,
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
        let hardware = Arc::new(Hardware::new(device, quirks)?);
        let timeout = options.timeout.unwrap_or(ADMIN_TIMEOUT);
        let mut session = block_on(Session::start(&hardware, &domain, timeout))?;
        session.cmb =
            (options.sq_memory == SqMemory::Cmb).then(|| Cmb::open(&hardware)).transpose()?;

        let identity = &session.inventory.controller;
        let sgl_alignment = identity.sgl_alignment().filter(|_| !quirks.forbids_sgl());
        // Their page must hold the doorbells of every queue.
        let shadowed_pairs =
            (PAGE_BYTES / (2 * hardware.capabilities.doorbell_stride())).saturating_sub(1);
        let is_offered = identity.has_doorbell_buffer_config() && shadowed_pairs > 0;
        if options.shadow_doorbells == Some(ShadowDoorbells::On) && !is_offered {
            let cause = "the controller does not offer shadow doorbells";
            return Err(Error::not_ready(cause, "leave them on auto"));
        }
        let wants_shadow_doorbells =
            is_offered && options.shadow_doorbells != Some(ShadowDoorbells::Off);
        let limit = if wants_shadow_doorbells { shadowed_pairs as u16 } else { u16::MAX };
        let queue_pairs = session.queue_pairs.min(limit);
        Ok(Self {
            domain: domain.for_buffers(options.protection),
            inventory: session.inventory.clone(),
            options: *options,
            queue_pairs: queue_pairs.into(),
            shutdown: session.admin.shutdown.clone(),
            id: ControllerId::new(),
            epoch: session.epoch.clone(),
            hardware,
            ring_domain: domain,
            data_pointers: Policy::new(options.data_pointer, sgl_alignment)?,
            stray_completions: 0.into(),
            wants_shadow_doorbells,
            cmb: session.cmb.clone(),
            io_setup: Mutex::default(),
            free_queue_ids: Arc::new(Mutex::new((1..=queue_pairs).rev().collect())),
            session: SessionLock::new(session),
        })
    }

    /// The namespace with this ID or else the only one, for reading.
    pub fn namespace(&self, id: Option<u32>) -> Result<Namespace> {
        Namespace::new(self.id, &self.inventory, self.inventory.select(id)?)
    }

    /// The same, for writing as well.
    pub fn writable_namespace(&self, id: Option<u32>) -> Result<Namespace> {
        Ok(Namespace { is_writable: true, ..self.namespace(id)? })
    }

    /// How a command names one contiguous buffer of this size.
    pub fn data_pointer(&self, bytes: usize) -> DataPointer {
        self.data_pointers.for_bytes(bytes.min(self.inventory.max_command_bytes()))
    }

    /// Its registers, decoded.
    pub fn registers(&self) -> Vec<RegisterDump> {
        // Some drives must not be read in the middle of a reset.
        let _session = self.session.lock();
        let has_crto = self.hardware.capabilities.has_ready_timeout_register();
        register_fields::dump(|offset| self.hardware.read(offset), has_crto)
    }

    pub(crate) fn io_timeout(&self) -> Duration {
        self.options.timeout.unwrap_or(IO_TIMEOUT)
    }

    /// Does admin work. If the controller fails meanwhile, it is reset, and the work is not redone.
    fn in_session<T>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let mut session = self.session.lock();
        block_on(session.begin())?;
        let outcome = work(&mut session);
        block_on(session.end(outcome))
    }

    /// Lends `work` the admin queue. If the controller fails meanwhile, it is reset.
    pub fn with_admin<T>(&self, work: impl FnOnce(&mut dyn Transport) -> Result<T>) -> Result<T> {
        self.in_session(|session| work(&mut session.admin))
    }

    /// Runs Set Features, now and after each of our resets.
    pub fn set_feature(&self, command: Command) -> Result<u32> {
        self.in_session(|session| {
            session.admin.run(&command).inspect(|_| session.remember(command))
        })
    }

    /// Runs a command that may change namespaces. The handles to them all become void.
    pub fn change_namespaces<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Transport) -> Result<T>,
    ) -> Result<T> {
        self.id = ControllerId::new();
        // Unless they can be read anew, none of them can be trusted.
        self.inventory.namespaces.clear();
        let (outcome, inventory) = self.in_session(|session| match work(&mut session.admin) {
            outcome @ (Ok(_) | Err(Error::Command { .. })) => {
                session.inventory = block_on(session.read_inventory())?;
                Ok((outcome, session.inventory.clone()))
            }
            Err(error) => Err(error),
        })?;
        self.inventory = inventory;
        outcome
    }

    /// Resets the controller. Each queue then rebuilds itself, and sends again what was in flight.
    pub fn reset(&self) -> Result<()> {
        // A reset that another thread finishes while we wait serves as well.
        let epoch = self.epoch.load(Ordering::Relaxed);
        let mut session = self.session.lock();
        block_on(session.reset(epoch));
        session.health.failure.as_ref().map_or(Ok(()), |why| {
            Err(Error::Protocol(format!("it did not come back from a reset: {why}")))
        })
    }

    /// Whether it was given up, and never confirmed that it has stopped.
    pub(crate) fn is_out_of_control(&self) -> bool {
        self.session.lock().admin.is_out_of_control()
    }

    /// Its resets, timeouts and asynchronous events so far.
    pub fn health(&self) -> Health {
        let mut session = self.session.lock();
        // What goes wrong while collecting events shows in the result.
        let _ = block_on(session.begin());
        let stray_completions = self.stray_completions.load(Ordering::Relaxed);
        Health { stray_completions, ..session.health.clone() }
    }

    /// Runs one command on an I/O queue of its own, with its data confined to memory of its own.
    pub fn pass_io(&self, command: &Command, data: Data, timeout: Option<Duration>) -> Result<u32> {
        let (resources, rings) = self.reserve_queues(2)?;
        let mut queue = CommandQueue::new(rings, &self.ring_domain)?;
        let outcome = self.create_queues(&resources, &mut queue.rings).and_then(|epoch| {
            let timeout = timeout.unwrap_or(self.io_timeout());
            let outcome = self.in_session(|session| match session.epoch() == epoch {
                true => block_on(queue.execute(&self.hardware, command, data, timeout)),
                false => Err(Error::Command { what: command.name.into(), status: Status::RESET }),
            });
            self.delete_queues(epoch, resources.id, &mut queue.rings);
            outcome
        });
        if self.is_out_of_control() {
            queue.leak();
        }
        outcome
    }
}
