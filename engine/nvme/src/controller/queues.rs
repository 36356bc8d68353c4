//! Connects a queue pair's rings to the controller, on our own driver or through the kernel.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use vroom_dma::interrupt::Listener;
use vroom_error::{Error, Result};

use super::{
    Controller, Link,
    kernel::Uring,
    pci::{AdminJob, PciLink, PciQueue},
};
use crate::ring::Rings;

/// A reserved I/O queue ID, which is freed when this is dropped.
pub struct QueueId {
    pub number: u16,
    free: Arc<Mutex<Vec<u16>>>,
}

impl Drop for QueueId {
    fn drop(&mut self) {
        self.free.lock().unwrap_or_else(PoisonError::into_inner).push(self.number);
    }
}

/// The controller's side of a queue pair. Drop it only once the controller no longer uses the pair.
pub enum Connection {
    Pci(PciQueue),
    Kernel(Uring),
}

impl Connection {
    /// Passes the timeout on to the kernel backend, where the kernel enforces timeouts instead of
    /// our driver. Does nothing on other backends.
    pub fn set_timeout(&self, timeout: Duration) {
        if let Self::Kernel(uring) = self {
            uring.set_timeout(timeout);
        }
    }

    /// Reinitialises `rings` after a reset, and returns the admin job that creates their queues
    /// again.
    pub fn restart(&self, link: &PciLink, rings: &mut Rings) -> AdminJob {
        let Self::Pci(queue) = self else { unreachable!("the kernel's resets end no epoch") };
        AdminJob::CreateQueues(queue.restart(link, rings))
    }
}

impl Controller {
    pub(crate) fn take_queue_id(&self) -> Result<QueueId> {
        let number =
            self.free_queue_ids.lock().unwrap().pop().ok_or_else(|| match self.queue_pairs {
                0 => Error::Unsupported("the controller grants no I/O queues".into()),
                limit => Error::invalid(
                    format!("all {limit} of the controller's I/O queue pairs are in use"),
                    "use fewer jobs or threads",
                ),
            })?;
        Ok(QueueId { number, free: self.free_queue_ids.clone() })
    }

    /// The most commands that a queue can hold: the controller's largest number of ring entries,
    /// minus one.
    pub(crate) fn max_commands(&self) -> usize {
        self.pci().map_or(usize::MAX, |link| link.hardware.max_queue_entries() - 1)
    }

    /// Allocates rings for this many commands, and reserves the controller's resources for them.
    /// With `will_sleep`, also returns the listener that wakes the queue.
    pub(crate) fn connect(
        &self,
        id: u16,
        commands: usize,
        will_sleep: bool,
    ) -> Result<(Rings, Connection, Option<Listener>)> {
        let entries = self.pci().map_or(commands + 1, |link| link.hardware.ring_entries(commands));
        let mut rings = Rings::new(&self.ring_domain, entries)?;
        match &self.link {
            Link::Pci(link) => {
                let mut queue = link.reserve(id, entries)?;
                let listener = will_sleep.then(|| link.listen(&mut queue)).transpose()?;
                Ok((rings, Connection::Pci(queue), listener))
            }
            Link::Kernel(link) => {
                let uring = Uring::new(link, &self.inventory, id, &mut rings, will_sleep)?;
                let listener = will_sleep.then(|| uring.listen()).transpose()?;
                Ok((rings, Connection::Kernel(uring), listener))
            }
        }
    }

    /// Creates the queues on the controller, and returns the reset epoch in which they are valid.
    pub(crate) fn create_queues(&self, connection: &Connection, rings: &mut Rings) -> Result<u64> {
        match (self.pci(), connection) {
            (Some(link), Connection::Pci(queue)) => link.create_queues(queue, rings),
            _ => Ok(0),
        }
    }
}
