//! Submitting any request: it is checked in full, its memory is made reachable, and it goes in parts.

use std::slice;

use vroom_dma::{Buffer, protection::Access};
use vroom_error::Rejection;
use vroom_spec::Lba;

use super::{
    QueuePair,
    request::{Operation, Payload, Rejected, RejectedRequest, Request},
    split::Split,
};
use crate::namespace::{Direction, Namespace};

impl QueuePair {
    /// Queues any request. `tag` comes back with the completion.
    pub fn submit(
        &mut self,
        namespace: &Namespace,
        mut request: Request,
        tag: u64,
    ) -> Result<(), RejectedRequest> {
        match self.prepare(namespace, &mut request) {
            Ok(split) => self.submit_in_parts(split, request.payload, tag),
            Err(reason) => return Err(RejectedRequest { reason, request: request.into() }),
        }
        Ok(())
    }

    /// Queues a [flush](Request::flush).
    pub fn submit_flush(&mut self, namespace: &Namespace, tag: u64) -> Result<(), Rejection> {
        self.submit(namespace, Request::flush(), tag).map_err(|rejected| rejected.reason)
    }

    /// Queues a [trim](Request::trim).
    pub fn submit_trim(
        &mut self,
        namespace: &Namespace,
        lba: Lba,
        blocks: u64,
        tag: u64,
    ) -> Result<(), Rejection> {
        self.submit(namespace, Request::trim(lba, blocks), tag).map_err(|rejected| rejected.reason)
    }

    /// Queues a request that makes the blocks read as zeroes.
    pub fn submit_write_zeroes(
        &mut self,
        namespace: &Namespace,
        lba: Lba,
        blocks: u64,
        tag: u64,
    ) -> Result<(), Rejection> {
        let request = Request::write_zeroes(lba, blocks);
        self.submit(namespace, request, tag).map_err(|rejected| rejected.reason)
    }

    #[cold]
    pub(super) fn submit_transfer_slowly(
        &mut self,
        direction: Direction,
        namespace: &Namespace,
        lba: Lba,
        buffer: Buffer,
        tag: u64,
    ) -> Result<(), Rejected> {
        let mut request = Request::new(Operation::Transfer(direction.opcode()), lba, buffer.into());
        match (self.prepare(namespace, &mut request), request.payload) {
            (Ok(split), payload) => self.submit_in_parts(split, payload, tag),
            (Err(reason), Payload::Buffer(buffer)) => return Err(Rejected { reason, buffer }),
            (Err(_), _) => unreachable!("a payload keeps its kind"),
        }
        Ok(())
    }

    fn prepare(
        &mut self,
        namespace: &Namespace,
        request: &mut Request,
    ) -> Result<Split, Rejection> {
        self.check_payload(request)?;
        let mut split = Split::new(namespace, request)?;
        if namespace.controller != self.controller.id {
            return Err(Rejection::ForeignNamespace);
        } else if !namespace.is_writable && !request.operation.is_read_only() {
            return Err(Rejection::ReadOnly);
        } else if split.is_sent() {
            return Err(Rejection::Empty);
        } else if self.in_flight == self.depth {
            return Err(Rejection::QueueFull);
        }
        if self.failure.is_none() {
            split.is_bounced = self.needs_bounce(&split, &request.payload);
            self.make_reachable(request, split.is_bounced)?;
        }
        Ok(split)
    }

    fn check_payload(&self, request: &Request) -> Result<(), Rejection> {
        let is_foreign = |buffer: &Buffer| buffer.domain() != self.controller.domain.id();
        match &request.payload {
            // A queue that has failed takes back the buffers that it detached, and fails them too.
            payload if self.failure.is_none() && payload.buffers().iter().any(is_foreign) => {
                Err(Rejection::ForeignBuffer)
            }
            Payload::Buffer(buffer) if !buffer.iova().is_multiple_of(4) => {
                Err(Rejection::MisalignedBuffer)
            }
            Payload::Shared(_) if request.operation.receives_data() => Err(Rejection::SharedBuffer),
            _ => Ok(()),
        }
    }

    /// Whether the payload has to be copied through one buffer of our own.
    fn needs_bounce(&self, split: &Split, payload: &Payload) -> bool {
        match payload {
            Payload::None | Payload::Buffer(_) => false,
            _ if payload.bytes() == 0 => false,
            // A lender maps one buffer for each request, and changes that buffer's address.
            _ => self.lender.is_some() || !split.can_name(payload.buffers(), &self.data_pointers),
        }
    }

    fn make_reachable(&mut self, request: &mut Request, is_bounced: bool) -> Result<(), Rejection> {
        let Request { payload, operation, .. } = request;
        let buffers = if is_bounced {
            let (bytes, kept) = (payload.bytes(), &mut self.details[self.first_free].bounce);
            if kept.as_ref().is_none_or(|buffer| buffer.capacity() < bytes) {
                *kept = self.controller.domain.allocate(bytes).ok();
            }
            let bounce = kept.as_mut().ok_or(Rejection::NoBounceMemory)?;
            bounce.set_window(0..bytes);
            if operation.sends_data() {
                gather(payload.buffers(), bounce);
            }
            slice::from_mut(bounce)
        } else {
            payload.owned_buffers()
        };
        let (Some(lender), [buffer]) = (&mut self.lender, buffers) else { return Ok(()) };
        let access = match (operation.sends_data(), operation.receives_data()) {
            (true, true) => Access::Both,
            (false, true) => Access::Write,
            (_, false) => Access::Read,
        };
        lender.lend(buffer, access).map_err(|error| Rejection::NotMapped(error.kind()))
    }
}

fn gather(buffers: &[Buffer], mut into: &mut [u8]) {
    for buffer in buffers {
        into.split_off_mut(..buffer.len()).expect("it has room for all").copy_from_slice(buffer);
    }
}
