//! Turning a request into commands.
//!
//! A request sends its parts through its own slot, so it always makes progress, and through
//! whatever spare slots it can borrow. Each slot takes the next part when its last one completes.

use std::{mem, slice};

use vroom_dma::Buffer;
use vroom_error::Rejection;
use vroom_spec::{
    Lba, Status,
    command::{Command, DEALLOCATE_ONE_RANGE, FORCE_UNIT_ACCESS, Opcode, SubmissionEntry},
};

use super::{
    NEVER, QueuePair,
    metadata::{MetadataPlan, Place},
    request::{Operation, Payload, Request},
    slot::{IoCommand, NO_SLOT, Part, SlotDetails},
    zone_order::ZoneSpan,
};
use crate::{
    data_pointer::{Policy, Position, Segments},
    namespace::Namespace,
};

/// How far a request has come. It counts in blocks; a flush or a raw command is one "block".
#[derive(Clone)]
pub struct Split {
    pub operation: Operation,
    namespace_id: u32,
    /// The flags of each command, in dwords 12 and 13.
    flags: u64,
    /// The most blocks in one command.
    max_blocks: u64,
    /// The bits of an LBA that should not change within one command.
    boundary_mask: u64,
    /// No command crosses a multiple of this many blocks.
    zone_blocks: Option<u64>,
    /// The zones in which it has to wait its turn.
    zone_span: Option<ZoneSpan>,
    pub metadata: Option<MetadataPlan>,
    /// How much of the payload, or of the bounce buffer, goes with each block.
    block_bytes: usize,
    may_split: bool,
    pub may_retry: bool,
    /// The drive works on the slot's bounce buffer, and not on the payload.
    pub is_bounced: bool,
    /// What has not been sent yet, and where in the payload that starts.
    lba: Lba,
    blocks: u64,
    position: Position,
    parts_in_flight: usize,
    result: Result<(), Status>,
}

impl Split {
    /// Fails if the namespace cannot serve the request.
    pub fn new(namespace: &Namespace, request: &Request) -> Result<Self, Rejection> {
        let &Request { operation, lba, is_fua, may_split, may_retry, .. } = request;
        let bytes = request.payload.bytes();
        let metadata = MetadataPlan::new(namespace, request)?;
        let supported = |max_blocks, name| match max_blocks {
            0 => Err(Rejection::Unsupported(name)),
            _ => Ok(max_blocks),
        };
        let (blocks, max_blocks, block_bytes) = match operation {
            Operation::Transfer(Opcode::Compare) if !namespace.can_compare => {
                return Err(Rejection::Unsupported("Compare"));
            }
            Operation::Transfer(opcode) => {
                let block_bytes =
                    metadata.map_or(namespace.block_bytes(), |it| it.transferred_block_bytes());
                let blocks = match request.pi.has_extended_blocks {
                    false => namespace.blocks_in(bytes as u64)?,
                    true if bytes.is_multiple_of(block_bytes) => (bytes / block_bytes) as u64,
                    true => {
                        return Err(Rejection::NotWholeBlocks { bytes: bytes as u64, block_bytes });
                    }
                };
                let max_blocks = match opcode {
                    Opcode::ZoneAppend => {
                        supported(namespace.max_append_blocks, "appends to this namespace")?
                    }
                    _ => namespace.max_transfer_blocks,
                };
                (blocks, max_blocks, block_bytes)
            }
            Operation::Trim { .. } if is_fua => {
                return Err(Rejection::Unsupported("FUA on a trim"));
            }
            Operation::Trim { blocks } => {
                (blocks, supported(namespace.max_trim_blocks, "trim (Dataset Management)")?, 0)
            }
            Operation::WriteZeroes { blocks } => {
                (blocks, supported(namespace.max_write_zeroes_blocks, "Write Zeroes")?, 0)
            }
            Operation::Flush | Operation::ManageZone(_) => (1, 1, 0),
            Operation::Raw { .. } if bytes > namespace.max_transfer_bytes() => {
                return Err(Rejection::TooLong { max_blocks: namespace.max_transfer_blocks });
            }
            Operation::Raw { .. } if !bytes.is_multiple_of(4) => {
                return Err(Rejection::Inconsistent("a raw command moves a multiple of 4 bytes"));
            }
            Operation::Raw { .. } => (1, 1, bytes),
        };
        namespace.check_range(lba, blocks)?;
        if !may_split && blocks > max_blocks {
            return Err(Rejection::TooLong { max_blocks });
        }
        if let Some((own, plan)) = request.metadata.as_ref().zip(metadata)
            && own.len() != plan.bytes_for(blocks)
        {
            return Err(Rejection::MetadataLength {
                bytes: own.len(),
                needed: plan.bytes_for(blocks),
            });
        }
        let (zone_blocks, zone_span) = Self::zones_of(namespace, request, blocks)?;
        let heeds_boundaries = may_split && matches!(operation, Operation::Transfer(_));
        Ok(Self {
            operation,
            namespace_id: namespace.id,
            flags: Self::flags_of(namespace, request)?
                | metadata.map_or(0, |it| u64::from(it.flags)),
            zone_blocks,
            zone_span,
            metadata,
            max_blocks,
            boundary_mask: if heeds_boundaries { namespace.boundary_mask } else { 1 << 63 },
            block_bytes,
            may_split,
            may_retry,
            is_bounced: false,
            lba,
            blocks,
            position: Position::default(),
            parts_in_flight: 0,
            result: Ok(()),
        })
    }

    fn flags_of(namespace: &Namespace, request: &Request) -> Result<u64, Rejection> {
        const FUA: u64 = FORCE_UNIT_ACCESS as u64;
        let forced = if request.is_fua { FUA } else { 0 };
        let durable = forced | namespace.write_flags & FUA;
        Ok(match (request.operation, request.placement) {
            (Operation::Transfer(Opcode::Write), None) => forced | namespace.write_flags,
            (Operation::Transfer(Opcode::Write), Some(id)) => durable | namespace.placement(id)?,
            (_, Some(_)) => return Err(Rejection::Inconsistent("only a write can be placed")),
            (Operation::Transfer(Opcode::ZoneAppend) | Operation::WriteZeroes { .. }, _) => durable,
            (Operation::ManageZone(action), _) => (action as u64) << 32,
            _ => forced,
        })
    }

    /// The size of the zones at whose ends it is split, and those in which it waits its turn.
    fn zones_of(
        namespace: &Namespace,
        request: &Request,
        blocks: u64,
    ) -> Result<(Option<u64>, Option<ZoneSpan>), Rejection> {
        let Request { operation, lba, may_split, .. } = *request;
        let names_a_zone =
            matches!(operation, Operation::ManageZone(_) | Operation::Transfer(Opcode::ZoneAppend));
        let Some(format) = namespace.zones else {
            return if names_a_zone {
                Err(Rejection::Unsupported("zones in this namespace"))
            } else {
                Ok((None, None))
            };
        };
        let zone_blocks = format.zone_blocks;
        if names_a_zone && !lba.is_multiple_of(zone_blocks) {
            return Err(Rejection::NotAZone { lba, zone_blocks });
        }
        let is_ordered = match operation {
            Operation::Transfer(Opcode::Write)
            | Operation::WriteZeroes { .. }
            | Operation::ManageZone(_) => true,
            Operation::Transfer(_) if !format.reads_across_zones => false,
            _ => return Ok((None, None)),
        };
        let zones = lba / zone_blocks..(lba + blocks).div_ceil(zone_blocks);
        if !may_split && zones.end - zones.start > 1 {
            return Err(Rejection::TooLong { max_blocks: zone_blocks - lba % zone_blocks });
        }
        Ok((
            Some(zone_blocks),
            is_ordered.then_some(ZoneSpan { namespace_id: namespace.id, zones }),
        ))
    }

    /// The size of all that is still to be transferred, less separate metadata.
    pub fn bytes(&self) -> usize {
        self.blocks as usize * self.block_bytes
    }

    /// The size of the separate metadata that is still to be transferred, if there is any.
    pub fn staged_bytes(&self) -> Option<usize> {
        self.metadata.filter(|it| it.place == Place::Staged).map(|it| it.bytes_for(self.blocks))
    }

    /// The distance between the payload's pieces in a bounce buffer, and their length.
    pub fn bounce_layout(&self, bounce: &Buffer) -> (usize, usize) {
        match self.metadata.filter(|it| it.place == Place::Bounced) {
            Some(plan) => (self.block_bytes, self.block_bytes - plan.bytes_for(1)),
            None => (bounce.len(), bounce.len()),
        }
    }

    pub fn is_sent(&self) -> bool {
        self.blocks == 0
    }

    /// Whether commands can name `buffers` as they are. Each command must end with a block.
    pub fn can_name(&self, buffers: &[Buffer], policy: &Policy) -> bool {
        let mut trial = self.clone();
        loop {
            match trial.next_blocks(buffers, policy) {
                all if all == trial.blocks => return true,
                some if some > 0 && self.may_split => trial.advance(buffers, some),
                _ => return false,
            }
        }
    }

    /// How many blocks the next command can have.
    fn next_blocks(&self, buffers: &[Buffer], policy: &Policy) -> u64 {
        let to_boundary = (self.lba | !self.boundary_mask) - self.lba + 1;
        let to_zone_end = self.zone_blocks.map_or(u64::MAX, |blocks| blocks - self.lba % blocks);
        let blocks = self.blocks.min(self.max_blocks).min(to_boundary).min(to_zone_end);
        if self.block_bytes == 0 {
            return blocks;
        }
        let wanted = Segments::new(buffers, self.position, blocks as usize * self.block_bytes);
        (policy.reach(wanted) / self.block_bytes) as u64
    }

    fn advance(&mut self, buffers: &[Buffer], blocks: u64) {
        self.position.advance(buffers, blocks as usize * self.block_bytes);
        (self.lba, self.blocks) = (self.lba + blocks, self.blocks - blocks);
    }
}

impl SlotDetails {
    /// The next command of this slot's request. After a failure, no further one is sent.
    fn take_part(&mut self, owner: usize, policy: &Policy) -> Option<(IoCommand, Part)> {
        let split = self.request.split.as_mut().filter(|it| !it.is_sent() && it.result.is_ok())?;
        let buffers =
            if split.is_bounced { self.bounce.as_slice() } else { self.request.payload.buffers() };
        let blocks = split.next_blocks(buffers, policy);
        let command = IoCommand::new(
            split.operation.opcode(),
            split.namespace_id,
            split.lba,
            blocks - 1,
            split.flags,
        );
        let part =
            Part { owner, position: split.position, bytes: blocks as usize * split.block_bytes };
        split.advance(buffers, blocks);
        split.parts_in_flight += 1;
        Some((command, part))
    }
}

impl QueuePair {
    /// The caller has checked the request, and that a slot is free.
    #[inline(never)]
    pub(super) fn submit_in_parts(
        &mut self,
        split: Split,
        payload: Payload,
        metadata: Option<Buffer>,
        tag: u64,
    ) {
        let owner = self.first_free;
        let (slot, request) = (&mut self.slots[owner], &mut self.details[owner].request);
        self.first_free = slot.next_free;
        self.in_flight += 1;
        (slot.tag, request.payload, request.metadata) = (tag, payload, metadata);
        if let Some(failure) = self.failure {
            self.finished.push_back((owner, Err(failure)));
            return self.leave_fast_path();
        }
        let (details, is_read) = (&mut self.details[owner], split.operation.receives_data());
        let begun =
            split.metadata.map_or(Ok(()), |it| it.begin(details, split.is_bounced, is_read));
        let span = &details.request.split.insert(split).zone_span;
        if begun.is_err() {
            self.finished.push_back((owner, begun));
            self.leave_fast_path();
        } else if span.as_ref().is_none_or(|span| self.zone_order.join(owner, span)) {
            self.send_part(owner, owner);
            self.send_parts_through_spares(owner);
        }
    }

    /// Returns whether there was a part left to send.
    fn send_part(&mut self, owner: usize, through: usize) -> bool {
        let Some((command, part)) = self.details[owner].take_part(owner, &self.data_pointers)
        else {
            return false;
        };
        self.details[through].command.part = Some(part);
        self.send(through, command);
        true
    }

    fn send_parts_through_spares(&mut self, owner: usize) {
        let is_ordered =
            self.details[owner].request.split.as_ref().is_some_and(|it| it.zone_span.is_some());
        while !is_ordered && self.first_spare != NO_SLOT && self.send_part(owner, self.first_spare)
        {
            self.first_spare = self.slots[self.first_spare].next_free;
        }
    }

    /// The slot that holds the request of this slot's command.
    pub(super) fn owner_of(&self, index: usize) -> usize {
        self.details[index].command.part.map_or(index, |part| part.owner)
    }

    /// Puts a command in the ring, for the first time or again.
    pub(super) fn send(&mut self, through: usize, command: IoCommand) {
        let request = &self.details[self.owner_of(through)].request;
        let has_extra_fields = request.split.as_ref().map_or(command.is_tagged(), |split| {
            split.metadata.is_some() || matches!(split.operation, Operation::Raw { .. })
        });
        let search = self.details[through].command.search;
        let tried = |bytes| search.map_or(bytes, |search| search.share_of(bytes));
        if has_extra_fields {
            self.set_unclean_entries(self.rings.entries());
        } else if self.unclean_entries > 0 {
            self.set_unclean_entries(self.unclean_entries - 1);
        }
        let slot = &mut self.slots[through];
        let entry = self.rings.submissions.push(slot.begin_slowly(command));
        let Some(Part { owner, position, bytes }) = self.details[through].command.part else {
            let buffer = slot.buffer.as_ref().expect("the fast path has only reads and writes");
            entry.dwords_14_15 = if has_extra_fields { command.tags() } else { 0 };
            let all =
                Segments::new(slice::from_ref(buffer), Position::default(), tried(buffer.len()));
            return self.data_pointers.describe(entry, all, &mut slot.list);
        };
        let SlotDetails { request, bounce, staged_metadata, .. } = &self.details[owner];
        let split = request.split.as_ref().expect("a part has a request");
        match split.operation {
            Operation::Transfer(_) | Operation::WriteZeroes { .. } | Operation::ManageZone(_) => {
                if let Some(plan) = &split.metadata {
                    plan.describe(entry, command.lba, staged_metadata.as_ref());
                }
            }
            Operation::Flush => {
                *entry = SubmissionEntry { header: entry.header, ..Default::default() }
            }
            Operation::Trim { .. } => {
                // Some drives read a whole page of ranges, however many there are.
                slot.list.fill(0);
                slot.list[4..8].copy_from_slice(&(command.dword_12 as u32 + 1).to_le_bytes());
                slot.list[8..16].copy_from_slice(&command.lba.to_le_bytes());
                entry.data_pointer = [slot.list.iova(), 0];
                (entry.dwords_10_11, entry.dwords_12_13) = (DEALLOCATE_ONE_RANGE, 0);
            }
            Operation::Raw { dwords_2_3, dwords, .. } => {
                let raw = Command { dwords_2_3, dwords, ..Command::default() };
                *entry = SubmissionEntry { header: entry.header, ..raw.encode(0, [0, 0]) };
                entry.dwords_12_13 |= split.flags;
            }
        }
        if bytes > 0 {
            let buffers =
                if split.is_bounced { bounce.as_slice() } else { request.payload.buffers() };
            self.data_pointers.describe(
                entry,
                Segments::new(buffers, position, tried(bytes)),
                &mut slot.list,
            );
        }
    }

    /// The controller and the domain that a request must be for.
    pub(super) fn submit_key(&self) -> u64 {
        self.controller.id.with_domain(self.controller.domain.id().number())
    }

    /// Sets how many ring entries may still have stale extra fields, and from that which fast path
    /// is open.
    pub(super) fn set_unclean_entries(&mut self, entries: usize) {
        let key = self.submit_key();
        let is_possible = self.lender.is_none() && self.failure.is_none();
        let key_if = |wanted| if is_possible && entries == wanted { key } else { NEVER };
        (self.fast_submit_key, self.tagged_submit_key) = (key_if(0), key_if(self.rings.entries()));
        self.unclean_entries = entries;
    }

    /// Takes the final result of the command in this slot. That ends its request, or carries it on.
    pub(super) fn conclude(&mut self, index: usize, result: Result<(), Status>) {
        let owner = self.owner_of(index);
        self.details[index].command = Default::default();
        let Some(split) = &mut self.details[owner].request.split else {
            return self.finished.push_back((owner, result));
        };
        split.parts_in_flight -= 1;
        split.result = split.result.and(result);
        if let Some(failure) = self.failure.filter(|_| !split.is_sent()) {
            split.result = split.result.and(Err(failure));
        }
        if index != owner {
            self.slots[index].next_free = mem::replace(&mut self.first_spare, index);
        }
        if !split.is_sent() && split.result.is_ok() {
            if index == owner {
                self.send_part(owner, owner);
            }
            self.send_parts_through_spares(owner);
            self.needs_ring = true;
        } else if split.parts_in_flight == 0 {
            self.finished.push_back((owner, split.result));
            if let Some(span) = &split.zone_span {
                self.zone_order.leave(span).into_iter().for_each(|next| self.start_turn(next));
            }
        }
    }

    /// Starts a request that has waited for its zone. `poll` sends its first command later, because
    /// the rings may be about to be rebuilt after a reset.
    fn start_turn(&mut self, owner: usize) {
        let first = self.details[owner].take_part(owner, &self.data_pointers);
        let (command, part) = first.expect("it has sent nothing yet");
        (self.slots[owner].command, self.details[owner].command.part) = (command, Some(part));
        self.to_resend.push(owner);
    }
}
