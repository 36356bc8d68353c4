//! Creating and deleting a queue pair. Deleting makes sure that the device has stopped using the
//! pair's memory before the memory is freed.

use std::{
    collections::VecDeque,
    mem,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    sync::Arc,
    thread,
};

use vroom_dma::{Iova, Lender, protection::MappingCosts};
use vroom_error::{Error, Result};
use vroom_spec::PAGE_BYTES;

use super::{
    Completion, QueuePair, QueueState,
    slot::{MAX_SLOTS, Slot, Slots},
    state::{Gates, NEVER},
    wait::Sleeper,
    watchdog::Watchdog,
    zone_order::ZoneOrder,
};
use crate::{
    controller::Controller,
    data_pointer::prp,
    options::{CompletionMode, DataPointer},
};

/// The slots beyond the queue's depth, which let the parts of a split request run in parallel.
const SPARE_SLOTS: usize = 16;

impl QueuePair {
    /// The greatest depth that `controller` allows.
    pub fn max_depth(controller: &Controller) -> usize {
        MAX_SLOTS.min(controller.max_commands())
    }

    /// Creates a queue pair for up to `depth` requests in flight.
    pub fn create(
        controller: &Arc<Controller>,
        depth: usize,
        mode: CompletionMode,
    ) -> Result<Self> {
        let limit = Self::max_depth(controller);
        if !(1..=limit).contains(&depth) {
            return Err(Error::invalid(
                format!("a queue depth of {depth} is not possible on this controller"),
                format!("use a depth from 1 to {limit}, and more queues if that is too little"),
            ));
        }
        let mut queue = Self::allocate(controller, depth, limit.min(depth + SPARE_SLOTS), mode)?;
        queue.epoch = controller.create_queues(&queue.connection, &mut queue.rings)?;
        Ok(queue)
    }

    fn allocate(
        controller: &Arc<Controller>,
        depth: usize,
        slots: usize,
        mode: CompletionMode,
    ) -> Result<Self> {
        let domain = &controller.ring_domain;
        let id = controller.take_queue_id()?;
        let (rings, connection, listener) =
            controller.connect(id.number, slots, mode != CompletionMode::Poll)?;
        let sleeper =
            listener.map(|listener| Sleeper::new(listener, mode).map(Box::new)).transpose()?;
        let lists = domain
            .allocate_many(slots, prp::list_bytes(controller.inventory.max_command_bytes()))?;
        #[allow(unsafe_code)]
        // SAFETY: a queue lends only buffers from the DMA domain for this protection mode, and
        // takes back only buffers that it has lent.
        let lender = unsafe { domain.lender(controller.options.protection, depth) }?;
        let domain_number = controller.domain.id().number();
        let key = controller.id.with_domain(domain_number);
        Ok(Self {
            gates: Gates::new(key, lender.is_some(), rings.entries()),
            rings,
            slots: Slots::new(id.number, depth, lists),
            watchdog: Watchdog::new(controller.io_timeout()),
            data_pointers: controller.data_pointers,
            epoch: NEVER,
            controller_epoch: controller.epoch.clone(),
            state: QueueState::Running,
            details: (0..slots).map(|_| Default::default()).collect(),
            zone_order: ZoneOrder::new(depth),
            controller_id: controller.id,
            domain_number,
            needs_ring: false,
            to_resend: Vec::with_capacity(slots),
            finished: VecDeque::with_capacity(depth),
            outgoing: Completion::EMPTY,
            lender,
            sleeper,
            connection,
            id,
            controller: controller.clone(),
        })
    }

    /// Returns the device address ranges of the queue's own memory that I/Os of `io_bytes` touch:
    /// the two rings, and also the PRP lists if such an I/O is larger than two pages.
    pub fn own_memory(&self, io_bytes: usize) -> Vec<Range<Iova>> {
        let has_prps = self.controller.data_pointer(io_bytes) == Some(DataPointer::Prp);
        let list_bytes =
            if has_prps && io_bytes > 2 * PAGE_BYTES { prp::list_bytes(io_bytes) } else { 0 };
        let list = |slot: &Slot| {
            slot.list.iova()..slot.list.iova() + list_bytes.min(slot.list.len()) as u64
        };
        self.rings
            .memory()
            .into_iter()
            .chain(self.slots.all()[..self.depth()].iter().map(list))
            .filter(|range| !range.is_empty())
            .collect()
    }

    /// What mapping and unmapping buffers has cost so far. It is `None` in the static protection
    /// mode.
    pub fn mapping_costs(&self) -> Option<MappingCosts> {
        self.lender.as_ref().map(Lender::costs)
    }

    /// Returns whether the controller has provably stopped using the queue's memory.
    fn drain_and_delete(&mut self) -> bool {
        // Wait for the commands in flight first. Deleting the queue would abort them, which could
        // leave a write half done.
        while self.in_flight() > 0 {
            drop(self.wait());
        }
        let Some(link) = self.controller.pci() else { return true };
        let id = self.id.number;
        if self.state == QueueState::Rebuilding
            && let Some(Ok(epoch)) = link.session.lock().take_created(id)
        {
            self.epoch = epoch;
        }
        link.delete_queues(self.epoch, id, &mut self.rings);
        !link.is_out_of_control()
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // Unwinding from here would drop the fields, and so free memory that is still in flight.
        let has_stopped = panic::catch_unwind(AssertUnwindSafe(|| self.drain_and_delete()));
        if !matches!(has_stopped, Ok(true)) {
            self.rings.leak();
            mem::forget(mem::take(&mut self.slots));
        }
        if let Err(panic) = has_stopped {
            mem::forget(mem::take(&mut self.details));
            mem::forget((self.outgoing.take(), self.lender.take()));
            if !thread::panicking() {
                panic::resume_unwind(panic);
            }
        }
    }
}
