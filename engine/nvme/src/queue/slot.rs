//! A slot tracks one command in flight. It also holds the request that the program submitted
//! through it.

use std::{
    iter, mem,
    ops::{Index, IndexMut},
};

use vroom_dma::Buffer;
use vroom_spec::command::{CompletionEntry, SubmissionEntry};

use super::command::{ExtraFields, IoCommand, Traits};

/// The low 12 bits of a command ID are the slot's index, and the high 4 count the slot's uses. The
/// count keeps a repeated or late completion from being taken for the slot's next command.
const INDEX_BITS: u32 = 12;
/// The last index is left out, because the ID 0xffff means "no command".
pub const MAX_SLOTS: usize = (1 << INDEX_BITS) - 1;
/// Marks the end of a chain of slots. It is not a valid index, so the bounds check on the first
/// free slot also detects a full queue.
pub const NO_SLOT: usize = usize::MAX;

// A slot's flags. Those of `Traits::FOLLOW_UP` are among them too.
const IDLE: u16 = 1;
const WATCHED: u16 = 1 << 1;
const ABORTED: u16 = 1 << 2;
/// The command has been waiting to be sent again, so its details must be cleared when it ends.
const RESENT: u16 = 1 << 3;
const _: () = assert!(Traits::FOLLOW_UP.bits() & (IDLE | WATCHED | ABORTED | RESENT) == 0);

/// The first three fields mirror the last three 16-bit words of a successful completion. That lets
/// one instruction compare all of them, and the flags.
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

/// All that a plain command touches, in one cache line.
#[repr(align(64))]
pub struct Slot {
    state: State,
    next_free: usize,
    pub tag: u64,
    /// The request's buffer, unless its memory is [held](Traits::HELD) in the slot's details.
    pub buffer: Option<Buffer>,
    pub command: IoCommand,
    /// Room for the command's PRP list, SGL or trim range.
    pub list: Buffer,
}

const _: () = assert!(size_of::<Slot>() == 64);

impl Slot {
    #[inline(always)]
    pub fn index_of(command_id: u16) -> usize {
        usize::from(command_id) & MAX_SLOTS
    }

    /// Stores the buffer until the completion hands it back. Returns the stored buffer, and the
    /// memory for its PRP list or SGL.
    #[inline(always)]
    pub fn hold(&mut self, buffer: Buffer) -> (&mut Buffer, &mut Buffer) {
        // A free slot has no buffer; forgetting it spares us the code to drop one.
        mem::forget(self.buffer.take());
        (self.buffer.insert(buffer), &mut self.list)
    }

    /// Starts a command. Returns its entry, with the data pointer still empty.
    #[inline(always)]
    pub fn begin(&mut self, command: IoCommand, extra: ExtraFields) -> SubmissionEntry {
        self.state.flags = (command.traits() & Traits::FOLLOW_UP).bits();
        self.command = command;
        SubmissionEntry {
            header: command.header_with_id(self.state.id),
            dwords_2_3: extra.dwords_2_3,
            metadata_pointer: extra.metadata_pointer,
            data_pointer: [0, 0],
            dwords_10_11: command.lba,
            dwords_12_13: command.dword_12,
            dwords_14_15: extra.dwords_14_15,
        }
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

    /// Makes the watchdog start the command's clock anew.
    pub fn unmark_watched(&mut self) {
        self.state.flags &= !WATCHED;
    }

    pub fn is_watched(&self) -> bool {
        self.state.flags & WATCHED != 0
    }

    pub fn mark_resent(&mut self) {
        self.state.flags |= RESENT;
    }

    pub fn mark_aborted(&mut self) {
        self.state.flags |= ABORTED;
    }

    pub fn is_aborted(&self) -> bool {
        self.state.flags & ABORTED != 0
    }
}

/// A queue's slots. The first `depth` take requests. The others are spares, which carry only the
/// parts of split requests. Each kind is reused last in, first out, so that it stays in the cache.
#[derive(Default)]
pub struct Slots {
    all: Box<[Slot]>,
    first_free: usize,
    first_spare: usize,
    in_flight: usize,
    depth: usize,
}

impl Slots {
    /// Makes a slot for each of `lists`.
    pub fn new(queue_id: u16, depth: usize, lists: Vec<Buffer>) -> Self {
        let count = lists.len();
        let slot = |(index, list)| Slot {
            state: State { flags: IDLE, queue_id, id: index as u16, status: 0 },
            next_free: if [depth, count].contains(&(index + 1)) { NO_SLOT } else { index + 1 },
            tag: 0,
            buffer: None,
            command: IoCommand::default(),
            list,
        };
        Self {
            all: lists.into_iter().enumerate().map(slot).collect(),
            first_free: 0,
            first_spare: if count > depth { depth } else { NO_SLOT },
            in_flight: 0,
            depth,
        }
    }

    #[inline]
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// How many slots hold a request.
    #[inline(always)]
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// All slots, the spares last.
    pub fn all(&self) -> &[Slot] {
        &self.all
    }

    /// The slot that the next request will get, unless the queue is full.
    #[inline(always)]
    pub fn next_free(&self) -> Option<usize> {
        (self.first_free < self.all.len()).then_some(self.first_free)
    }

    /// Gives the slot `index`, which `next_free` has returned, to a request.
    #[inline(always)]
    pub fn take(&mut self, index: usize, tag: u64) -> &mut Slot {
        debug_assert_eq!(index, self.first_free);
        let slot = &mut self.all[index];
        self.first_free = slot.next_free;
        self.in_flight += 1;
        slot.tag = tag;
        slot
    }

    /// Frees a request's slot. Returns the request's tag, and the slot's buffer.
    #[inline(always)]
    pub fn free(&mut self, index: usize) -> (u64, Option<Buffer>) {
        let slot = &mut self.all[index];
        slot.next_free = mem::replace(&mut self.first_free, index);
        self.in_flight -= 1;
        (slot.tag, slot.buffer.take())
    }

    #[inline(always)]
    pub fn has_spare(&self) -> bool {
        self.first_spare != NO_SLOT
    }

    #[inline(always)]
    pub fn take_spare(&mut self) -> Option<usize> {
        let next = self.all.get(self.first_spare)?.next_free;
        Some(mem::replace(&mut self.first_spare, next))
    }

    #[inline(always)]
    pub fn free_spare(&mut self, index: usize) {
        self.all[index].next_free = mem::replace(&mut self.first_spare, index);
    }

    /// The slots that are neither free nor unused spares.
    pub fn taken(&self) -> Vec<usize> {
        let mut is_free = vec![false; self.all.len()];
        for first in [self.first_free, self.first_spare] {
            let chain =
                iter::successors(Some(first), |&index| Some(self.all.get(index)?.next_free));
            chain.filter(|&index| index != NO_SLOT).for_each(|index| is_free[index] = true);
        }
        (0..self.all.len()).filter(|&index| !is_free[index]).collect()
    }

    /// If `entry` reports the success of a command whose only flags are among `allowed`, this ends
    /// that command, and returns its slot. One comparison checks the queue, the ID, the status and
    /// the flags.
    #[inline(always)]
    pub fn end_success(&mut self, entry: CompletionEntry, allowed: Traits) -> Option<usize> {
        let index = Slot::index_of(entry.id());
        let slot = self.all.get_mut(index)?;
        let expected = slot.state.bits() & !(u64::from(allowed.bits()) << 48);
        (expected == entry.0 >> 16).then(|| {
            slot.end();
            index
        })
    }

    /// The slot of the command that `entry` is for, if that command is in flight.
    pub fn named_by(&self, entry: CompletionEntry) -> Option<usize> {
        let index = Slot::index_of(entry.id());
        let slot = self.all.get(index)?;
        (slot.command_id() == Some(entry.id()) && slot.state.queue_id == entry.queue_id())
            .then_some(index)
    }
}

impl Index<usize> for Slots {
    type Output = Slot;

    #[inline(always)]
    fn index(&self, index: usize) -> &Slot {
        &self.all[index]
    }
}

impl IndexMut<usize> for Slots {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut Slot {
        &mut self.all[index]
    }
}
