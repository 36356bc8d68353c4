//! A controller that is ready for I/O queues. The last owner to let go shuts it down.

use std::sync::{
    Mutex, OnceLock,
    atomic::{AtomicU64, Ordering},
};

use crate::{
    Error, Inventory, Result,
    admin::Admin,
    dma::{Domain, backend::Device},
    setup::Claim,
    spec::command::AdminCommand,
};

const WANTED_QUEUE_PAIRS: u16 = 1024;

/// Tells controllers apart, so that one's namespace is never used on another's queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ControllerId(u64);

pub struct Controller {
    pub id: ControllerId,
    pub admin: Admin,
    pub domain: Domain,
    pub inventory: Inventory,
    pub queue_pairs: usize,
    free_queue_ids: Mutex<Vec<u16>>,
    /// Taken before the first write, and held until the controller has stopped.
    pub other_ports: OnceLock<Vec<Claim>>,
}

impl Controller {
    pub fn start(device: Box<dyn Device>, domain: Domain) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);

        let mut admin = Admin::start(device, &domain)?;
        let inventory = Inventory::read(&admin)?;
        admin.shutdown_time = inventory.controller.shutdown_time();
        let queue_pairs = negotiate_queue_pairs(&admin)?;
        Ok(Self {
            id: ControllerId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            admin,
            domain,
            inventory,
            queue_pairs: queue_pairs.into(),
            other_ports: OnceLock::new(),
            free_queue_ids: Mutex::new((1..=queue_pairs).rev().collect()),
        })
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
}

fn negotiate_queue_pairs(admin: &Admin) -> Result<u16> {
    let wanted = admin.hardware.doorbell_pairs().min(WANTED_QUEUE_PAIRS.into()) as u16;
    if wanted == 0 {
        return Ok(0);
    }
    match admin.run(AdminCommand::set_number_of_queues(wanted)) {
        // Both counts start from zero, and either may be more or less than we asked for.
        Ok(granted) => Ok((wanted - 1).min(granted as u16).min((granted >> 16) as u16) + 1),
        // A degraded drive refuses I/O queues, and is still worth identifying.
        Err(Error::Command { .. }) => Ok(0),
        Err(other) => Err(other),
    }
}
