//! A slot tracks one command in flight, and the request that was submitted through it.

use std::{fmt, mem, time::Duration};

use super::split::Split;
use crate::{Buffer, Lba, spec::command::Opcode};

/// A command ID is a slot's index below a count of its uses, so that a repeated or late
/// completion is not taken for that of the slot's next command.
const INDEX_BITS: u32 = 12;
/// The last index is left out, because the ID 0xffff means "no command".
pub const MAX_SLOTS: usize = (1 << INDEX_BITS) - 1;
/// Ends a chain of free slots. As it is no index, one bounds check also finds a full queue.
pub const NO_SLOT: usize = usize::MAX;

// Any of these above the ID in `state` sends a completion off the fast path.
const IDLE: u32 = 1 << 16;
const PART: u32 = 1 << 17;
const WATCHED: u32 = 1 << 18;

/// What a request or one of its commands asks for.
#[derive(Clone, Copy, Debug)]
pub struct Order {
    pub opcode: Opcode,
    pub namespace_id: u32,
    pub lba: Lba,
    pub blocks: u64,
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.opcode {
            Opcode::Flush => return write!(f, "the flush of namespace {}", self.namespace_id),
            Opcode::Read => "read",
            Opcode::Write => "write",
            Opcode::WriteZeroes => "zeroing",
            Opcode::DatasetManagement => "trim",
        };
        write!(f, "the {verb} of {} blocks at block {}", self.blocks, self.lba)
    }
}

#[repr(C, align(64))]
pub struct Slot {
    /// The ID of the current command or, when idle, of the next; and the flags.
    state: u32,
    pub next_free: usize,
    pub tag: u64,
    pub buffer: Option<Buffer>,
    pub order: Order,
    /// Room for the command's PRP list or trim range.
    pub list: Buffer,
    /// If the command is a part, the slot of its request.
    pub owner: usize,
    pub split: Split,
    watched_since: Duration,
}

impl Slot {
    pub fn new(index: usize, next_free: usize, list: Buffer) -> Self {
        let order = Order { opcode: Opcode::Flush, namespace_id: 0, lba: 0, blocks: 0 };
        Self {
            state: index as u32 | IDLE,
            next_free,
            tag: 0,
            buffer: None,
            order,
            list,
            owner: NO_SLOT,
            split: Split::nothing(order),
            watched_since: Duration::ZERO,
        }
    }

    #[inline]
    pub fn index_of(command_id: u16) -> usize {
        usize::from(command_id) & MAX_SLOTS
    }

    /// Keeps what the completion will hand back.
    #[inline]
    pub fn hold(&mut self, buffer: Option<Buffer>, tag: u64) {
        // A free slot has no buffer; forgetting it spares the fast path the code to drop one.
        mem::forget(mem::replace(&mut self.buffer, buffer));
        self.tag = tag;
    }

    /// Starts a command that is a whole request, and returns its ID.
    #[inline]
    pub fn begin(&mut self, order: Order) -> u16 {
        let id = self.state as u16;
        (self.state, self.order) = (id.into(), order);
        id
    }

    /// Starts a command that is a part of the request in slot `owner`, and returns its ID.
    pub fn begin_part(&mut self, order: Order, owner: usize) -> u16 {
        let id = self.begin(order);
        self.state |= PART;
        self.owner = owner;
        id
    }

    #[inline]
    pub fn end(&mut self) {
        // A carry out of the ID lands on a flag that is set anyway.
        self.state = (u32::from(self.state as u16) + (1 << INDEX_BITS)) | IDLE;
    }

    #[inline]
    pub fn is_plainly_waiting_for(&self, command_id: u16) -> bool {
        self.state == u32::from(command_id)
    }

    pub fn is_waiting_for(&self, command_id: u16) -> bool {
        self.state & !(PART | WATCHED) == u32::from(command_id)
    }

    pub fn is_part(&self) -> bool {
        self.state & PART != 0
    }

    /// How long the command has been in flight since this was first asked about it.
    pub fn watch(&mut self, now: Duration) -> Option<Duration> {
        if self.state & IDLE != 0 {
            return None;
        }
        if self.state & WATCHED == 0 {
            self.state |= WATCHED;
            self.watched_since = now;
        }
        Some(now - self.watched_since)
    }
}
