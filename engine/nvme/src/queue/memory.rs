//! A request's memory: storing it, making it reachable by the drive, and handing it back.

use std::mem;

use vroom_dma::{Buffer, Domain, protection::Access};
use vroom_error::Rejection;

use super::{
    QueuePair,
    command::{IoCommand, Traits},
    details::SlotDetails,
    request::{Memory, Payload},
};

impl QueuePair {
    /// Stores a request's buffers in the free slot `index` or, with `Traits::HELD`, in that slot's
    /// `SlotDetails`.
    #[inline(always)]
    pub(super) fn store_memory(&mut self, index: usize, traits: Traits, memory: Memory) {
        if traits.contains(Traits::HELD) {
            let details = &mut self.details[index];
            let (payload, metadata) = memory.into_parts();
            return details.hold(payload, metadata);
        }
        let slot = &mut self.slots[index];
        let (payload, metadata) = memory.into_parts();
        match payload {
            Payload::Buffer(buffer) => {
                let (buffer, _) = slot.hold(buffer);
                // Attach the metadata buffer to the data buffer now, because that is how the
                // completion returns the two.
                if let Some(metadata) = metadata {
                    buffer.attach(metadata);
                }
            }
            // Any other kind of payload has `Traits::HELD`, and is stored in the slot's details
            // instead.
            _ => debug_assert!(metadata.is_none()),
        }
    }

    /// Undoes `store_memory`.
    #[cold]
    pub(super) fn take_memory(
        &mut self,
        index: usize,
        traits: Traits,
    ) -> (Payload, Option<Buffer>) {
        let details = &mut self.details[index];
        match self.slots[index].buffer.take() {
            Some(mut buffer) => {
                let has_metadata = traits.contains(Traits::DIRECT_METADATA);
                let metadata = if has_metadata { buffer.take_attached() } else { None };
                (Payload::Buffer(buffer), metadata)
            }
            None => (mem::take(&mut details.payload), details.metadata.take()),
        }
    }

    /// Returns the device address of the slot's buffer for separate metadata. Allocates the buffer
    /// if it is missing or smaller than `bytes`.
    #[inline(always)]
    pub(super) fn stage_metadata(
        &mut self,
        index: usize,
        bytes: usize,
        clears: bool,
    ) -> Result<u64, Rejection> {
        let staged = match &mut self.details[index].staged_metadata {
            Some(staged) if staged.len() >= bytes => staged,
            kept => allocate_for_metadata(kept, &self.controller.ring_domain, bytes)?,
        };
        if clears {
            staged[..bytes].fill(0);
        }
        Ok(staged.iova())
    }

    /// Makes sure that the slot has a bounce buffer, and copies a write's payload into that buffer.
    pub(super) fn fill_bounce(
        &mut self,
        index: usize,
        command: IoCommand,
        bytes: usize,
    ) -> Result<(), Rejection> {
        let SlotDetails { bounce, payload, metadata_plan, .. } = &mut self.details[index];
        if bounce.as_ref().is_none_or(|buffer| buffer.capacity() < bytes) {
            *bounce = self.controller.domain.allocate(bytes).ok();
        }
        let bounce = bounce.as_mut().ok_or(Rejection::NoBounceMemory)?;
        bounce.set_window(0..bytes);
        if command.sends_data() {
            let (stride, length) = metadata_plan.bounce_layout(command.traits(), bytes);
            let pieces = bounce.chunks_mut(stride).map(|piece| &mut piece[..length]);
            copy_pieces(payload.buffers().iter().map(|buffer| &buffer[..]), pieces);
        }
        Ok(())
    }

    /// Maps the request's one buffer for the drive.
    #[inline(always)]
    pub(super) fn lend(&mut self, index: usize, command: IoCommand) -> Result<(), Rejection> {
        let access = match (command.sends_data(), command.receives_data()) {
            (true, true) => Access::Both,
            (false, true) => Access::Write,
            (_, false) => Access::Read,
        };
        let buffer = match &mut self.slots[index].buffer {
            Some(buffer) => buffer,
            None => &mut self.details[index].owned_data(command.traits())[0],
        };
        let lender = self.lender.as_mut().expect("only a queue with a lender lends");
        lender.lend(buffer, access).map_err(|error| Rejection::NotMapped(error.kind()))
    }

    /// Takes the memory of a request with `Traits::HELD` back from the drive. Returns that memory
    /// packed into the one buffer that a completion carries.
    #[inline(always)]
    pub(super) fn return_held_memory(
        &mut self,
        index: usize,
        command: IoCommand,
        traits: Traits,
        has_moved_data: bool,
    ) -> Option<Buffer> {
        let details = &mut self.details[index];
        if traits.contains(Traits::LENT) {
            let lender = self.lender.as_mut().expect("only a queue with a lender lends");
            lender.take_back(&mut details.owned_data(traits)[0]);
            self.gates.close_poll();
        }
        if traits.contains(Traits::BOUNCED) {
            let bounce = details.bounce.as_ref().expect("the request was bounced");
            if command.receives_data() && has_moved_data {
                let (stride, length) = details.metadata_plan.bounce_layout(traits, bounce.len());
                let into = details.payload.owned_buffers().iter_mut().map(|buffer| &mut buffer[..]);
                copy_pieces(bounce.chunks(stride).map(|piece| &piece[..length]), into);
            }
            // Discard a bounce buffer that could not be unmapped. It has been detached from the DMA
            // domain, and cannot be used again.
            details.bounce.take_if(|bounce| bounce.domain().number() != self.domain_number);
        }
        pack(mem::take(&mut details.payload), details.metadata.take())
    }

    /// Like `return_held_memory`, for any request whose memory the controller may still be
    /// accessing. The program gets copies of its buffers, and all memory that the controller can
    /// reach is leaked.
    #[cold]
    pub(super) fn return_exposed_memory(&mut self, index: usize, traits: Traits) -> Option<Buffer> {
        let (mut payload, mut metadata) = self.take_memory(index, traits);
        let details = &mut self.details[index];
        mem::forget(details.staged_metadata.take());
        if traits.contains(Traits::DIRECT_METADATA) {
            metadata.iter_mut().for_each(Buffer::detach);
        }
        if traits.contains(Traits::BOUNCED) {
            mem::forget(details.bounce.take());
        } else if let Payload::Shared(shared) = &payload {
            // Leak a reference to the shared buffer, so that the buffer is never freed and never
            // becomes writable again.
            mem::forget(shared.clone());
        } else {
            payload.owned_buffers().iter_mut().for_each(Buffer::detach);
        }
        pack(payload, metadata)
    }
}

/// Combines all of a request's buffers into the one buffer that its completion carries.
#[inline(always)]
fn pack(payload: Payload, metadata: Option<Buffer>) -> Option<Buffer> {
    let data = match payload {
        Payload::Buffer(buffer) => Some(buffer),
        Payload::List(buffers) => Buffer::chain(buffers),
        Payload::Shared(_) | Payload::None => None,
    };
    let Some(mut data) = data else { return metadata };
    if let Some(metadata) = metadata {
        data.attach(metadata);
    }
    Some(data)
}

/// Allocates a buffer for separate metadata, and stores it in `kept`. A command has a single
/// metadata pointer, so this fails unless the buffer is contiguous for the drive.
#[cold]
fn allocate_for_metadata<'a>(
    kept: &'a mut Option<Buffer>,
    domain: &Domain,
    bytes: usize,
) -> Result<&'a mut Buffer, Rejection> {
    let staged = domain.allocate(bytes).map_err(|_| Rejection::NoBounceMemory)?;
    if !staged.is_contiguous() {
        let rule = "this backend takes 2 MiB of metadata in one request; make it shorter";
        return Err(Rejection::Inconsistent(rule));
    }
    Ok(kept.insert(staged))
}

/// Copies one sequence of slices into another. Both have the same total length, but may be cut at
/// different places.
fn copy_pieces<'a>(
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
