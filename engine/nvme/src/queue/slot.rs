//! A slot tracks one command in flight. It also holds the request that the program submitted
//! through it.

use std::{
    iter, mem,
    ops::{Index, IndexMut},
};

use vroom_dma::Buffer;
use vroom_spec::command::CompletionEntry;

use super::command::{IoCommand, Traits};

/// The low 12 bits of a command ID are the slot's index, and the high 4 count the slot's uses. The
/// count keeps a repeated or late completion from being taken for the slot's next command.
const INDEX_BITS: u32 = 12;
/// The most slots in a queue. The highest index is not used, because it could give the command ID
/// 0xffff, which means "no command".
pub const MAX_SLOTS: usize = (1 << INDEX_BITS) - 1;
/// Marks the end of a linked list of free slots. It is not a valid index, so the bounds check on
/// the first free slot also detects a full queue.
pub const NO_SLOT: usize = usize::MAX;

// The bits of a slot's `flags`. That field also holds the bits of `Traits::FOLLOW_UP`.
const IDLE: u16 = 1;
const WATCHED: u16 = 1 << 1;
const ABORTED: u16 = 1 << 2;
/// The command has been waiting to be sent again, so its details must be cleared when it ends.
const RESENT: u16 = 1 << 3;
const _: () = assert!(Traits::FOLLOW_UP.bits() & (IDLE | WATCHED | ABORTED | RESENT) == 0);

/// Four 16-bit words: the queue's ID, the command's ID, a status of zero, and the slot's flags. The
/// first three words equal the last three words of the command's completion entry if the command
/// succeeds. So a single instruction can both compare those three words and check the flags.
#[repr(align(8))]
struct State([u8; 8]);

impl State {
    const QUEUE_ID: usize = 0;
    /// While the slot is idle, this is the ID that its next command will get.
    const ID: usize = 1;
    const FLAGS: usize = 3;

    fn idle(queue_id: u16, id: u16) -> Self {
        let mut state = Self([0; 8]);
        state.set(Self::QUEUE_ID, queue_id);
        state.set(Self::ID, id);
        state.set(Self::FLAGS, IDLE);
        state
    }

    #[inline(always)]
    fn get(&self, word: usize) -> u16 {
        u16::from_le_bytes(self.0.as_chunks().0[word])
    }

    #[inline(always)]
    fn set(&mut self, word: usize, value: u16) {
        self.0.as_chunks_mut().0[word] = value.to_le_bytes();
    }

    /// Returns the XOR of this state and the last three 16-bit words of `entry`. If `entry` reports
    /// the success of this slot's command, only the slot's flags remain, in the top 16 bits.
    #[inline(always)]
    fn difference(&self, entry: CompletionEntry) -> u64 {
        u64::from_le_bytes(self.0) ^ entry.0 >> 16
    }
}

/// The state that a plain read or write needs while it is in flight. It fits in one cache line.
#[repr(align(64))]
pub struct Slot {
    state: State,
    /// The index of another slot. While this slot is free, it is the next free slot. While this
    /// slot carries one command of a split request, it is the slot that holds the request.
    link: usize,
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
        // A free slot has no buffer, so the old value is forgotten instead of dropped. The compiler
        // then emits no drop code.
        mem::forget(self.buffer.take());
        (self.buffer.insert(buffer), &mut self.list)
    }

    /// Starts a command, and returns its ID.
    #[inline(always)]
    pub fn begin(&mut self, command: IoCommand, traits: Traits) -> u16 {
        self.state.set(State::FLAGS, (traits & Traits::FOLLOW_UP).bits());
        self.command = command;
        self.state.get(State::ID)
    }

    /// The index of the slot that holds the split request to which this slot's command belongs.
    /// Valid only if the command has `Traits::PART`.
    #[inline(always)]
    pub fn owner(&self) -> usize {
        self.link
    }

    #[inline(always)]
    pub fn set_owner(&mut self, owner: usize) {
        self.link = owner;
    }

    #[inline(always)]
    pub fn end(&mut self) {
        self.state.set(State::FLAGS, IDLE);
        self.state.set(State::ID, self.state.get(State::ID).wrapping_add(1 << INDEX_BITS));
    }

    /// The ID of the command that the device has, or is about to get.
    pub fn command_id(&self) -> Option<u16> {
        (self.state.get(State::FLAGS) & IDLE == 0).then_some(self.state.get(State::ID))
    }

    /// Marks the command as seen by the watchdog. Returns true the first time.
    pub fn mark_watched(&mut self) -> bool {
        let is_new = self.state.get(State::FLAGS) & WATCHED == 0;
        self.state.set(State::FLAGS, self.state.get(State::FLAGS) | WATCHED);
        is_new
    }

    /// Restarts the command's timeout: the watchdog's next scan treats the command as new.
    pub fn unmark_watched(&mut self) {
        self.state.set(State::FLAGS, self.state.get(State::FLAGS) & !WATCHED);
    }

    pub fn is_watched(&self) -> bool {
        self.state.get(State::FLAGS) & WATCHED != 0
    }

    pub fn mark_resent(&mut self) {
        self.state.set(State::FLAGS, self.state.get(State::FLAGS) | RESENT);
    }

    pub fn mark_aborted(&mut self) {
        self.state.set(State::FLAGS, self.state.get(State::FLAGS) | ABORTED);
    }

    pub fn is_aborted(&self) -> bool {
        self.state.get(State::FLAGS) & ABORTED != 0
    }
}

/// A queue's slots. The first `depth` slots hold requests. The others are spares, which carry only
/// the parts of split requests. Free slots of both kinds are reused last in, first out, so that the
/// slots in use stay in the CPU's cache.
#[derive(Default)]
pub struct Slots {
    all: Box<[Slot]>,
    first_free: usize,
    first_spare: usize,
    in_flight: usize,
    depth: usize,
}

impl Slots {
    /// Creates one slot for each buffer in `lists`, which becomes that slot's room for a PRP list
    /// or SGL. Slots after the first `depth` are spares.
    pub fn new(queue_id: u16, depth: usize, lists: Vec<Buffer>) -> Self {
        let count = lists.len();
        let slot = |(index, list)| Slot {
            state: State::idle(queue_id, index as u16),
            link: if [depth, count].contains(&(index + 1)) { NO_SLOT } else { index + 1 },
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

    /// All slots: first those for requests, then the spare slots for the commands of split
    /// requests.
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
        self.first_free = slot.link;
        self.in_flight += 1;
        slot.tag = tag;
        slot
    }

    /// Frees a request's slot. Returns the request's tag, and the slot's buffer.
    #[inline(always)]
    pub fn free(&mut self, index: usize) -> (u64, Option<Buffer>) {
        let slot = &mut self.all[index];
        slot.link = mem::replace(&mut self.first_free, index);
        self.in_flight -= 1;
        (slot.tag, slot.buffer.take())
    }

    #[inline(always)]
    pub fn has_spare(&self) -> bool {
        self.first_spare != NO_SLOT
    }

    #[inline(always)]
    pub fn take_spare(&mut self, owner: usize) -> usize {
        let next = mem::replace(&mut self.all[self.first_spare].link, owner);
        mem::replace(&mut self.first_spare, next)
    }

    #[inline(always)]
    pub fn free_spare(&mut self, index: usize) {
        self.all[index].link = mem::replace(&mut self.first_spare, index);
    }

    /// The indices of the slots in use, including spare slots that hold one command of a split
    /// request.
    pub fn taken(&self) -> Vec<usize> {
        let mut is_free = vec![false; self.all.len()];
        for first in [self.first_free, self.first_spare] {
            let chain = iter::successors(Some(first), |&index| Some(self.all.get(index)?.link));
            chain.filter(|&index| index != NO_SLOT).for_each(|index| is_free[index] = true);
        }
        (0..self.all.len()).filter(|&index| !is_free[index]).collect()
    }

    /// If `entry` reports the success of a command whose slot has no flags set, this calls
    /// `consume` and then frees the slot. It returns the request's tag, the slot's buffer, and the
    /// result of `consume`. Otherwise it does nothing, and returns `None`.
    #[inline(always)]
    pub fn free_after_plain_success<T>(
        &mut self,
        entry: CompletionEntry,
        consume: impl FnOnce() -> T,
    ) -> Option<(u64, Option<Buffer>, T)> {
        let index = Slot::index_of(entry.id());
        let slot = self.all.get_mut(index).filter(|slot| slot.state.difference(entry) == 0)?;
        let consumed = consume();
        slot.end();
        slot.link = mem::replace(&mut self.first_free, index);
        self.in_flight -= 1;
        Some((slot.tag, slot.buffer.take(), consumed))
    }

    /// If `entry` reports the success of a command that the watchdog has not seen and that was not
    /// aborted or resent, this marks the command as ended. It returns the index of the command's
    /// slot, and the command's `FOLLOW_UP` traits. If `only` is given, those traits must equal
    /// `only`. In any other case it returns `None`.
    #[inline(always)]
    pub fn end_success(
        &mut self,
        entry: CompletionEntry,
        only: Option<Traits>,
    ) -> Option<(usize, Traits)> {
        let index = Slot::index_of(entry.id());
        let slot = self.all.get_mut(index)?;
        let difference = slot.state.difference(entry);
        let as_flags = |traits: Traits| u64::from(traits.bits()) << 48;
        let is_success = match only {
            Some(follow_up) => difference == as_flags(follow_up),
            None => difference & !as_flags(Traits::FOLLOW_UP) == 0,
        };
        is_success.then(|| {
            slot.end();
            (index, only.unwrap_or(Traits::from_bits_retain((difference >> 48) as u16)))
        })
    }

    /// The slot of the command that `entry` is for, if that command is in flight.
    pub fn named_by(&self, entry: CompletionEntry) -> Option<usize> {
        let index = Slot::index_of(entry.id());
        let slot = self.all.get(index)?;
        (slot.command_id() == Some(entry.id())
            && slot.state.get(State::QUEUE_ID) == entry.queue_id())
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
