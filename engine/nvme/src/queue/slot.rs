//! A slot tracks one command in flight. It also holds the request that the program submitted
//! through it.

use std::mem;

use vroom_dma::Buffer;
use vroom_spec::{
    Lba,
    command::{self, CompletionEntry, SubmissionEntry},
};

use crate::namespace::{Direction, Namespace};

/// The low 12 bits of a command ID are the slot's index, and the high 4 count the slot's uses. The
/// count keeps a repeated or late completion from being taken for the slot's next command.
const INDEX_BITS: u32 = 12;
/// The last index is left out, because the ID 0xffff means "no command".
pub const MAX_SLOTS: usize = (1 << INDEX_BITS) - 1;
/// Marks the end of a chain of free slots. It is not a valid index, so the bounds check on the
/// first free slot also detects a full queue.
pub const NO_SLOT: usize = usize::MAX;

const IDLE: u16 = 1;
const SLOW_PATH: u16 = 1 << 1;
const WATCHED: u16 = 1 << 2;
const ABORTED: u16 = 1 << 3;
/// The command took the quick path in `lent.rs`, so its buffer must be unmapped when it completes.
const LENT: u16 = 1 << 4;

/// The fields of an I/O command that are needed to send it again.
#[derive(Clone, Copy, Debug, Default)]
pub struct IoCommand {
    /// Dwords 0 and 1, with the command ID left zero.
    header: u64,
    pub lba: Lba,
    /// Dword 12 in the low half: the block count minus one (NLB), and the flags. Dword 13 is the
    /// high half. A trim uses all of dword 12 for its count.
    pub dword_12: u64,
}

impl IoCommand {
    #[inline(always)]
    pub fn new(opcode: u8, namespace_id: u32, lba: Lba, nlb: u64, flags: u64) -> Self {
        let header = command::header(opcode, 0, namespace_id);
        Self { header, lba, dword_12: nlb | flags }
    }

    pub fn opcode(&self) -> u8 {
        self.header as u8
    }
}

/// A read or write that has passed the first checks: it lies inside its namespace, it crosses no
/// boundary, and a slot is free for it.
#[derive(Clone, Copy)]
pub struct Transfer<'a> {
    pub direction: Direction,
    pub namespace: &'a Namespace,
    pub lba: Lba,
    /// The number of blocks minus one, as the command's NLB field has it.
    pub nlb: u64,
}

impl Transfer<'_> {
    /// Whether the transfer can take the fast path that has this block limit and this key.
    ///
    /// The key is a controller's ID and a DMA domain's ID in one word, so one comparison checks
    /// that both the namespace and the buffer belong to the queue.
    #[inline(always)]
    pub fn fits(self, max_blocks: u64, buffer: &Buffer, key: u64) -> bool {
        self.nlb < max_blocks
            && self.namespace.controller.with_domain(buffer.domain_if_aligned()) == key
    }

    #[inline(always)]
    pub fn command(self) -> IoCommand {
        let Self { direction, namespace, lba, nlb } = self;
        let flags = if direction == Direction::Write { namespace.write_flags } else { 0 };
        IoCommand::new(direction.opcode() as u8, namespace.id, lba, nlb, flags)
    }
}

/// The first three fields mirror the last three 16-bit words of a successful completion. That lets
/// `is_plain_success` compare all of them, and the flags, in one instruction.
#[repr(C, align(8))]
struct State {
    queue_id: u16,
    /// The ID of the command in flight. While the slot is idle, the ID that its next command will
    /// get.
    id: u16,
    status: u16,
    flags: u16,
}

impl State {
    #[inline(always)]
    fn bits(&self) -> u64 {
        let &Self { queue_id, id, status, flags } = self;
        u64::from(queue_id) | u64::from(id) << 16 | u64::from(status) << 32 | u64::from(flags) << 48
    }
}

/// All that a command on the fast path touches, in one cache line.
#[repr(align(64))]
pub struct Slot {
    state: State,
    pub next_free: usize,
    pub tag: u64,
    /// The buffer of a request that took a fast path. Other requests keep theirs in `SlotDetails`.
    pub buffer: Option<Buffer>,
    pub command: IoCommand,
    /// Room for the command's PRP list, SGL or trim range.
    pub list: Buffer,
}

const _: () = assert!(size_of::<Slot>() == 64);

impl Slot {
    pub fn new(queue_id: u16, index: usize, next_free: usize, list: Buffer) -> Self {
        let state = State { flags: IDLE, queue_id, id: index as u16, status: 0 };
        Self { state, next_free, tag: 0, buffer: None, command: IoCommand::default(), list }
    }

    #[inline(always)]
    pub fn index_of(command_id: u16) -> usize {
        usize::from(command_id) & MAX_SLOTS
    }

    /// Stores the buffer and the tag until the completion hands them back. Returns the stored
    /// buffer, and the memory for its PRP list or SGL.
    #[inline(always)]
    pub fn hold(&mut self, buffer: Buffer, tag: u64) -> (&Buffer, &mut Buffer) {
        self.tag = tag;
        // A free slot has no buffer; forgetting it spares the fast path the code to drop one.
        mem::forget(self.buffer.take());
        (self.buffer.insert(buffer), &mut self.list)
    }

    /// Starts a command that is a whole request. Returns its entry, with the data pointer still
    /// empty.
    #[inline(always)]
    pub fn begin(&mut self, command: IoCommand) -> SubmissionEntry {
        self.state.flags = 0;
        self.command = command;
        SubmissionEntry {
            header: command.header | u64::from(self.state.id) << 16,
            dwords_10_11: command.lba,
            dwords_12_13: command.dword_12,
            ..SubmissionEntry::default()
        }
    }

    /// Like `begin`, but the command's completion will take the slow path.
    pub fn begin_slowly(&mut self, command: IoCommand) -> SubmissionEntry {
        let entry = self.begin(command);
        self.state.flags = SLOW_PATH;
        entry
    }

    /// Like `begin`, for a request whose buffer was mapped for this one command.
    pub fn begin_lent(&mut self, command: IoCommand) -> SubmissionEntry {
        let entry = self.begin(command);
        self.state.flags = LENT;
        entry
    }

    /// Whether `entry` reports the success of this slot's whole request. One comparison checks the
    /// queue, the ID, the status and the flags.
    #[inline(always)]
    pub fn is_plain_success(&self, entry: CompletionEntry) -> bool {
        self.state.bits() == entry.0 >> 16
    }

    /// Like `is_plain_success`, for a request that was started by `begin_lent`.
    pub fn is_lent_success(&self, entry: CompletionEntry) -> bool {
        self.state.bits() == entry.0 >> 16 | u64::from(LENT) << 48
    }

    #[inline(always)]
    pub fn end(&mut self) {
        self.state.flags = IDLE;
        self.state.id = self.state.id.wrapping_add(1 << INDEX_BITS);
    }

    /// The ID of the command that the device has, or is about to get.
    pub fn command_id(&self) -> Option<u16> {
        (self.state.flags & IDLE == 0).then_some(self.state.id)
    }

    /// Marks the command as seen by the watchdog. Returns true the first time.
    pub fn mark_watched(&mut self) -> bool {
        let is_new = self.state.flags & WATCHED == 0;
        self.state.flags |= WATCHED;
        is_new
    }

    pub fn mark_aborted(&mut self) {
        self.state.flags |= ABORTED;
    }

    pub fn is_aborted(&self) -> bool {
        self.state.flags & ABORTED != 0
    }
}
