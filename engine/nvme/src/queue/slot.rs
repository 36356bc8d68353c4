//! A slot tracks one command in flight, and the request that was submitted through it.

use std::{mem, time::Duration};

use vroom_dma::Buffer;
use vroom_spec::{
    Lba,
    command::{self, CompletionEntry, SubmissionEntry},
};

use super::{mismatch::Search, request::Payload, split::Split};
use crate::{
    data_pointer::Position,
    namespace::{Direction, Namespace},
};

/// A command ID is a slot's index below a count of its uses, so that a repeated or late
/// completion is not taken for that of the slot's next command.
const INDEX_BITS: u32 = 12;
/// The last index is left out, because the ID 0xffff means "no command".
pub const MAX_SLOTS: usize = (1 << INDEX_BITS) - 1;
/// Ends a chain of free slots. As it is no index, one bounds check also finds a full queue.
pub const NO_SLOT: usize = usize::MAX;

const IDLE: u16 = 1;
const SLOW_PATH: u16 = 1 << 1;
const WATCHED: u16 = 1 << 2;
const ABORTED: u16 = 1 << 3;
/// The command is a whole request on its first try, and its buffer has to be unmapped.
const LENT: u16 = 1 << 4;

/// What a command asks for: all that it takes to send it again.
#[derive(Clone, Copy, Debug, Default)]
pub struct IoCommand {
    /// Dwords 0 and 1, less the command's ID.
    header: u64,
    pub lba: Lba,
    /// The number of blocks, which counts from zero, and the flags, below dword 13. A trim's number
    /// has all 32 bits.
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

/// A read or write that lies inside its namespace, crosses no boundary, and has a slot free.
#[derive(Clone, Copy)]
pub struct Transfer<'a> {
    pub direction: Direction,
    pub namespace: &'a Namespace,
    pub lba: Lba,
    /// The number of blocks, which counts from zero.
    pub nlb: u64,
}

impl Transfer<'_> {
    /// Whether it is short enough for a path, and its controller and buffer match that path's key.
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

/// Laid out as the last three words of the completion that reports a plain success, and then flags.
#[repr(C, align(8))]
struct State {
    queue_id: u16,
    /// Of the current command or, when idle, of the next.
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
    /// Of a request on the fast path.
    pub buffer: Option<Buffer>,
    pub command: IoCommand,
    /// Room for the command's PRP list, SGL or trim range.
    pub list: Buffer,
}

const _: () = assert!(size_of::<Slot>() == 64);

/// What only the slow path needs.
#[derive(Default)]
pub struct SlotDetails {
    pub command: CommandDetails,
    pub request: RequestDetails,
    /// Kept for this slot's next request too, because `poll` must not wait for the allocator.
    pub bounce: Option<Buffer>,
    /// Where the drive finds or leaves separate metadata. It is kept likewise.
    pub staged_metadata: Option<Buffer>,
}

/// A command's share of a request.
#[derive(Clone, Copy)]
pub struct Part {
    /// The slot that holds the request.
    pub owner: usize,
    pub position: Position,
    pub bytes: usize,
}

#[derive(Default)]
pub struct CommandDetails {
    /// None for a command that came by the fast path.
    pub part: Option<Part>,
    pub watched_since: Duration,
    pub retries: u8,
    pub timeouts: u8,
    /// When to send it again. Until then its slot is idle, but not free.
    pub resend_at: Option<Duration>,
    /// The drive has had it before, and its answer was lost.
    pub may_have_run: bool,
    pub search: Option<Search>,
}

#[derive(Default)]
pub struct RequestDetails {
    pub split: Option<Split>,
    pub payload: Payload,
    /// The program's buffer for metadata.
    pub metadata: Option<Buffer>,
    /// Dwords 0 and 1 of its last completion.
    pub value: u64,
    /// Of all its commands together.
    pub retries: u8,
    /// A controller that is out of control has one of its commands.
    pub is_exposed: bool,
}

impl Slot {
    pub fn new(queue_id: u16, index: usize, next_free: usize, list: Buffer) -> Self {
        let state = State { flags: IDLE, queue_id, id: index as u16, status: 0 };
        Self { state, next_free, tag: 0, buffer: None, command: IoCommand::default(), list }
    }

    #[inline(always)]
    pub fn index_of(command_id: u16) -> usize {
        usize::from(command_id) & MAX_SLOTS
    }

    /// Keeps what the completion will hand back. Returns the buffer, and the room for its list.
    #[inline(always)]
    pub fn hold(&mut self, buffer: Buffer, tag: u64) -> (&Buffer, &mut Buffer) {
        self.tag = tag;
        // A free slot has no buffer; forgetting it spares the fast path the code to drop one.
        mem::forget(self.buffer.take());
        (self.buffer.insert(buffer), &mut self.list)
    }

    /// Starts a command that is a whole request, and returns its entry, less the data pointer.
    #[inline(always)]
    pub fn begin(&mut self, command: IoCommand) -> SubmissionEntry {
        (self.state.flags, self.command) = (0, command);
        SubmissionEntry {
            header: command.header | u64::from(self.state.id) << 16,
            dwords_10_11: command.lba,
            dwords_12_13: command.dword_12,
            ..SubmissionEntry::default()
        }
    }

    /// The same, for a command whose completion must take the slow path.
    pub fn begin_slowly(&mut self, command: IoCommand) -> SubmissionEntry {
        let entry = self.begin(command);
        self.state.flags = SLOW_PATH;
        entry
    }

    /// The same, for a whole request whose buffer was mapped for it.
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

    /// The same, for a request that began as lent.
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

    /// Marks the command as seen by the watchdog, and returns whether that is new.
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
