//! A slot tracks one command in flight, and the request that was submitted through it.

use std::{fmt, mem, time::Duration};

use super::split::Split;
use crate::{
    Buffer, Lba, Namespace,
    spec::command::{CompletionEntry, FORCE_UNIT_ACCESS, Opcode},
};

/// A command ID is a slot's index below a count of its uses, so that a repeated or late
/// completion is not taken for that of the slot's next command.
const INDEX_BITS: u32 = 12;
/// The last index is left out, because the ID 0xffff means "no command".
pub const MAX_SLOTS: usize = (1 << INDEX_BITS) - 1;
/// Ends a chain of free slots. As it is no index, one bounds check also finds a full queue.
pub const NO_SLOT: usize = usize::MAX;

/// In `state`, this takes the place of a completion's phase, so no completion equals that state.
const UNUSUAL: u32 = CompletionEntry::PHASE;
const IDLE: u32 = 1 << 17;
const PART: u32 = 1 << 18;
const WATCHED: u32 = 1 << 19;

/// What a request or one of its commands asks for.
#[derive(Clone, Copy, Debug)]
pub struct Order {
    pub opcode: Opcode,
    pub is_durable: bool,
    pub namespace_id: u32,
    pub lba: Lba,
    pub blocks: u64,
}

impl Order {
    pub const NOTHING: Self =
        Self { opcode: Opcode::Flush, is_durable: false, namespace_id: 0, lba: 0, blocks: 0 };

    #[inline]
    pub fn new(opcode: Opcode, namespace: &Namespace, lba: Lba, blocks: u64) -> Self {
        let is_durable = opcode == Opcode::Write && namespace.writes_are_durable;
        Self { opcode, is_durable, namespace_id: namespace.id, lba, blocks }
    }

    /// The number of blocks, which counts from zero, and the flags.
    #[inline]
    pub fn dword_12(&self) -> u32 {
        (self.blocks as u32 - 1) | if self.is_durable { FORCE_UNIT_ACCESS } else { 0 }
    }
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

/// All that an ordinary command touches, in one cache line.
#[repr(align(64))]
pub struct Slot {
    /// The ID of the current command or, when idle, of the next; and the flags.
    state: u32,
    pub next_free: usize,
    pub tag: u64,
    pub buffer: Option<Buffer>,
    pub order: Order,
    /// Room for the command's PRP list or trim range.
    pub list: Buffer,
}

const _: () = assert!(size_of::<Slot>() == 64);

/// What only split and slow commands need.
#[derive(Default)]
pub struct SlotDetails {
    /// If the command is a part, the slot of its request.
    pub owner: usize,
    pub split: Split,
    pub watched_since: Duration,
}

impl Slot {
    pub fn new(index: usize, next_free: usize, list: Buffer) -> Self {
        let state = index as u32 | UNUSUAL | IDLE;
        Self { state, next_free, tag: 0, buffer: None, order: Order::NOTHING, list }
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

    /// Starts a command that is a part of a request, and returns its ID.
    pub fn begin_part(&mut self, order: Order) -> u16 {
        let id = self.begin(order);
        self.state |= UNUSUAL | PART;
        id
    }

    /// Whether `entry` reports the success of this slot's whole request. One comparison checks the
    /// ID, the status and the flags.
    #[inline]
    pub fn is_plain_success(&self, entry: CompletionEntry) -> bool {
        self.state == entry.0 & !CompletionEntry::PHASE
    }

    /// Ends the command, which has this ID.
    #[inline]
    pub fn end(&mut self, id: u16) {
        // A carry out of the ID lands on a flag that is set anyway.
        self.state = (u32::from(id) + (1 << INDEX_BITS)) | UNUSUAL | IDLE;
    }

    pub fn is_busy(&self) -> bool {
        self.state & IDLE == 0
    }

    pub fn is_waiting_for(&self, command_id: u16) -> bool {
        self.is_busy() && self.state as u16 == command_id
    }

    pub fn is_part(&self) -> bool {
        self.state & PART != 0
    }

    /// Marks the command as seen by the watchdog, and returns whether that is new.
    pub fn mark_watched(&mut self) -> bool {
        let is_new = self.state & WATCHED == 0;
        self.state |= UNUSUAL | WATCHED;
        is_new
    }
}
