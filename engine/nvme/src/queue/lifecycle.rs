//! Creating a queue pair, and making sure that the device is done with it before its memory goes.

use std::{collections::VecDeque, mem, ops::Range, sync::Arc};

use vroom_dma::{Iova, Lender, protection::MappingCosts};
use vroom_error::{Error, Result};
use vroom_spec::PAGE_BYTES;

use super::{
    NO_KEY, QueuePair,
    slot::{MAX_SLOTS, NO_SLOT, Slot},
    watchdog::Watchdog,
};
use crate::{controller::Controller, prp, ring::Rings};

/// Spare slots, through which the parts of long requests run in parallel.
const HELPERS: usize = 16;

impl QueuePair {
    /// The greatest depth that `controller` allows. A ring holds one command fewer than it has entries.
    pub fn max_depth(controller: &Controller) -> usize {
        MAX_SLOTS.min(controller.hardware.max_queue_entries() - 1)
    }

    /// Creates a queue pair for up to `depth` requests in flight.
    pub fn create(controller: &Arc<Controller>, depth: usize) -> Result<Self> {
        let limit = Self::max_depth(controller);
        if !(1..=limit).contains(&depth) {
            return Err(Error::invalid(
                format!("a queue depth of {depth} is not possible on this controller"),
                format!("use a depth from 1 to {limit}, and more queues for more"),
            ));
        }
        let id = controller.take_queue_id()?;
        let mut queue = Self::allocate(controller, id, depth, limit.min(depth + HELPERS))
            .inspect_err(|_| controller.return_queue_id(id))?;
        queue.epoch = controller.create_queues(id, &queue.rings)?;
        Ok(queue)
    }

    fn allocate(controller: &Arc<Controller>, id: u16, depth: usize, slots: usize) -> Result<Self> {
        let (domain, hardware) = (&controller.ring_domain, &controller.hardware);
        let lists = domain
            .allocate_many(slots, prp::list_bytes(controller.inventory.max_command_bytes()))?;
        let after = |index| Some(index + 1).filter(|next| ![depth, slots].contains(next));
        let slot = |(index, list)| Slot::new(id, index, after(index).unwrap_or(NO_SLOT), list);
        #[allow(unsafe_code)]
        // SAFETY: a queue lends only buffers of the domain for this mode, and takes back only those.
        let lender = unsafe { domain.lender(controller.protection, depth) }?;
        Ok(Self {
            rings: Rings::new(domain, hardware.ring_entries(slots), hardware.doorbells(id)?)?,
            slots: lists.into_iter().enumerate().map(slot).collect(),
            first_free: 0,
            in_flight: 0,
            watchdog: Watchdog::new(controller.io_timeout),
            calm_epoch: u64::MAX,
            ordinary_key: if lender.is_none() {
                controller.id.with_domain(controller.domain.id().number())
            } else {
                NO_KEY
            },
            outcome: (Ok(()), 0),
            id,
            controller: controller.clone(),
            details: (0..slots).map(|_| Default::default()).collect(),
            depth,
            first_free_helper: if slots > depth { depth } else { NO_SLOT },
            epoch: u64::MAX,
            needs_ring: false,
            to_resend: Vec::new(),
            finished: VecDeque::with_capacity(depth),
            failure: None,
            lender,
        })
    }

    /// The device's addresses of the queue's own memory that I/Os of this size touch: the two rings
    /// and, for more than two pages, the PRP lists.
    pub fn own_memory(&self, io_bytes: usize) -> Vec<Range<Iova>> {
        let list_bytes = if io_bytes > 2 * PAGE_BYTES { prp::list_bytes(io_bytes) } else { 0 };
        let list = |slot: &Slot| {
            slot.list.iova()..slot.list.iova() + list_bytes.min(slot.list.len()) as u64
        };
        self.rings
            .memory()
            .into_iter()
            .chain(self.slots[..self.depth].iter().map(list))
            .filter(|range| !range.is_empty())
            .collect()
    }

    /// What mapping buffers has cost, unless the protection mode is static.
    pub fn mapping_costs(&self) -> Option<MappingCosts> {
        self.lender.as_ref().map(Lender::costs)
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // Deleting a queue aborts its commands, which could leave a write half done.
        while self.in_flight > 0 {
            drop(self.wait());
        }
        self.controller.delete_queues(self.epoch, self.id, &mut self.rings);
        self.controller.return_queue_id(self.id);
        if self.controller.is_out_of_control() {
            self.rings.leak();
            mem::forget(mem::take(&mut self.slots));
        }
    }
}
