//! Cutting a request into commands that respect the limits of the drive and its namespace.

use vroom_dma::Buffer;
use vroom_error::Rejection;
use vroom_spec::{
    Lba, Status,
    command::{FORCE_UNIT_ACCESS, Opcode},
};

use super::{
    metadata::{MetadataPlan, Place},
    request::{Operation, Request},
    slot::IoCommand,
    zone_order::ZoneSpan,
};
use crate::{
    data_pointer::{Policy, Position, Segments},
    namespace::{NO_BOUNDARY, Namespace},
};

/// The piece of a request that one command carries.
#[derive(Clone, Copy)]
pub struct Part {
    /// The slot that holds the request.
    pub owner: usize,
    pub position: Position,
    pub bytes: usize,
}

/// The progress of a request through its commands, counted in blocks. A flush or a raw command
/// counts as one block.
#[derive(Clone)]
pub struct Split {
    pub operation: Operation,
    namespace_id: u32,
    /// The flags of each command, in dwords 12 and 13.
    pub flags: u64,
    /// The most blocks in one command.
    max_blocks: u64,
    /// The bits of an LBA that should not change within one command.
    boundary_mask: u64,
    /// No command crosses a multiple of this many blocks.
    zone_blocks: Option<u64>,
    /// The zones in which the request must wait for earlier writes.
    pub zone_span: Option<ZoneSpan>,
    pub metadata: Option<MetadataPlan>,
    /// How many bytes of the payload, or of the bounce buffer, each block takes up.
    block_bytes: usize,
    may_split: bool,
    pub may_retry: bool,
    /// The drive works on the slot's bounce buffer, and not on the payload.
    pub is_bounced: bool,
    /// The first block that has not been sent. `blocks` counts the unsent blocks, and `position` is
    /// where their data starts.
    lba: Lba,
    blocks: u64,
    position: Position,
    pub parts_in_flight: usize,
    pub result: Result<(), Status>,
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
                    metadata.map_or(namespace.block_bytes(), |plan| plan.transferred_block_bytes());
                let blocks = if !request.pi.has_extended_blocks {
                    namespace.blocks_in(bytes as u64)?
                } else if bytes.is_multiple_of(block_bytes) {
                    (bytes / block_bytes) as u64
                } else {
                    return Err(Rejection::NotWholeBlocks { bytes: bytes as u64, block_bytes });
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
                | metadata.map_or(0, |plan| u64::from(plan.flags)),
            zone_blocks,
            zone_span,
            metadata,
            max_blocks,
            boundary_mask: if heeds_boundaries { namespace.boundary_mask } else { NO_BOUNDARY },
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

    /// Returns the zone size if the request must be split at zone ends, and the zones in which it
    /// must wait for earlier writes.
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

    /// The bytes that are still to be transferred, not counting separate metadata.
    pub fn bytes(&self) -> usize {
        self.blocks as usize * self.block_bytes
    }

    /// The size of the separate metadata that is still to be transferred, if there is any.
    pub fn staged_bytes(&self) -> Option<usize> {
        self.metadata
            .filter(|plan| plan.place == Place::Staged)
            .map(|plan| plan.bytes_for(self.blocks))
    }

    /// Returns the stride and the length of the payload's pieces in a bounce buffer. They differ if
    /// metadata is interleaved with the blocks.
    pub fn bounce_layout(&self, bounce: &Buffer) -> (usize, usize) {
        match self.metadata.filter(|plan| plan.place == Place::Bounced) {
            Some(plan) => (self.block_bytes, self.block_bytes - plan.bytes_for(1)),
            None => (bounce.len(), bounce.len()),
        }
    }

    pub fn is_sent(&self) -> bool {
        self.blocks == 0
    }

    /// Whether PRPs or SGLs can describe `buffers` without a copy. Each command must carry whole
    /// blocks.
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
        self.lba += blocks;
        self.blocks -= blocks;
    }

    /// Makes the next command, and counts it as in flight. `buffers` are the ones that the drive
    /// sees, and `owner` is the slot that holds the request.
    #[inline]
    pub fn take_part(
        &mut self,
        owner: usize,
        buffers: &[Buffer],
        policy: &Policy,
    ) -> (IoCommand, Part) {
        let blocks = self.next_blocks(buffers, policy);
        let opcode = self.operation.opcode();
        let command = IoCommand::new(opcode, self.namespace_id, self.lba, blocks - 1, self.flags);
        let part =
            Part { owner, position: self.position, bytes: blocks as usize * self.block_bytes };
        self.advance(buffers, blocks);
        self.parts_in_flight += 1;
        (command, part)
    }
}
