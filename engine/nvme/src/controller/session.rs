//! All that has to be set up on a controller, at first and again after every reset.

use std::{sync::Arc, thread, time::Duration};

use vroom_dma::Domain;
use vroom_error::{Error, Result};
use vroom_spec::{
    AsyncEvent, Feature, IdentifyController, PAGE_BYTES,
    command::{Cns, Command},
    logs::page,
    registers::VS,
};

use super::{
    admin_queue::AdminQueue,
    hardware::Hardware,
    host_memory::{HostMemory, offered_again},
};
use crate::{
    inventory::Inventory,
    quirks::{PAUSE_AFTER_QUEUE_CREATION, Quirk},
    ring::Rings,
    transport::{Data, Transport, if_supported},
};

const WANTED_QUEUE_PAIRS: u16 = 1024;
const MAX_KEPT_EVENTS: usize = 32;
/// So that a storm of events cannot hold up a command.
const MAX_EVENTS_AT_ONCE: usize = 16;
const SMART_EVENTS: u32 = 0x1f;
const MEDIUM_PRIORITY: u32 = 2;

/// What has happened to a controller since it was opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// How often it was reset.
    pub resets: u64,
    /// How many commands timed out, and were aborted.
    pub timeouts: u64,
    /// How many completions named no command in flight.
    pub stray_completions: u64,
    /// How many asynchronous events it has reported.
    pub event_count: u64,
    /// The latest 32 of those, oldest first.
    pub events: Vec<AsyncEvent>,
    /// The size of its host memory buffer. It gets one along with its first queue.
    pub host_memory_bytes: u64,
    /// Why it was given up, if it was.
    pub failure: Option<String>,
}

pub struct Session {
    pub admin: AdminQueue,
    hardware: Arc<Hardware>,
    pub inventory: Inventory,
    pub queue_pairs: u16,
    /// The Set Features commands that a reset would undo.
    settings: Vec<Command>,
    has_offered_memory: bool,
    pub health: Health,
}

impl Session {
    pub fn start(hardware: &Arc<Hardware>, domain: &Domain, timeout: Duration) -> Result<Self> {
        let mut admin = AdminQueue::start(hardware, domain, timeout)?;
        let (inventory, queue_pairs) = configure(&mut admin, hardware)?;
        Ok(Self {
            admin,
            hardware: hardware.clone(),
            inventory,
            queue_pairs,
            settings: Vec::new(),
            has_offered_memory: false,
            health: Health::default(),
        })
    }

    /// Resets the controller, and brings it back as it was, less its I/O queues.
    pub fn restart(&mut self) -> Result<()> {
        self.health.resets += 1;
        self.admin.restart()?;
        let (inventory, _) = configure(&mut self.admin, &self.hardware)?;
        self.inventory.ensure_still_true(&inventory)?;
        self.settings.iter().try_for_each(|command| self.admin.run(command).map(drop))
    }

    pub fn read_inventory(&mut self) -> Result<Inventory> {
        read_inventory(&mut self.admin, &self.hardware)
    }

    /// Has a setting outlast our own resets.
    pub fn remember(&mut self, setting: Command) {
        self.settings.push(setting);
    }

    pub fn create_queues(&mut self, id: u16, rings: &Rings, domain: &Domain) -> Result<()> {
        self.offer_host_memory(domain)?;
        let (entries, quirks) = (rings.entries(), self.hardware.quirks);
        let priority = if quirks.has(Quirk::NeedsMediumPriority) { MEDIUM_PRIORITY } else { 0 };
        self.admin.run(&Command::create_completion_queue(id, entries, rings.completions.iova()))?;
        let command =
            Command::create_submission_queue(id, entries, rings.submissions.iova(), priority);
        match self.admin.run(&command) {
            Err(refusal @ Error::Command { .. }) => {
                self.delete(Command::delete_completion_queue(id)).and(Err(refusal))
            }
            outcome => outcome.map(drop),
        }?;
        if quirks.has(Quirk::PausesAfterQueueCreation) {
            thread::sleep(PAUSE_AFTER_QUEUE_CREATION);
        }
        Ok(())
    }

    pub fn delete_queues(&mut self, id: u16) -> Result<()> {
        self.delete(Command::delete_submission_queue(id))?;
        self.delete(Command::delete_completion_queue(id))
    }

    /// A controller that keeps a queue also keeps its memory, so a refusal calls for a reset.
    fn delete(&mut self, command: Command) -> Result<()> {
        let deleted = if_supported(self.admin.run(&command))?;
        deleted.map(drop).ok_or_else(|| Error::Protocol(format!("it refuses {}", command.name)))
    }

    /// A drive works without, only slower, so neither a lack of memory nor a refusal is an error.
    fn offer_host_memory(&mut self, domain: &Domain) -> Result<()> {
        let is_first_time = !std::mem::replace(&mut self.has_offered_memory, true);
        let wish = self.inventory.controller.host_memory().filter(|_| is_first_time);
        let Some(HostMemory { bytes, offer, buffers }) =
            wish.and_then(|wish| HostMemory::allocate(domain, wish))
        else {
            return Ok(());
        };
        let kept = self.admin.lent.len();
        self.admin.lent.extend(buffers);
        match if_supported(self.admin.run(&offer))? {
            None => self.admin.lent.truncate(kept),
            Some(_) => {
                self.health.host_memory_bytes = bytes;
                self.remember(offered_again(offer));
            }
        }
        Ok(())
    }

    pub fn collect_events(&mut self) -> Result<()> {
        for _ in 0..MAX_EVENTS_AT_ONCE {
            let Some(event) = self.admin.take_event() else { break };
            self.health.event_count += 1;
            self.health.events.push(event);
            if self.health.events.len() > MAX_KEPT_EVENTS {
                self.health.events.remove(0);
            }
            let bytes = match event.log_page() {
                page::ERRORS => 64,
                page::CHANGED_NAMESPACES => PAGE_BYTES,
                _ => 512,
            };
            let read_log = Command::get_log(event.log_page(), 0, 0, bytes);
            if_supported(self.admin.execute(
                &read_log,
                Data::FromDrive(&mut vec![0; bytes]),
                None,
            ))?;
            self.admin.await_event();
            if event.is_about_namespaces() {
                let now = self.read_inventory()?;
                self.inventory.ensure_still_true(&now)?;
            }
        }
        Ok(())
    }
}

fn read_inventory(admin: &mut AdminQueue, hardware: &Hardware) -> Result<Inventory> {
    let has_command_sets = hardware.capabilities.has_several_command_sets();
    Inventory::read(admin, Some((hardware.read(VS), has_command_sets)), hardware.quirks)
}

/// Returns what the controller has, and how many I/O queue pairs it grants.
fn configure(admin: &mut AdminQueue, hardware: &Hardware) -> Result<(Inventory, u16)> {
    let identity = IdentifyController(admin.identify(Cns::Controller, 0)?);
    admin.shutdown_time = identity.shutdown_time();

    let (honours_delays, knows_all_formats) =
        (!identity.retry_delays()[1].is_zero(), identity.has_extended_formats());
    if honours_delays || knows_all_formats {
        let mut behavior = [0; 512];
        (behavior[0], behavior[2]) = (honours_delays.into(), knows_all_formats.into());
        let command = Command::set_feature(Feature::HOST_BEHAVIOR.0, 0);
        if_supported(admin.execute(&command, Data::ToDrive(&behavior), None))?;
    }
    let inventory = read_inventory(admin, hardware)?;
    let queue_pairs = negotiate_queue_pairs(admin, hardware)?;

    let events = SMART_EVENTS | identity.notices();
    if_supported(admin.run(&Command::set_feature(Feature::EVENT_CONFIGURATION.0, events)))?;
    admin.await_event();
    Ok((inventory, queue_pairs))
}

fn negotiate_queue_pairs(admin: &mut AdminQueue, hardware: &Hardware) -> Result<u16> {
    // All of these counts start from zero.
    let Some(wanted) =
        (hardware.doorbell_pairs().min(WANTED_QUEUE_PAIRS.into()) as u32).checked_sub(1)
    else {
        return Ok(0);
    };
    // A degraded drive refuses I/O queues, and is still worth identifying.
    let granted = if_supported(
        admin.run(&Command::set_feature(Feature::QUEUE_COUNT.0, wanted << 16 | wanted)),
    )?;
    Ok(granted.map_or(0, |granted| wanted.min(granted & 0xffff).min(granted >> 16) as u16 + 1))
}
