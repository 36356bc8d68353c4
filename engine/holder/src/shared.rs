//! The state that the holder's own threads share with the server's thread. No I/O path touches it.

use std::{
    sync::{Arc, Mutex, Weak, atomic::AtomicBool},
    time::Instant,
};

use vroom_error::Error;
use vroom_nvme::{Controller, Data};
use vroom_spec::Status;

use crate::{
    policy::{self, Limits},
    served::Window,
    traffic::Traffic,
    wire::{AdminRequest, Refusal, Reply},
};

pub struct Source {
    pub id: u64,
    pub count: Box<dyn Fn() -> Option<Traffic> + Send + Sync>,
}

#[derive(Default)]
pub struct Shared {
    /// The controller. The mutex is locked during each command, so a thread that takes the
    /// controller out of the `Option` knows that no command is still running.
    pub controller: Mutex<Option<Arc<Controller>>>,
    pub sources: Registry<Source>,
    pub windows: Registry<Window>,
    pub is_watched: Arc<AtomicBool>,
}

impl Shared {
    /// Runs an admin command for the client process `pid`, if the command is permitted. Returns the
    /// reply and the data from the drive.
    pub fn execute(&self, request: &AdminRequest, pid: u32) -> Result<(Reply, Vec<u8>), Refusal> {
        let controller = self.controller.lock().unwrap();
        let controller = controller.as_ref().ok_or(Refusal::Busy)?;
        let limits = Limits {
            command_bytes: controller.inventory.max_command_bytes(),
            can_retain_events: controller.inventory.controller.can_retain_events(),
        };
        let (command, bytes) = policy::permit(request, limits)?;
        let mut data = vec![0; bytes];
        let began = Instant::now();
        let outcome = controller
            .with_admin(|admin| admin.execute(&command, Data::FromDrive(&mut data), None));
        let name = policy::describe(&command);
        self.windows.alive().iter().for_each(|window| window.note(&name, pid, began));

        data.truncate(if outcome.is_ok() { request.bytes } else { 0 });
        let reply = match outcome {
            Ok(result) => Reply::Done(result),
            Err(Error::Command { status, .. }) => Reply::Status(
                status.code() | if status.may_retry() { 0 } else { Status::DO_NOT_RETRY },
            ),
            Err(error) => Reply::Failed(error.cause()),
        };
        Ok((reply, data))
    }

    pub fn resets(&self) -> u64 {
        self.controller.lock().unwrap().as_ref().map_or(0, |controller| controller.health().resets)
    }
}

/// A list of weak references. Each entry stays in the list for as long as its owner keeps it alive.
pub struct Registry<T>(Mutex<Vec<Weak<T>>>);

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Registry<T> {
    pub fn add(&self, item: &Arc<T>) {
        let mut all = self.0.lock().unwrap();
        all.retain(|item| item.strong_count() > 0);
        all.push(Arc::downgrade(item));
    }

    pub fn alive(&self) -> Vec<Arc<T>> {
        self.0.lock().unwrap().iter().filter_map(Weak::upgrade).collect()
    }
}
