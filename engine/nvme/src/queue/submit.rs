//! The general way to submit. Every request goes through the same steps, and skips those that its
//! [`Traits`] do not call for: check it, store its memory, make that reachable by the drive, take
//! the slot, and send the first command.

use vroom_dma::Buffer;
use vroom_error::Rejection;
use vroom_spec::{Lba, Status};

use super::{
    QueuePair, QueueState,
    command::{ExtraFields, IoCommand, Traits},
    finish::Finished,
    metadata::MetadataPlan,
    plan::Plan,
    request::{Operation, Parameters, Payload, Rejected, RejectedRequest, Request},
    split::Split,
};
use crate::{
    data_pointer::rarely,
    events::{CommandSummary, Event, EventKind},
    metadata_handling::{HostWork, Place},
    namespace::{Direction, Namespace},
};

impl QueuePair {
    /// Queues any request. `tag` comes back with the completion.
    // A debug build would only grow by having this in every caller.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn submit(
        &mut self,
        namespace: &Namespace,
        request: Request,
        tag: u64,
    ) -> Result<(), RejectedRequest> {
        self.submit_or(namespace, request, tag, |reason, request| RejectedRequest {
            reason,
            request: request.into(),
        })
    }

    /// Queues a [flush](Request::flush).
    pub fn submit_flush(&mut self, namespace: &Namespace, tag: u64) -> Result<(), Rejection> {
        self.submit_or(namespace, Request::flush(), tag, |reason, _| reason)
    }

    /// Queues a [trim](Request::trim).
    pub fn submit_trim(
        &mut self,
        namespace: &Namespace,
        lba: Lba,
        blocks: u64,
        tag: u64,
    ) -> Result<(), Rejection> {
        self.submit_or(namespace, Request::trim(lba, blocks), tag, |reason, _| reason)
    }

    /// Queues a request that makes the blocks read as zeroes.
    pub fn submit_write_zeroes(
        &mut self,
        namespace: &Namespace,
        lba: Lba,
        blocks: u64,
        tag: u64,
    ) -> Result<(), Rejection> {
        self.submit_or(namespace, Request::write_zeroes(lba, blocks), tag, |reason, _| reason)
    }

    #[inline(never)]
    pub(super) fn submit_any_transfer(
        &mut self,
        direction: Direction,
        namespace: &Namespace,
        lba: Lba,
        buffer: Buffer,
        tag: u64,
    ) -> Result<(), Rejected> {
        let reject = |reason, request: Request| match request.payload {
            Payload::Buffer(buffer) => Rejected { reason, buffer },
            _ => unreachable!("a payload keeps its kind"),
        };
        match direction {
            Direction::Read => self.submit_or(namespace, Request::read(lba, buffer), tag, reject),
            Direction::Write => self.submit_or(namespace, Request::write(lba, buffer), tag, reject),
        }
    }

    /// Submits a request, or else hands it to `reject` as it came.
    #[inline(always)]
    fn submit_or<E>(
        &mut self,
        namespace: &Namespace,
        request: Request,
        tag: u64,
        reject: impl FnOnce(Rejection, Request) -> E,
    ) -> Result<(), E> {
        let Request { payload, metadata, parameters } = request;
        let (index, plan) = match self.check(namespace, &parameters, &payload, metadata.as_ref()) {
            Ok(checked) => checked,
            Err(reason) => {
                rarely();
                return Err(reject(reason, Request { payload, metadata, parameters }));
            }
        };
        if let QueueState::Failed(status) = self.state {
            rarely();
            self.details[index].hold(payload, metadata);
            self.fail_unsent(
                index,
                plan.command.with(plan.traits | Traits::HELD),
                plan.blocks,
                status,
                tag,
            );
            return Ok(());
        }

        let traits =
            plan.traits | self.traits_of_memory(&plan, &parameters, &payload, metadata.as_ref());
        let own_metadata = metadata.as_ref().map(Buffer::iova);
        self.store_memory(index, traits, payload, metadata);
        match self.prepare(index, namespace, &parameters, &plan, traits, own_metadata) {
            Ok((traits, extra)) => self.start(index, &plan, traits, extra, tag),
            Err(reason) => {
                rarely();
                let (payload, metadata) = self.take_memory(index, traits);
                return Err(reject(reason, Request { payload, metadata, parameters }));
            }
        }
        Ok(())
    }

    /// Returns the slot that the request will get, and its plan.
    #[inline(always)]
    fn check(
        &self,
        namespace: &Namespace,
        request: &Parameters,
        payload: &Payload,
        metadata: Option<&Buffer>,
    ) -> Result<(usize, Plan), Rejection> {
        self.check_payload(payload, request.operation)?;
        let is_one_buffer = matches!(payload, Payload::Buffer(_));
        let metadata_bytes = metadata.map(|buffer| buffer.len());
        let plan = Plan::new(namespace, request, payload.bytes(), metadata_bytes, is_one_buffer)?;
        if namespace.controller != self.controller_id {
            Err(Rejection::ForeignNamespace)
        } else if !namespace.is_writable && !request.operation.is_read_only() {
            Err(Rejection::ReadOnly)
        } else if plan.blocks == 0 {
            Err(Rejection::Empty)
        } else {
            self.slots.next_free().map(|index| (index, plan)).ok_or(Rejection::QueueFull)
        }
    }

    #[inline(always)]
    fn check_payload(&self, payload: &Payload, operation: Operation) -> Result<(), Rejection> {
        // A failed queue returns buffers detached from its domain. If they are submitted again, the
        // request must fail with the queue's status, and not be rejected as foreign.
        let is_foreign = |buffer: &Buffer| {
            buffer.domain().number() != self.domain_number
                && !matches!(self.state, QueueState::Failed(_))
        };
        match payload {
            Payload::Buffer(buffer) if self.can_use(buffer) => Ok(()),
            _ if payload.buffers().iter().any(is_foreign) => Err(Rejection::ForeignBuffer),
            Payload::Buffer(buffer) if !buffer.iova().is_multiple_of(4) => {
                Err(Rejection::MisalignedBuffer)
            }
            Payload::Shared(_) if operation.receives_data() => Err(Rejection::SharedBuffer),
            _ => Ok(()),
        }
    }

    /// Whether a buffer is in this queue's domain, and aligned as a command needs it.
    #[inline(always)]
    fn can_use(&self, buffer: &Buffer) -> bool {
        buffer.domain_if_aligned() == self.domain_number
    }

    /// The traits that follow from the request's memory.
    #[inline(always)]
    fn traits_of_memory(
        &self,
        plan: &Plan,
        request: &Parameters,
        payload: &Payload,
        metadata: Option<&Buffer>,
    ) -> Traits {
        let is_lending = self.lender.is_some();
        // A lender maps one buffer for each request, and changes that buffer's address. So it
        // cannot take a list or a shared buffer.
        let mut traits = match payload {
            Payload::None => Traits::empty(),
            Payload::Buffer(_) if is_lending => Traits::LENT,
            Payload::Buffer(_) => Traits::empty(),
            _ if payload.bytes() == 0 => Traits::HELD,
            _ if is_lending => Traits::LENT | Traits::BOUNCED,
            Payload::Shared(shared) if self.can_use(shared.as_buffer()) => Traits::HELD,
            // Only cutting it into parts shows whether commands can describe it.
            _ => Traits::PART,
        };
        if let Some(handling) = plan.metadata {
            let is_direct = |own: &Buffer| !is_lending && self.can_use(own) && own.is_contiguous();
            if handling.place == Place::Bounced {
                traits |= Traits::HOST_METADATA | Traits::BOUNCED;
            } else if handling.host_work != HostWork::None || request.pi.has_own_pi {
                traits |= Traits::HOST_METADATA;
                // The host needs each block in one piece to compute its guard.
                if payload.buffers().len() > 1 {
                    traits |= Traits::BOUNCED;
                }
            } else if let Some(own) = metadata {
                traits |=
                    if is_direct(own) { Traits::DIRECT_METADATA } else { Traits::HOST_METADATA };
            }
        }
        let needs_details = Traits::PART | Traits::BOUNCED | Traits::HOST_METADATA;
        if (traits | plan.traits).intersects(needs_details) {
            traits |= Traits::HELD;
        }
        traits
    }

    /// Makes the stored memory reachable by the drive. Returns the request's final traits, and the
    /// extra fields of its first command.
    #[inline(always)]
    fn prepare(
        &mut self,
        index: usize,
        namespace: &Namespace,
        request: &Parameters,
        plan: &Plan,
        mut traits: Traits,
        own_metadata: Option<u64>,
    ) -> Result<(Traits, ExtraFields), Rejection> {
        let mut extra = ExtraFields::default();
        if let Operation::Raw { dwords, .. } = request.operation {
            extra.dwords_2_3 = dwords.dwords_2_3;
            extra.dwords_14_15 = dwords.dwords_14_15;
        } else if let Some(handling) = plan.metadata {
            let address = match own_metadata {
                _ if handling.place != Place::Separate => 0,
                Some(own) if traits.contains(Traits::DIRECT_METADATA) => own,
                _ => {
                    let bytes = plan.blocks as usize * namespace.metadata_bytes();
                    // Without metadata of the program's, a write stores zeroes. What the host
                    // checks must not be left over from the slot's previous request.
                    let clears = request.operation.sends_data() && own_metadata.is_none()
                        || request.operation.receives_data()
                            && traits.contains(Traits::HOST_METADATA);
                    self.stage_metadata(index, bytes, clears)?
                }
            };
            let metadata = || MetadataPlan::new(namespace, request, handling, plan.blocks, address);
            extra = metadata().fields_at(request.lba);
            if traits.contains(Traits::HELD) {
                self.details[index].metadata_plan = metadata();
            }
        }
        if traits.contains(Traits::PART) {
            self.details[index].split = Split::new(namespace, request, plan);
            if !traits.contains(Traits::BOUNCED) && !self.can_describe_in_parts(index) {
                traits |= Traits::BOUNCED;
            }
        }
        if traits.contains(Traits::BOUNCED) {
            let bytes = plan.blocks as usize * plan.block_bytes;
            self.fill_bounce(index, plan.command.with(traits), bytes)?;
        }
        if traits.contains(Traits::LENT) {
            self.lend(index, plan.command.with(traits))?;
        }
        Ok((traits, extra))
    }

    /// Takes the slot. Sends the request's first commands, unless it must wait for its zone.
    #[inline(always)]
    fn start(&mut self, index: usize, plan: &Plan, traits: Traits, extra: ExtraFields, tag: u64) {
        let mut command = plan.command.with(traits);
        if traits.contains(Traits::HOST_METADATA)
            && let Err(status) = self.details[index].begin_metadata(command)
        {
            return self.fail_unsent(index, command, plan.blocks, status, tag);
        }
        self.slots.take(index, tag);
        if traits.contains(Traits::EXTRA_FIELDS) {
            self.details[index].extra = extra;
        }
        let has_turn = !traits.contains(Traits::ORDERED) || self.zone_order.join(index, plan.zones);
        if traits.contains(Traits::PART) {
            return self.start_parts(index, traits, has_turn);
        }
        command.dword_12 |= plan.blocks - 1;
        if has_turn {
            self.send(index, command, traits, extra);
        } else {
            self.slots[index].command = command;
        }
    }

    /// Takes the slot for a request that fails before the drive has seen any of it.
    #[cold]
    fn fail_unsent(
        &mut self,
        index: usize,
        command: IoCommand,
        blocks: u64,
        status: Status,
        tag: u64,
    ) {
        let summary = command.summary();
        let summary = CommandSummary { blocks: summary.blocks.and(Some(blocks)), ..summary };
        self.controller
            .events()
            .record(Event::new(EventKind::Error).on(summary).with_status(status));
        self.slots.take(index, tag).command = command;
        self.finished.push_back(Finished { index, result: Err(status), value: 0 });
        self.gates.close_poll();
    }
}
