//! Cutting a request into commands that respect the limits of the drive and its namespace.

use std::num::NonZeroU64;

use vroom_dma::Buffer;
use vroom_spec::Status;

use super::{command::IoCommand, plan::Plan, request::Parameters};
use crate::{
    data_pointer::{Policy, Position, Segments},
    namespace::{NO_BOUNDARY, Namespace},
};

/// The piece of a request that one command carries.
#[derive(Clone, Copy, Default)]
pub struct Part {
    /// The slot that holds the request.
    pub owner: usize,
    pub position: Position,
    pub bytes: usize,
}

/// The progress of a request through its commands, counted in blocks.
#[derive(Clone, Default)]
pub struct Split {
    /// The next command, without its block count.
    pub next: IoCommand,
    /// How many blocks are still to be sent. A failure makes this zero.
    blocks: u64,
    /// Where their data starts.
    position: Position,
    /// The most blocks in one command.
    max_blocks: u64,
    /// The bits of an LBA that may change within one command.
    within_boundary: u64,
    /// No command crosses a multiple of this many blocks.
    zone_blocks: Option<NonZeroU64>,
    /// How many bytes of the payload, or of the bounce buffer, each block takes up.
    block_bytes: usize,
    may_split: bool,
    /// The drive uses buffers whose gaps or alignment can end a command early.
    is_ragged: bool,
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
            parts_in_flight: 0,
            failure: None,
        }
    }

    #[inline(always)]
    pub fn has_more(&self) -> bool {
        self.blocks > 0
    }

    /// Sends no further part.
    pub fn fail(&mut self, status: Status) {
        self.failure.get_or_insert(status);
        self.blocks = 0;
    }

    /// Cuts the parts to fit `buffers`, if PRPs or SGLs can describe those without a copy. Each
    /// command must carry whole blocks.
    pub fn fit_to(&mut self, buffers: &[Buffer], policy: &Policy) -> bool {
        let mut trial = Self { is_ragged: true, ..self.clone() };
        self.is_ragged = loop {
            match trial.next_blocks(buffers, policy) {
                all if all == trial.blocks => break true,
                some if some > 0 && self.may_split => trial.advance(buffers, some),
                _ => break false,
            }
        };
        self.is_ragged
    }

    /// How many blocks the next command can have.
    #[inline(always)]
    fn next_blocks(&self, buffers: &[Buffer], policy: &Policy) -> u64 {
        let lba = self.next.lba;
        let to_boundary = (!lba & self.within_boundary) + 1;
        let mut blocks = self.blocks.min(self.max_blocks).min(to_boundary);
        if let Some(zone_blocks) = self.zone_blocks {
            blocks = blocks.min(zone_blocks.get() - lba % zone_blocks);
        }
        if self.is_ragged { self.describable(blocks, buffers, policy) } else { blocks }
    }

    #[inline(never)]
    fn describable(&self, blocks: u64, buffers: &[Buffer], policy: &Policy) -> u64 {
        let wanted = Segments::new(buffers, self.position, blocks as usize * self.block_bytes);
        (policy.reach(wanted) / self.block_bytes) as u64
    }

    #[inline(always)]
    fn advance(&mut self, buffers: &[Buffer], blocks: u64) {
        let bytes = blocks as usize * self.block_bytes;
        if self.is_ragged {
            self.position.advance(buffers, bytes);
        } else {
            self.position.advance_within_buffer(bytes);
        }
        // A raw command can have any number in place of its LBA.
        self.next.lba = self.next.lba.wrapping_add(blocks);
        self.blocks -= blocks;
    }

    /// Makes the next command. `buffers` are the ones that the drive sees, and `owner` is the slot
    /// that holds the request.
    #[inline(always)]
    pub fn take_part(
        &mut self,
        owner: usize,
        buffers: &[Buffer],
        policy: &Policy,
    ) -> (IoCommand, Part) {
        let blocks = self.next_blocks(buffers, policy);
        let mut command = self.next;
        command.dword_12 |= blocks - 1;
        let part =
            Part { owner, position: self.position, bytes: blocks as usize * self.block_bytes };
        self.advance(buffers, blocks);
        (command, part)
    }
}
