//! Creating a queue pair, and making sure that the device is done with it before its memory goes.

use std::{hint, mem, sync::Arc};

use super::{
    QueuePair, SharedMemory,
    slot::{MAX_SLOTS, NO_SLOT, Slot},
    watchdog::Watchdog,
};
use crate::{
    Buffer, Error, Result,
    controller::Controller,
    prp,
    ring::{CompletionRing, SubmissionRing},
    spec::command::AdminCommand,
};

/// Spare slots, through which the parts of long requests run in parallel.
const HELPERS: usize = 16;

/// A ring holds one command fewer than it has entries.
pub(crate) fn max_depth(controller: &Controller) -> usize {
    MAX_SLOTS.min(controller.admin.hardware.capabilities.max_queue_entries() - 1)
}

impl QueuePair {
    pub(crate) fn create(controller: &Arc<Controller>, depth: usize) -> Result<Self> {
        let limit = max_depth(controller);
        if !(1..=limit).contains(&depth) {
            return Err(Error::invalid(
                format!("a queue depth of {depth} is not possible on this controller"),
                format!("use a depth from 1 to {limit}, and more queues for more"),
            ));
        }
        let slots = limit.min(depth + HELPERS);
        let id = controller.take_queue_id()?;
        let memory = allocate(controller, id, depth, slots)
            .and_then(|memory| register(controller, id, memory))
            .inspect_err(|_| controller.return_queue_id(id))?;
        Ok(Self {
            memory,
            first_free: 0,
            first_free_helper: if slots > depth { depth } else { NO_SLOT },
            in_flight: 0,
            has_unrung_parts: false,
            watchdog: Watchdog::new(),
            controller_id: controller.id,
            domain_id: controller.domain.id(),
            id,
            depth,
            controller: controller.clone(),
        })
    }
}

fn allocate(controller: &Controller, id: u16, depth: usize, slots: usize) -> Result<SharedMemory> {
    let domain = &controller.domain;
    let (submission_doorbell, completion_doorbell) = controller.admin.hardware.doorbells(id)?;
    let list_bytes = prp::list_bytes(controller.inventory.max_command_bytes());
    let lists = domain.allocate_many(slots, list_bytes)?;
    let after = |index| Some(index + 1).filter(|next| ![depth, slots].contains(next));
    let slot = |(index, list)| Slot::new(index, after(index).unwrap_or(NO_SLOT), list);
    Ok(SharedMemory {
        submissions: SubmissionRing::new(domain, slots + 1, submission_doorbell)?,
        completions: CompletionRing::new(domain, slots + 1, completion_doorbell)?,
        details: (0..slots).map(|_| Default::default()).collect(),
        slots: lists.into_iter().enumerate().map(slot).collect(),
    })
}

fn register(controller: &Controller, id: u16, memory: SharedMemory) -> Result<SharedMemory> {
    let (admin, entries) = (&controller.admin, memory.slots.len() + 1);
    let (submissions, completions) = (memory.submissions.iova(), memory.completions.iova());
    let created = admin.run(AdminCommand::create_completion_queue(id, entries, completions));
    let (error, is_forgotten) = match created {
        Err(error @ Error::Command { .. }) => (error, true),
        Err(error) => (error, false),
        Ok(_) => match admin.run(AdminCommand::create_submission_queue(id, entries, submissions)) {
            Ok(_) => return Ok(memory),
            Err(error) => (error, admin.run(AdminCommand::delete_completion_queue(id)).is_ok()),
        },
    };
    prepare_release(controller, &memory, is_forgotten);
    Err(error)
}

/// Makes it safe to drop `memory`: the controller has forgotten it, is made to, or it is leaked.
/// The doorbells are never leaked, because they would keep the device open.
fn prepare_release(controller: &Controller, memory: &SharedMemory, is_forgotten: bool) {
    if !is_forgotten && !controller.admin.hardware.stop() {
        let rings = [memory.submissions.hold_memory(), memory.completions.hold_memory()];
        let buffers = memory.slots.iter().flat_map(|slot| slot.buffer.iter().chain([&slot.list]));
        buffers.map(Buffer::hold_memory).chain(rings).for_each(mem::forget);
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // Deleting a queue aborts its commands, which could leave a write half done.
        if self.in_flight > 0 && !self.watchdog.has_fired {
            self.ring();
            while self.in_flight > 0 && self.poll().is_ok() {
                hint::spin_loop();
            }
        }
        let admin = &self.controller.admin;
        if admin.hardware.check().is_ok() {
            self.memory.completions.acknowledge();
        }
        let is_deleted = (admin.run(AdminCommand::delete_submission_queue(self.id)))
            .and_then(|_| admin.run(AdminCommand::delete_completion_queue(self.id)))
            .is_ok();
        if is_deleted {
            self.controller.return_queue_id(self.id);
        }
        prepare_release(&self.controller, &self.memory, is_deleted);
    }
}
