//! The general way to submit. It checks a request in full, makes its memory reachable by the drive,
//! and sends it in parts.

use std::slice;

use vroom_dma::{Buffer, Domain, protection::Access};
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
            Ok(split) => self.submit_in_parts(split, request.payload, request.metadata, tag),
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
            (Ok(split), payload) => self.submit_in_parts(split, payload, None, tag),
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
            split.staged_bytes().map_or(Ok(()), |bytes| self.make_room_for_metadata(bytes))?;
            self.make_reachable(request, &split)?;
        }
        Ok(split)
    }

    fn check_payload(&self, request: &Request) -> Result<(), Rejection> {
        let is_foreign = |buffer: &Buffer| buffer.domain() != self.controller.domain.id();
        match &request.payload {
            // A failed queue returns buffers detached from its domain. If they are submitted again,
            // the request must fail with the queue's status, and not be rejected as foreign.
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

    /// Whether the payload must be copied through the slot's bounce buffer.
    fn needs_bounce(&self, split: &Split, payload: &Payload) -> bool {
        match payload {
            _ if split.metadata.is_some_and(|plan| plan.needs_bounce(payload)) => true,
            Payload::None | Payload::Buffer(_) => false,
            _ if payload.bytes() == 0 => false,
            // A lender maps one buffer for each request, and changes that buffer's address.
            _ => self.lender.is_some() || !split.can_name(payload.buffers(), &self.data_pointers),
        }
    }

    /// Provides the staging buffer for separate metadata. A command has a single metadata pointer,
    /// so the buffer must be contiguous for the drive.
    fn make_room_for_metadata(&mut self, bytes: usize) -> Result<(), Rejection> {
        let kept = &mut self.details[self.first_free].staged_metadata;
        let staged = with_window(kept, &self.controller.ring_domain, bytes)?;
        let rule = "this backend takes 2 MiB of metadata in one request; make it shorter";
        if staged.is_contiguous() { Ok(()) } else { Err(Rejection::Inconsistent(rule)) }
    }

    fn make_reachable(&mut self, request: &mut Request, split: &Split) -> Result<(), Rejection> {
        let Request { payload, operation, .. } = request;
        let buffers = if split.is_bounced {
            let kept = &mut self.details[self.first_free].bounce;
            let bounce = with_window(kept, &self.controller.domain, split.bytes())?;
            if operation.sends_data() {
                let (stride, bytes) = split.bounce_layout(bounce);
                let pieces = bounce.chunks_mut(stride).map(|piece| &mut piece[..bytes]);
                copy_pieces(payload.buffers().iter().map(|buffer| &buffer[..]), pieces);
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

/// Returns the buffer in `kept` with its window set to `bytes`. Allocates a new one if it is
/// missing or too small.
fn with_window<'a>(
    kept: &'a mut Option<Buffer>,
    domain: &Domain,
    bytes: usize,
) -> Result<&'a mut Buffer, Rejection> {
    if kept.as_ref().is_none_or(|buffer| buffer.capacity() < bytes) {
        *kept = domain.allocate(bytes).ok();
    }
    let buffer = kept.as_mut().ok_or(Rejection::NoBounceMemory)?;
    buffer.set_window(0..bytes);
    Ok(buffer)
}

/// Copies one sequence of slices into another. Both have the same total length, but may be cut at
/// different places.
pub(super) fn copy_pieces<'a>(
    mut from: impl Iterator<Item = &'a [u8]>,
    into: impl Iterator<Item = &'a mut [u8]>,
) {
    let mut source: &[u8] = &[];
    for mut target in into {
        while !target.is_empty() {
            if source.is_empty() {
                source = from.next().expect("there is data for all");
            }
            let (now, rest) = target.split_at_mut(source.len().min(target.len()));
            now.copy_from_slice(&source[..now.len()]);
            source = &source[now.len()..];
            target = rest;
        }
    }
}
