//! A slot tracks one command in flight, and the request that was submitted through it.

use std::{mem, time::Duration};

use super::split::Split;
use crate::{
    Buffer, Lba, Namespace,
    spec::command::{CompletionEntry, Opcode},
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
const WATCHED: u32 = 1 << 18;
const ABORTED: u32 = 1 << 19;

/// What a request or one of its commands asks for.
#[derive(Clone, Copy, Debug)]
pub struct Order {
    pub opcode: Opcode,
    pub namespace_id: u32,
    pub lba: Lba,
    /// The number of blocks, which counts from zero, and the flags. A trim has all 32 bits.
    pub dword_12: u32,
    /// How much data it moves.
    pub bytes: u32,
}

impl Order {
    pub const NOTHING: Self =
        Self { opcode: Opcode::Flush, namespace_id: 0, lba: 0, dword_12: 0, bytes: 0 };

    #[inline]
    pub fn new(opcode: Opcode, namespace: &Namespace, lba: Lba, blocks: u64, bytes: usize) -> Self {
        let flags = if opcode == Opcode::Write { namespace.write_flags } else { 0 };
        Self {
            opcode,
            namespace_id: namespace.id,
            lba,
            dword_12: (blocks as u32 - 1) | flags,
            bytes: bytes as u32,
        }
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

/// What only split, slow and failed commands need.
#[derive(Default)]
pub struct SlotDetails {
    pub command: CommandDetails,
    pub request: RequestDetails,
}

#[derive(Default)]
pub struct CommandDetails {
    /// If it is a part: the slot of its request, and where in that one's buffer it starts.
    pub part_of: Option<(usize, usize)>,
    pub watched_since: Duration,
    pub retries: u8,
    pub timeouts: u8,
    /// When to send it again. Until then its slot is idle, but not free.
    pub resend_at: Option<Duration>,
}

#[derive(Default)]
pub struct RequestDetails {
    pub split: Option<Split>,
    /// Of all its commands together.
    pub retries: u8,
    /// A controller that is out of control has one of its commands.
    pub is_exposed: bool,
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

    /// Starts a command whose completion needs a closer look, and returns its ID.
    pub fn begin_unusual(&mut self, order: Order) -> u16 {
        let id = self.begin(order);
        self.state |= UNUSUAL;
        id
    }

    /// Whether `entry` reports the success of this slot's whole request. One comparison checks the
    /// ID, the status and the flags.
    #[inline]
    pub fn is_plain_success(&self, entry: CompletionEntry) -> bool {
        self.state == entry.dword_3 & !CompletionEntry::PHASE
    }

    /// Ends the command, which has this ID.
    #[inline]
    pub fn end(&mut self, id: u16) {
        // A carry out of the ID lands on a flag that is set anyway.
        self.state = (u32::from(id) + (1 << INDEX_BITS)) | UNUSUAL | IDLE;
    }

    /// The ID of the command that the device has, or is about to get.
    pub fn command_id(&self) -> Option<u16> {
        (self.state & IDLE == 0).then_some(self.state as u16)
    }

    /// Marks the command as seen by the watchdog, and returns whether that is new.
    pub fn mark_watched(&mut self) -> bool {
        let is_new = self.state & WATCHED == 0;
        self.state |= UNUSUAL | WATCHED;
        is_new
    }

    pub fn mark_aborted(&mut self) {
        self.state |= ABORTED;
    }

    pub fn is_aborted(&self) -> bool {
        self.state & ABORTED != 0
    }
}
