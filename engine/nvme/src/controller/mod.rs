//! A controller that threads share, and its recovery. The last owner to let go shuts it down.
//!
//! Every reset starts a new *epoch*. The thread that resets touches no other thread's queue: each
//! queue notices that the epoch has moved on, and rebuilds itself.

mod admin_queue;
mod bounded;
mod hardware;
mod host_memory;
mod session;
mod slow_queue;

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, TryLockError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use vroom_dma::{Domain, backend::Device, protection::Protection};
use vroom_error::{Error, Result};
use vroom_spec::{RegisterDump, Status, command::Command, register_fields};

use self::{hardware::Hardware, session::Session, slow_queue::SlowQueue};
use crate::{
    inventory::Inventory,
    namespace::{ControllerId, Namespace},
    quirks::Quirks,
    ring::Rings,
    transport::{Data, Transport},
};

pub use self::{
    admin_queue::Shutdown, bounded::MAX_BYTES as MAX_ADMIN_BYTES, host_memory::host_memory_bytes,
    session::Health,
};

const IO_TIMEOUT: Duration = Duration::from_secs(30);
const ADMIN_TIMEOUT: Duration = Duration::from_secs(60);
const QUEUE_CREATION_RETRIES: usize = 4;

/// How to drive a controller.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// How long the drive can reach a buffer.
    pub protection: Protection,
    /// How long a command may take. Unless given, 30 s for I/O and 60 s for admin commands.
    pub timeout: Option<Duration>,
}

pub struct Controller {
    epoch: AtomicU64,
    pub id: ControllerId,
    pub hardware: Arc<Hardware>,
    /// For rings and lists, which are always mapped.
    pub ring_domain: Domain,
    /// For users' buffers.
    pub domain: Domain,
    pub protection: Protection,
    pub io_timeout: Duration,
    pub inventory: Inventory,
    pub queue_pairs: usize,
    pub stray_completions: AtomicU64,
    pub shutdown: Shutdown,
    state: Mutex<State>,
    free_queue_ids: Mutex<Vec<u16>>,
}

struct State {
    session: Session,
    /// The last epoch that ended with a fatal status.
    last_fatal_epoch: Option<u64>,
    /// Set once the controller has been given up.
    death: Option<Status>,
}

/// What became of the commands of an earlier epoch.
pub enum Aftermath {
    /// They are gone, and can be sent again.
    Reset,
    /// They have failed, and the controller works again.
    Failed,
    /// Nothing will work again. Unless it has stopped, the controller may still use their memory.
    Dead { status: Status, has_stopped: bool },
}

impl Controller {
    pub fn start(
        device: Box<dyn Device>,
        quirks: Quirks,
        domain: Domain,
        options: &Options,
    ) -> Result<Self> {
        domain.ensure_supports(options.protection)?;
        let hardware = Arc::new(Hardware::new(device, quirks)?);
        let session = Session::start(&hardware, &domain, options.timeout.unwrap_or(ADMIN_TIMEOUT))?;
        Ok(Self {
            epoch: 0.into(),
            id: ControllerId::new(),
            hardware,
            domain: domain.for_buffers(options.protection),
            ring_domain: domain,
            protection: options.protection,
            io_timeout: options.timeout.unwrap_or(IO_TIMEOUT),
            inventory: session.inventory.clone(),
            queue_pairs: session.queue_pairs.into(),
            stray_completions: 0.into(),
            shutdown: session.admin.shutdown.clone(),
            free_queue_ids: Mutex::new((1..=session.queue_pairs).rev().collect()),
            state: Mutex::new(State { session, last_fatal_epoch: None, death: None }),
        })
    }

    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Relaxed)
    }

    /// The namespace with this ID or else the only one, for reading.
    pub fn namespace(&self, id: Option<u32>) -> Result<Namespace> {
        Namespace::new(self.id, &self.inventory, self.inventory.select(id)?)
    }

    /// The same, for writing as well.
    pub fn writable_namespace(&self, id: Option<u32>) -> Result<Namespace> {
        Ok(Namespace { is_writable: true, ..self.namespace(id)? })
    }

    /// Its registers, decoded.
    pub fn registers(&self) -> Vec<RegisterDump> {
        let hardware = &self.hardware;
        let has_crto = hardware.capabilities.has_ready_timeout_register();
        register_fields::dump(|offset| hardware.read(offset), has_crto)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does admin work. If the controller fails meanwhile, it is reset, and the work is not redone.
    fn in_session<T>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        self.in_session_of(&mut self.state(), work)
    }

    fn in_session_of<T>(
        &self,
        state: &mut State,
        work: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        match state.death {
            Some(Status::REMOVED) => return Err(Error::Removed),
            Some(_) => return Err(Error::Fatal),
            None => {}
        }
        let collected = state.session.collect_events();
        let lost_an_event = collected.is_err();
        collected.and_then(|()| work(&mut state.session)).inspect_err(|cause| {
            if lost_an_event
                || matches!(
                    cause,
                    Error::Timeout { .. } | Error::Fatal | Error::Removed | Error::Protocol(_)
                )
            {
                self.recover(state, matches!(cause, Error::Fatal));
            }
        })
    }

    /// Looks for asynchronous events, unless another thread has the admin queue. One of them may
    /// say that a namespace has changed, and then I/O must stop.
    pub fn try_collect_events(&self) {
        if let Ok(mut state) = self.state.try_lock() {
            // A failure leads to a reset, which every queue notices.
            let _ = self.in_session_of(&mut state, |_| Ok(()));
        }
    }

    fn recover(&self, state: &mut State, was_fatal: bool) {
        // First, so that other threads stop ringing doorbells that are about to go.
        let ended = self.epoch.fetch_add(1, Ordering::SeqCst);
        state.last_fatal_epoch = was_fatal.then_some(ended).or(state.last_fatal_epoch);
        if let Err(error) = state.session.restart() {
            state.death =
                Some(if matches!(error, Error::Removed) { Status::REMOVED } else { Status::FATAL });
            state.session.health.failure = Some(error.to_string());
            state.session.admin.stop();
        }
    }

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
                session.inventory = session.read_inventory()?;
                Ok((outcome, session.inventory.clone()))
            }
            Err(error) => Err(error),
        })?;
        self.inventory = inventory;
        outcome
    }

    /// Resets the controller, unless that has happened since `epoch`.
    pub fn reset(&self, epoch: u64) -> Result<()> {
        let state = &mut *self.state();
        if self.epoch() == epoch && state.death.is_none() {
            self.recover(state, matches!(self.hardware.check(), Err(Error::Fatal)));
        }
        let failure = state.session.health.failure.as_ref();
        failure.map_or(Ok(()), |why| {
            Err(Error::Protocol(format!("it did not come back from a reset: {why}")))
        })
    }

    /// Asks the controller to give up a command of `epoch`. Only its completion says that it has.
    pub fn abort(&self, epoch: u64, queue_id: u16, command_id: u16, timeout: Duration) {
        // A refusal leaves the command to the reset that comes next, and a failure is one.
        let _ = self.in_session(|session| {
            session.health.timeouts += 1;
            let command = Command::abort(queue_id, command_id);
            let abort = || session.admin.execute(&command, Data::None, Some(timeout));
            (self.epoch() == epoch).then(abort).transpose()
        });
    }

    /// What became of the commands of `epoch`, or none while another thread is still finding out.
    pub fn try_aftermath(&self, epoch: u64) -> Option<Aftermath> {
        let mut state = match self.state.try_lock() {
            Err(TryLockError::WouldBlock) => return None,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Ok(state) => state,
        };
        Some(match state.death {
            Some(status) => Aftermath::Dead { status, has_stopped: state.session.admin.stop() },
            None if state.last_fatal_epoch >= Some(epoch) => Aftermath::Failed,
            None => Aftermath::Reset,
        })
    }

    /// Whether it was given up, and never confirmed that it has stopped.
    pub fn is_out_of_control(&self) -> bool {
        let state = &mut *self.state();
        state.death.is_some() && !state.session.admin.stop()
    }

    pub fn health(&self) -> Health {
        // What goes wrong while collecting events shows in the result.
        let _ = self.in_session(|_| Ok(()));
        let stray_completions = self.stray_completions.load(Ordering::Relaxed);
        Health { stray_completions, ..self.state().session.health.clone() }
    }

    pub fn take_queue_id(&self) -> Result<u16> {
        self.free_queue_ids.lock().unwrap().pop().ok_or_else(|| match self.queue_pairs {
            0 => Error::Unsupported("the controller grants no I/O queues".into()),
            limit => Error::invalid(
                format!("all {limit} of the controller's I/O queue pairs are in use"),
                "use fewer jobs or threads",
            ),
        })
    }

    pub fn return_queue_id(&self, id: u16) {
        self.free_queue_ids.lock().unwrap().push(id);
    }

    /// Returns the epoch in which the queues exist. After a failure, the controller has forgotten
    /// the rings, or is out of control.
    pub fn create_queues(&self, id: u16, rings: &Rings) -> Result<u64> {
        let attempt = || {
            self.in_session(|session| {
                session.create_queues(id, rings, &self.ring_domain).map(|()| self.epoch())
            })
        };
        // Another queue's trouble can come between, and the reset that follows mends it.
        let is_final = |outcome: &_| !matches!(outcome, Err(Error::Fatal | Error::Timeout { .. }));
        (0..QUEUE_CREATION_RETRIES).map(|_| attempt()).find(is_final).unwrap_or_else(attempt)
    }

    /// Afterwards, the controller has forgotten the queues of `epoch`, or is out of control.
    pub fn delete_queues(&self, epoch: u64, id: u16, rings: &mut Rings) {
        // Any failure has led to a reset.
        let _ = self.in_session(|session| {
            if self.epoch() != epoch {
                return Ok(());
            }
            self.hardware.check()?;
            rings.completions.acknowledge();
            session.delete_queues(id)
        });
    }

    /// Runs one command of any kind on an I/O queue of its own.
    pub fn pass_io(&self, command: &Command, data: Data, timeout: Option<Duration>) -> Result<u32> {
        let id = self.take_queue_id()?;
        let run = || {
            let mut queue = SlowQueue::new(
                Rings::new(&self.ring_domain, 2, self.hardware.doorbells(id)?)?,
                &self.ring_domain,
            );
            let outcome = self.create_queues(id, &queue.rings).and_then(|epoch| {
                let timeout = timeout.unwrap_or(self.io_timeout);
                let outcome = self.in_session(|_| match self.epoch() == epoch {
                    true => queue.execute(&self.hardware, command, data, timeout),
                    false => {
                        Err(Error::Command { what: command.name.into(), status: Status::RESET })
                    }
                });
                self.delete_queues(epoch, id, &mut queue.rings);
                outcome
            });
            if self.is_out_of_control() {
                queue.rings.leak();
                std::mem::forget(std::mem::take(&mut queue.stranded));
            }
            outcome
        };
        let outcome = run();
        self.return_queue_id(id);
        outcome
    }
}
