//! Cutting a request into commands that respect the limits of the drive and its namespace.

use std::num::NonZeroU64;

use vroom_dma::{Buffer, Iova};
use vroom_spec::{Lba, Status};

use super::{
    command::{IoCommand, Traits},
    plan::Plan,
    request::{Parameters, Payload},
};
use crate::{
    data_pointer::{Policy, Position, Segment, Segments},
    namespace::{NO_BOUNDARY, Namespace},
};

/// The byte range of a split request's buffers that one command carries. It is not used if the
/// request is [contiguous](Traits::CONTIGUOUS).
#[derive(Clone, Copy, Default)]
pub struct Part {
    pub position: Position,
    pub bytes: usize,
}

/// The payload's buffers, and the policy that chooses between PRPs and SGLs. It is `Some` only if
/// gaps or misalignment in the buffers can force a command to be shorter.
type Ragged<'a> = Option<(&'a [Buffer], &'a Policy)>;

/// The progress of a request through its commands, counted in blocks.
#[derive(Clone, Default)]
pub struct Split {
    /// The next command, without its block count.
    pub next: IoCommand,
    /// How many blocks are still to be sent. A failure makes this zero.
    blocks: u64,
    /// The position in the request's buffers at which the data of the unsent blocks starts.
    position: Position,
    /// The most blocks in one command.
    max_blocks: u64,
    /// A mask: the I/O boundary in blocks, minus one. The LBAs of one command may differ only in
    /// these bits.
    within_boundary: u64,
    /// The zone size in blocks, if the commands must not cross a zone boundary.
    zone_blocks: Option<NonZeroU64>,
    /// How many bytes of the payload, or of the bounce buffer, each block takes up.
    block_bytes: usize,
    may_split: bool,
    /// Whether the drive uses buffers whose gaps or alignment can force a command to end early, so
    /// that each part must be checked against what PRPs or an SGL can describe.
    is_ragged: bool,
    /// The device address that LBA 0 would have if the request's data extended back that far. Valid
    /// only if the data is [contiguous](Traits::CONTIGUOUS).
    origin: Iova,
    pub parts_in_flight: usize,
    /// The first failure among the parts.
    pub failure: Option<Status>,
}

impl Split {
    #[inline(always)]
    pub fn new(namespace: &Namespace, request: &Parameters, plan: &Plan) -> Self {
        let boundary_mask =
            if request.heeds_boundaries() { namespace.boundary_mask } else { NO_BOUNDARY };
        Self {
            next: plan.command,
            blocks: plan.blocks,
            position: Position::default(),
            max_blocks: plan.max_blocks,
            within_boundary: !boundary_mask,
            zone_blocks: plan.zone_blocks,
            block_bytes: plan.block_bytes,
            may_split: request.may_split,
            is_ragged: false,
            origin: 0,
            parts_in_flight: 1,
            failure: None,
        }
    }

    #[inline(always)]
    pub fn has_more(&self) -> bool {
        self.blocks > 0
    }

    /// Records that the request's data is one contiguous range at the device address `address`.
    /// Returns whether the request may use `Traits::CONTIGUOUS`, which it may not if it is split at
    /// zone boundaries.
    #[inline(always)]
    pub fn make_contiguous(&mut self, address: Iova) -> bool {
        self.origin = address.wrapping_sub(self.next.lba.wrapping_mul(self.block_bytes as u64));
        self.zone_blocks.is_none()
    }

    /// Returns the memory range of the command `part`, for a split request whose data is
    /// contiguous.
    #[inline(always)]
    pub fn segment_of(&self, part: IoCommand) -> Segment {
        self.segment_at(part.lba, part.blocks() as usize * self.block_bytes)
    }

    #[inline(always)]
    pub fn segment_at(&self, lba: Lba, bytes: usize) -> Segment {
        let offset = lba.wrapping_mul(self.block_bytes as u64);
        Segment { address: self.origin.wrapping_add(offset), bytes }
    }

    /// Records `status`, unless an earlier failure was recorded, and stops the request's remaining
    /// commands from being sent.
    pub fn fail(&mut self, status: Status) {
        self.failure.get_or_insert(status);
        self.blocks = 0;
    }

    /// Returns whether the request can be split so that PRPs or SGLs describe `buffers` without a
    /// copy, with whole blocks in each command. If so, the parts will be cut to fit `buffers`.
    pub fn fit_to(&mut self, buffers: &[Buffer], policy: &Policy) -> bool {
        let mut trial = self.clone();
        let ragged = Some((buffers, policy));
        self.is_ragged = loop {
            match trial.next_blocks(self.zone_blocks, ragged) {
                all if all == trial.blocks => break true,
                some if some > 0 && self.may_split => {
                    trial.advance_position(some, ragged);
                    trial.advance(some);
                }
                _ => break false,
            }
        };
        self.is_ragged
    }

    /// How many blocks the next command can have.
    #[inline(always)]
    fn next_blocks(&self, zone_blocks: Option<NonZeroU64>, ragged: Ragged) -> u64 {
        let lba = self.next.lba;
        let to_boundary = (!lba & self.within_boundary) + 1;
        let mut blocks = self.blocks.min(self.max_blocks).min(to_boundary);
        if let Some(zone_blocks) = zone_blocks {
            blocks = blocks.min(zone_blocks.get() - lba % zone_blocks);
        }
        let Some((buffers, policy)) = ragged else { return blocks };
        let wanted = Segments::new(buffers, self.position, blocks as usize * self.block_bytes);
        (policy.reach(wanted) / self.block_bytes) as u64
    }

    #[inline(always)]
    fn advance_position(&mut self, blocks: u64, ragged: Ragged) {
        let bytes = blocks as usize * self.block_bytes;
        match ragged {
            Some((buffers, _)) => self.position.advance(buffers, bytes),
            None => self.position.advance_within_buffer(bytes),
        }
    }

    #[inline(always)]
    fn advance(&mut self, blocks: u64) {
        // The addition may wrap, because a raw command can have any number in place of its LBA.
        self.next.lba = self.next.lba.wrapping_add(blocks);
        self.blocks -= blocks;
    }

    /// Returns the request's next command, and advances past that command's blocks.
    #[inline(always)]
    pub fn take_part(
        &mut self,
        traits: Traits,
        payload: &Payload,
        policy: &Policy,
    ) -> (IoCommand, Part) {
        let is_contiguous = traits.contains(Traits::CONTIGUOUS);
        let ragged = (!is_contiguous && self.is_ragged).then(|| (payload.buffers(), policy));
        let blocks = self.next_blocks(self.zone_blocks.filter(|_| !is_contiguous), ragged);
        let mut command = self.next;
        command.dword_12 |= blocks - 1;
        let part = Part { position: self.position, bytes: blocks as usize * self.block_bytes };
        if !is_contiguous {
            self.advance_position(blocks, ragged);
        }
        self.advance(blocks);
        (command, part)
    }
}
