//! The admin lock, which guards a controller's session, and the admin jobs that a queue starts
//! while it holds that lock.
//!
//! A queue's `poll` must not wait. So when `poll` needs admin work, it starts a job and returns at
//! once. The job owns the session until the job ends. The next caller that wants the session
//! advances the job: `poll` advances it by one step, and any other caller runs it to its end.

use std::{
    collections::HashMap,
    ops::{Deref, DerefMut},
    pin::Pin,
    sync::{Mutex, MutexGuard, PoisonError, TryLockError},
    task::Poll,
    time::{Duration, Instant},
};

use vroom_spec::{Status, command::Command};

use super::session::{QueueSpec, Session, status_for};
use crate::{
    task::{block_on, step},
    transport::Data,
};

/// Admin work that an I/O queue needs. If the work fails, the controller is reset, and every queue
/// notices the reset.
pub enum AdminJob {
    /// Reads the asynchronous events. An event may report that a namespace has changed, in which
    /// case I/O must stop.
    CollectEvents,
    /// Asks the controller to abort commands. A command is known to be aborted only when its own
    /// completion arrives.
    Abort { epoch: u64, queue_id: u16, command_ids: Vec<u16>, timeout: Duration },
    /// Resets the controller, unless it has already been reset since `epoch`.
    Reset { epoch: u64, cause: &'static str },
    /// Creates a queue pair again after a reset. [`SessionGuard::take_created`] returns the
    /// outcome.
    CreateQueues(QueueSpec),
}

/// The state that an admin job owns while it runs: the session, and the outcomes of queue
/// creations.
struct Work {
    session: Session,
    /// The outcome of each `CreateQueues` job by queue ID: the epoch in which the pair was created,
    /// or the reason for failure.
    created: HashMap<u16, Result<u64, Status>>,
}

impl Work {
    async fn run(mut self: Box<Self>, job: AdminJob) -> Box<Self> {
        let session = &mut self.session;
        match job {
            AdminJob::CollectEvents => drop(session.begin().await),
            AdminJob::Abort { epoch, queue_id, command_ids, timeout } => {
                session.health.timeouts += command_ids.len() as u64;
                let started = Instant::now();
                for id in command_ids {
                    // It is safe to stop early. A command that is not aborted here remains overdue,
                    // so the watchdog will reset the controller.
                    if session.begin().await.is_err() || session.epoch() != epoch {
                        break;
                    }
                    let abort = Command::abort(queue_id, id);
                    let outcome = session.admin.submit(&abort, Data::None, Some(timeout)).await;
                    let _ = session.end(outcome).await;
                    if started.elapsed() > timeout {
                        break;
                    }
                }
            }
            AdminJob::Reset { epoch, cause } => session.reset(epoch, cause).await,
            AdminJob::CreateQueues(spec) => {
                let outcome = session.create_queues(spec).await;
                self.created.insert(spec.id, outcome.map_err(|error| status_for(&error)));
            }
        }
        self
    }
}

/// The session, or the job that is running. Exactly one field is `Some`, because a running job owns
/// the session.
struct State {
    idle: Option<Box<Work>>,
    running: Option<Pin<Box<dyn Future<Output = Box<Work>> + Send>>>,
}

impl State {
    fn finish_job(&mut self) {
        if let Some(job) = self.running.take() {
            self.idle = Some(block_on(job));
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // Finish any running job first, because a controller cannot be shut down in the middle of a
        // reset.
        self.finish_job();
    }
}

pub struct SessionLock(Mutex<State>);

impl SessionLock {
    pub fn new(session: Session) -> Self {
        let work = Work { session, created: HashMap::new() };
        Self(Mutex::new(State { idle: Some(work.into()), running: None }))
    }

    /// Waits for the lock, and runs any job to its end.
    pub fn lock(&self) -> SessionGuard<'_> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        state.finish_job();
        SessionGuard(state)
    }

    /// Tries to take the lock without waiting, and advances any running job by one step. Returns
    /// `None` if another thread holds the lock, or if the job is still running.
    pub fn try_lock(&self) -> Option<SessionGuard<'_>> {
        SessionGuard::after_a_step(match self.0.try_lock() {
            Err(TryLockError::WouldBlock) => return None,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Ok(state) => state,
        })
    }
}

/// Exclusive access to the session. No job is running while this exists.
pub struct SessionGuard<'a>(MutexGuard<'a, State>);

impl<'a> SessionGuard<'a> {
    fn after_a_step(mut state: MutexGuard<'a, State>) -> Option<Self> {
        if let Some(job) = &mut state.running {
            let Poll::Ready(work) = step(job.as_mut()) else { return None };
            state.idle = Some(work);
            state.running = None;
        }
        Some(Self(state))
    }

    fn work(&mut self) -> &mut Work {
        self.0.idle.as_mut().expect("no job is running")
    }

    /// Starts a job. The session is returned only if the job finishes without having to wait.
    pub fn start(self, job: AdminJob) -> Option<Self> {
        let Self(mut state) = self;
        let work = state.idle.take().expect("no job is running");
        state.running = Some(Box::pin(work.run(job)));
        Self::after_a_step(state)
    }

    /// Removes and returns the outcome of [`AdminJob::CreateQueues`] for this queue.
    pub fn take_created(&mut self, queue_id: u16) -> Option<Result<u64, Status>> {
        self.work().created.remove(&queue_id)
    }
}

impl Deref for SessionGuard<'_> {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0.idle.as_ref().expect("no job is running").session
    }
}

impl DerefMut for SessionGuard<'_> {
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.work().session
    }
}
