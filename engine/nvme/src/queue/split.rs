//! Turning a request into commands.
//!
//! A request sends its parts through its own slot, so it always makes progress, and through
//! whatever spare slots it can borrow. Each slot takes the next part when its last one completes.

use std::mem;

use vroom_dma::Buffer;
use vroom_error::Rejection;
use vroom_spec::{
    Lba, Status,
    command::{Command, DEALLOCATE_ONE_RANGE, FORCE_UNIT_ACCESS, Opcode, SubmissionEntry},
};

use super::{
    NEVER, QueuePair,
    request::{Operation, Payload, Request},
    slot::{IoCommand, NO_SLOT, Part, SlotDetails},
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
    /// The flags of each command, in dword 12.
    flags: u32,
    /// The most blocks in one command.
    max_blocks: u64,
    /// The bits of an LBA that should not change within one command.
    boundary_mask: u64,
    /// How much of the payload goes with each block.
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
        let supported = |max_blocks, name| match max_blocks {
            0 => Err(Rejection::Unsupported(name)),
            _ => Ok(max_blocks),
        };
        let (blocks, max_blocks, block_bytes) = match operation {
            Operation::Transfer(Opcode::Compare) if !namespace.can_compare => {
                return Err(Rejection::Unsupported("Compare"));
            }
            Operation::Transfer(_) => (
                namespace.blocks_in(bytes as u64)?,
                namespace.max_transfer_blocks,
                namespace.block_bytes(),
            ),
            Operation::Trim { .. } if is_fua => {
                return Err(Rejection::Unsupported("FUA on a trim"));
            }
            Operation::Trim { blocks } => {
                (blocks, supported(namespace.max_trim_blocks, "trim (Dataset Management)")?, 0)
            }
            Operation::WriteZeroes { blocks } => {
                (blocks, supported(namespace.max_write_zeroes_blocks, "Write Zeroes")?, 0)
            }
            Operation::Flush => (1, 1, 0),
            Operation::Raw { .. } if bytes > namespace.max_transfer_bytes() => {
                return Err(Rejection::TooLong { max_blocks: namespace.max_transfer_blocks });
            }
            Operation::Raw { .. } => (1, 1, bytes),
        };
        namespace.check_range(lba, blocks)?;
        if !may_split && blocks > max_blocks {
            return Err(Rejection::TooLong { max_blocks });
        }
        let changes_blocks =
            matches!(operation, Operation::Transfer(Opcode::Write) | Operation::WriteZeroes { .. });
        let heeds_boundaries = may_split && matches!(operation, Operation::Transfer(_));
        Ok(Self {
            operation,
            namespace_id: namespace.id,
            flags: match (is_fua, changes_blocks) {
                (true, _) => FORCE_UNIT_ACCESS,
                (false, true) => namespace.write_flags,
                (false, false) => 0,
            },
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
        let blocks = self.blocks.min(self.max_blocks).min(to_boundary);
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
    pub(super) fn submit_in_parts(&mut self, split: Split, payload: Payload, tag: u64) {
        let owner = self.first_free;
        let (slot, request) = (&mut self.slots[owner], &mut self.details[owner].request);
        self.first_free = slot.next_free;
        self.in_flight += 1;
        (slot.tag, request.payload) = (tag, payload);
        if let Some(failure) = self.failure {
            self.finished.push_back((owner, Err(failure)));
            return self.leave_fast_path();
        }
        request.split = Some(split);
        self.send_part(owner, owner);
        self.send_parts_through_spares(owner);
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
        while self.first_spare != NO_SLOT && self.send_part(owner, self.first_spare) {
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
        if request.split.as_ref().is_some_and(|it| matches!(it.operation, Operation::Raw { .. })) {
            self.set_unclean_entries(self.rings.entries());
        } else if self.unclean_entries > 0 {
            self.set_unclean_entries(self.unclean_entries - 1);
        }
        let slot = &mut self.slots[through];
        let entry = self.rings.submissions.push(slot.begin_slowly(command));
        let Some(Part { owner, position, bytes }) = self.details[through].command.part else {
            let buffer = slot.buffer.as_ref().expect("the fast path has only reads and writes");
            entry.data_pointer[0] = buffer.iova();
            return self.data_pointers.describe_buffer(entry, buffer, &mut slot.list);
        };
        let SlotDetails { request, bounce, .. } = &self.details[owner];
        let split = request.split.as_ref().expect("a part has a request");
        match split.operation {
            Operation::Transfer(_) | Operation::WriteZeroes { .. } => {}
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
                entry.dwords_12_13 |= u64::from(split.flags);
            }
        }
        if bytes > 0 {
            let buffers =
                if split.is_bounced { bounce.as_slice() } else { request.payload.buffers() };
            self.data_pointers.describe(
                entry,
                Segments::new(buffers, position, bytes),
                &mut slot.list,
            );
        }
    }

    /// Also decides anew whether any request can take the fast path.
    pub(super) fn set_unclean_entries(&mut self, entries: usize) {
        let key = self.controller.id.with_domain(self.controller.domain.id().number());
        let is_possible = entries == 0 && self.lender.is_none() && self.failure.is_none();
        (self.unclean_entries, self.fast_submit_key) =
            (entries, if is_possible { key } else { NEVER });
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
        }
    }
}
