//! The general way to submit. Every request goes through the same steps, and skips those that its
//! [`Traits`] do not call for: check it, store its memory, make that reachable by the drive, take
//! the slot, and send the first command.
//!
//! These steps are compiled in several specialised copies. The argument `possible` is always a
//! constant: the set of traits that one copy can handle.

use vroom_dma::Buffer;
use vroom_error::Rejection;
use vroom_spec::{Lba, Status};

use super::{
    QueuePair, QueueState,
    command::{ExtraFields, IoCommand, Traits},
    finish::Finished,
    metadata::MetadataPlan,
    plan::{NEEDS_OTHER_STEPS, Plan, need},
    request::{Memory, Operation, Parameters, Payload, Rejected, RejectedRequest, Request},
    split::Split,
};
use crate::{
    data_pointer::rarely,
    events::{CommandSummary, Event, EventKind},
    metadata_handling::{HostWork, Place},
    namespace::{Direction, Namespace},
};

/// Tries each set of traits in the list, in order. At the first set for which the request passes
/// `check`, it submits the request and returns from the calling function.
macro_rules! try_steps {
    ($queue:ident, $namespace:ident, $request:ident, $tag:ident, $reject:ident, [$($possible:expr),*]) => {$(
        if let Ok((index, plan)) = $queue.check($possible, $namespace, &$request) {
            return $queue.submit_checked(index, $namespace, $request, plan, $tag, $reject);
        }
    )*};
}

impl QueuePair {
    /// Queues any request. `tag` comes back with the completion.
    // Inlining is forced only in release builds. In a debug build, it would only make the code
    // larger.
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

    /// Submits a read or write that could not take the fast path. This function only dispatches to
    /// a specialised function. It is marked cold so that the compiler keeps the fast path in its
    /// callers' loops as straight-line code.
    #[cold]
    #[inline(never)]
    pub(super) fn submit_any_transfer(
        &mut self,
        direction: Direction,
        namespace: &Namespace,
        lba: Lba,
        buffer: Buffer,
        tag: u64,
    ) -> Result<(), Rejected> {
        match (direction, self.lender.is_some()) {
            (Direction::Read, false) => {
                self.submit_transfer_as::<true, false>(namespace, lba, buffer, tag)
            }
            (Direction::Read, true) => {
                self.submit_transfer_as::<true, true>(namespace, lba, buffer, tag)
            }
            (Direction::Write, false) => {
                self.submit_transfer_as::<false, false>(namespace, lba, buffer, tag)
            }
            (Direction::Write, true) => {
                self.submit_transfer_as::<false, true>(namespace, lba, buffer, tag)
            }
        }
    }

    #[inline(never)]
    fn submit_transfer_as<const IS_READ: bool, const IS_LENT: bool>(
        &mut self,
        namespace: &Namespace,
        lba: Lba,
        buffer: Buffer,
        tag: u64,
    ) -> Result<(), Rejected> {
        let request =
            if IS_READ { Request::read(lba, buffer) } else { Request::write(lba, buffer) };
        let reject = |reason, request: Request| match request.into_memory().0 {
            Payload::Buffer(buffer) => Rejected { reason, buffer },
            _ => unreachable!("a payload keeps its kind"),
        };
        if IS_LENT {
            try_steps!(self, namespace, request, tag, reject, [Traits::MAPPED]);
        } else {
            try_steps!(
                self,
                namespace,
                request,
                tag,
                reject,
                [
                    Traits::ZONED,
                    Traits::WITH_METADATA,
                    Traits::WITH_HOST_METADATA,
                    Traits::SPLIT,
                    Traits::SIMPLE
                ]
            );
        }
        self.submit_out_of_line(namespace, request, tag, reject)
    }

    /// Submits a request. If the request is refused, passes it to `reject` unchanged.
    #[inline(always)]
    fn submit_or<E>(
        &mut self,
        namespace: &Namespace,
        request: Request,
        tag: u64,
        reject: impl FnOnce(Rejection, Request) -> E,
    ) -> Result<(), E> {
        try_steps!(
            self,
            namespace,
            request,
            tag,
            reject,
            [Traits::SIMPLE, Traits::ZONED, Traits::WITH_METADATA, Traits::SPLIT]
        );
        self.submit_out_of_line(namespace, request, tag, reject)
    }

    #[inline(always)]
    fn submit_out_of_line<E>(
        &mut self,
        namespace: &Namespace,
        request: Request,
        tag: u64,
        reject: impl FnOnce(Rejection, Request) -> E,
    ) -> Result<(), E> {
        rarely();
        // Rebuild the request field by field. Then only this copy has to be in memory for the call
        // below, and the caller's request can stay in registers.
        let Request { memory, parameters } = request;
        let (payload, metadata) = memory.into_parts();
        let copy = Request { memory: Memory::new(payload, metadata), parameters };
        let submitted = self.submit_with_any_traits(namespace, copy, tag);
        submitted.map_err(|(reason, request)| reject(reason, request))
    }

    #[inline(never)]
    #[allow(clippy::result_large_err, reason = "a rejection must not have to allocate")]
    fn submit_with_any_traits(
        &mut self,
        namespace: &Namespace,
        request: Request,
        tag: u64,
    ) -> Result<(), (Rejection, Request)> {
        let reject = |reason, request| (reason, request);
        let (index, plan) = match self.check(Traits::all(), namespace, &request) {
            Ok(checked) => checked,
            Err(reason) => return Err((reason, request)),
        };
        if let QueueState::Failed(status) = self.state {
            let (payload, metadata) = request.into_memory();
            self.details[index].hold(payload, metadata);
            self.fail_unsent(index, plan.command.with(Traits::HELD), plan.blocks, status, tag);
            return Ok(());
        }
        self.submit_checked(index, namespace, request, plan, tag, reject)
    }

    #[inline(always)]
    fn submit_checked<E>(
        &mut self,
        index: usize,
        namespace: &Namespace,
        request: Request,
        plan: Plan,
        tag: u64,
        reject: impl FnOnce(Rejection, Request) -> E,
    ) -> Result<(), E> {
        let Request { memory, parameters } = request;
        let own_metadata = memory.metadata.as_ref().map(Buffer::iova);
        self.store_memory(index, plan.traits, memory);
        match self.prepare(index, namespace, &parameters, &plan, plan.traits, own_metadata) {
            Ok((Traits::PLAIN_PART, _)) => {
                self.start(index, &plan, Traits::PLAIN_PART, ExtraFields::default(), tag)
            }
            Ok((traits, extra)) => self.start(index, &plan, traits, extra, tag),
            Err(reason) => {
                let (payload, metadata) = self.take_memory(index, plan.traits);
                return Err(reject(
                    reason,
                    Request { memory: Memory::new(payload, metadata), parameters },
                ));
            }
        }
        Ok(())
    }

    /// Validates the request. Returns the index of the slot that the request will get, and the plan
    /// for its commands.
    #[inline(always)]
    fn check(
        &self,
        possible: Traits,
        namespace: &Namespace,
        request: &Request,
    ) -> Result<(usize, Plan), Rejection> {
        let Request { memory, parameters } = request;
        let payload = &*memory.payload;
        let metadata = &*memory.metadata;
        if possible.is_all() {
            self.check_payload(payload, parameters.operation)?;
        }
        let is_one_buffer = matches!(payload, Payload::Buffer(_));
        let metadata_bytes = metadata.as_ref().map(|buffer| buffer.len());
        let mut plan = Plan::new(
            possible,
            namespace,
            parameters,
            payload.bytes(),
            metadata_bytes,
            is_one_buffer,
        )?;
        if !possible.is_all() {
            self.check_key(possible, namespace, payload, parameters.operation)?;
        } else if namespace.controller != self.controller_id {
            return Err(Rejection::ForeignNamespace);
        }
        if !namespace.is_writable && !parameters.operation.is_read_only() {
            return Err(Rejection::ReadOnly);
        } else if plan.blocks == 0 {
            return Err(Rejection::Empty);
        }
        let index = self.slots.next_free().ok_or(Rejection::QueueFull)?;
        plan.traits |=
            self.traits_of_memory(possible, &plan, parameters, payload, metadata.as_ref())?;
        Ok((index, plan))
    }

    /// Checks in one comparison that the queue has not failed, and that the namespace and the
    /// payload belong to this queue's controller and DMA domain.
    #[inline(always)]
    fn check_key(
        &self,
        possible: Traits,
        namespace: &Namespace,
        payload: &Payload,
        operation: Operation,
    ) -> Result<(), Rejection> {
        let domain = match payload {
            Payload::None => self.domain_number,
            Payload::Buffer(buffer) => buffer.domain_if_aligned(),
            Payload::Shared(shared) if !operation.receives_data() => {
                shared.as_buffer().domain_if_aligned()
            }
            _ => return Err(NEEDS_OTHER_STEPS),
        };
        let key = if possible.contains(Traits::LENT) {
            self.gates.lending_key
        } else {
            self.gates.open_key
        };
        if namespace.controller.with_domain(domain) == key {
            Ok(())
        } else {
            Err(NEEDS_OTHER_STEPS)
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

    /// Returns the traits that the request needs because of its payload and its metadata buffer.
    #[inline(always)]
    fn traits_of_memory(
        &self,
        possible: Traits,
        plan: &Plan,
        request: &Parameters,
        payload: &Payload,
        metadata: Option<&Buffer>,
    ) -> Result<Traits, Rejection> {
        let need = |needed| need(needed, possible);
        let is_lending =
            if possible.is_all() { self.lender.is_some() } else { possible.contains(Traits::LENT) };
        // The lender maps a single buffer for the duration of each request, and changes that
        // buffer's device address. So it cannot map a list of buffers or a shared buffer.
        let mut traits = match payload {
            Payload::None => Traits::empty(),
            Payload::Buffer(_) if is_lending => Traits::LENT,
            Payload::Buffer(_) => Traits::empty(),
            Payload::List(buffers) if buffers.is_empty() => Traits::HELD,
            _ if is_lending => need(Traits::LENT | Traits::BOUNCED)?,
            Payload::Shared(shared) if self.can_use(shared.as_buffer()) => Traits::HELD,
            // Whether PRPs or SGLs can describe this payload is known only after trying to split it
            // into parts.
            _ => need(Traits::PART)?,
        };
        if let Some(handling) = plan.metadata {
            let is_direct = |own: &Buffer| !is_lending && self.can_use(own) && own.is_contiguous();
            if handling.place == Place::Bounced {
                traits |= need(Traits::HOST_METADATA | Traits::BOUNCED)?;
            } else if handling.host_work != HostWork::None || request.pi.has_own_pi {
                traits |= need(Traits::HOST_METADATA)?;
                // To compute a block's guard (CRC), the host needs the block's data to be
                // contiguous.
                if matches!(payload, Payload::List(buffers) if buffers.len() > 1) {
                    traits |= Traits::BOUNCED;
                }
            } else if let Some(own) = metadata {
                traits |= if is_direct(own) {
                    Traits::DIRECT_METADATA
                } else {
                    need(Traits::HOST_METADATA)?
                };
            }
        }
        let needs_details = Traits::PART | Traits::BOUNCED | Traits::HOST_METADATA;
        if (traits | plan.traits).intersects(needs_details) {
            traits |= Traits::HELD;
        }
        Ok(traits)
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
                    // Clear the staged metadata in two cases. A write for which the program gives
                    // no metadata must store zeroes. A read whose metadata the host checks must not
                    // see bytes left over from the slot's previous request.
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
            let details = &mut self.details[index];
            details.split = Split::new(namespace, request, plan);
            traits |= details.choose_how_to_describe_parts(traits, &self.data_pointers);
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

    /// Marks slot `index` as in use, and sends the request's first commands, unless the request
    /// must wait for earlier writes to its zone.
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
            self.send(index, command, traits, extra, None);
        } else {
            self.slots[index].command = command;
        }
    }

    /// Fails a request before any of its commands has been sent. The request still occupies slot
    /// `index` until `poll` returns the failure.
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
