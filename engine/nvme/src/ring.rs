//! The two rings of a queue pair, and their doorbells (Base 2.1, section 3.3.1).
//!
//! The rings are the only memory that the CPU and the device use at the same time, which is why
//! this file has raw pointers.
#![allow(unsafe_code)]

use std::{
    mem,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
};

use vroom_dma::{
    Buffer, Cursor, Domain, Iova, MemoryHold,
    mmio::{Register, SoftwareRegister, read_barrier},
};
use vroom_error::Result;
use vroom_spec::command::{CompletionEntry, SubmissionEntry};

/// The two doorbells of a queue pair.
pub struct Doorbells {
    pub submission_tail: Register,
    pub completion_head: Register,
}

struct Unconnected;

impl SoftwareRegister for Unconnected {
    fn write(&self, _value: u32) {}
}

/// Both rings of a queue pair.
pub struct Rings {
    pub submissions: SubmissionRing,
    pub completions: CompletionRing,
}

impl Rings {
    /// Allocates the rings. Their doorbells do nothing until `set_doorbells` is called.
    pub fn new(domain: &Domain, entries: usize) -> Result<Self> {
        let tail = Cursor::new(domain, entries)?;
        let head = Cursor::new(domain, entries)?;
        Ok(Self {
            submissions: SubmissionRing {
                announced: tail.place(),
                tail,
                doorbell: Register::software(Unconnected),
            },
            completions: CompletionRing {
                announced: head.place(),
                head,
                phase: CompletionEntry::PHASE,
                next_phase: 0,
                doorbell: Register::software(Unconnected),
            },
        })
    }

    pub fn entries(&self) -> usize {
        self.submissions.tail.entries()
    }

    pub fn memory(&self) -> [Range<Iova>; 2] {
        [self.submissions.tail.memory(), self.completions.head.memory()]
            .map(|ring| ring.iova()..ring.iova() + ring.len() as u64)
    }

    pub fn set_doorbells(&mut self, doorbells: Doorbells) {
        self.submissions.doorbell = doorbells.submission_tail;
        self.completions.doorbell = doorbells.completion_head;
    }

    /// Empties both rings. The device must no longer have any queue that uses these rings.
    pub fn restart(&mut self) {
        let Self { submissions, completions } = self;
        submissions.announced = submissions.tail.restart();
        completions.announced = completions.head.restart();
        completions.phase = CompletionEntry::PHASE;
        completions.next_phase = 0;
    }

    /// Leaks the rings' memory, so that it is never reused. The doorbells are not leaked, because
    /// they would keep the device open.
    pub fn leak(&self) {
        mem::forget(
            [self.submissions.tail.memory(), self.completions.head.memory()]
                .map(Buffer::hold_memory),
        );
    }
}

// SAFETY: the pointers lead into memory that the rings own.
unsafe impl Send for Rings {}

/// The host's end of a submission queue. It cannot overflow, because its owner keeps fewer commands
/// outstanding than it has entries.
pub struct SubmissionRing {
    tail: Cursor<SubmissionEntry>,
    /// Where the tail was when the doorbell last rang.
    announced: *mut SubmissionEntry,
    doorbell: Register,
}

impl SubmissionRing {
    pub fn iova(&self) -> Iova {
        self.tail.memory().iova()
    }

    /// The IDs of the commands that were pushed since the doorbell last rang. The device does not
    /// know of them yet.
    pub fn unannounced_ids(&self) -> impl Iterator<Item = u16> {
        let first = self.tail.index_of(self.announced);
        let entries = self.tail.entries();
        let count = (self.tail.index() + entries - first) % entries;
        // SAFETY: each entry is inside the ring, and the device only ever reads it.
        let id = |index| unsafe { &*self.tail.place_at(index) }.command_id();
        (first..first + count).map(id)
    }

    /// The entry that was pushed last.
    ///
    /// # Panics
    /// If the doorbell has rung since that entry was pushed.
    pub fn last_pushed(&mut self) -> &mut SubmissionEntry {
        assert_ne!(self.tail.place(), self.announced, "the device owns that entry");
        let place = self.tail.place_at(self.tail.index() + self.tail.entries() - 1);
        // SAFETY: the place is inside the ring, at an entry that the device does not own.
        unsafe { &mut *place }
    }

    /// Appends `entry` with the command ID `id`. Returns the copy in the ring, which can still be
    /// changed until the doorbell rings.
    #[inline(always)]
    pub fn push(&mut self, entry: SubmissionEntry, id: u16) -> &mut SubmissionEntry {
        let in_ring = self.take_entry();
        *in_ring = entry;
        with_id(in_ring, id)
    }

    /// Like `push`, but it skips the fields that a plain read or write leaves zero. Those must
    /// already be zero in the ring.
    #[inline(always)]
    pub fn push_plain(&mut self, entry: SubmissionEntry, id: u16) -> &mut SubmissionEntry {
        let in_ring = self.take_entry();
        in_ring.header = entry.header;
        in_ring.data_pointer = entry.data_pointer;
        in_ring.dwords_10_11 = entry.dwords_10_11;
        in_ring.dwords_12_13 = entry.dwords_12_13;
        with_id(in_ring, id)
    }

    #[inline(always)]
    fn take_entry(&mut self) -> &mut SubmissionEntry {
        let place = self.tail.place();
        self.tail.step_from(place);
        self.tail.prefetch_after(place);
        // SAFETY: the place is inside the ring, at an entry that the device does not own. The
        // doorbell's barrier orders our writes for the device.
        unsafe { &mut *place }
    }

    /// A read-only view of the ring, for a software doorbell that copies or forwards the entries.
    pub fn view(&self) -> SubmissionView {
        SubmissionView {
            first: self.tail.place_at(0),
            entries: self.tail.entries(),
            head: 0,
            _memory: self.tail.memory().hold_memory(),
        }
    }

    /// Tells the device of new entries, if there are any.
    #[inline]
    pub fn ring(&mut self) {
        if self.tail.place() != self.announced {
            self.announced = self.tail.place();
            self.doorbell.write(self.tail.index() as u32);
        }
    }
}

/// Sets an entry's command ID. A separate 16-bit store takes fewer instructions than merging the ID
/// into the 64-bit header.
#[inline(always)]
fn with_id(entry: &mut SubmissionEntry, id: u16) -> &mut SubmissionEntry {
    // SAFETY: the ID is the second 16-bit word of the header, which is a plain number.
    unsafe { (&raw mut entry.header).cast::<u16>().add(1).write(id) };
    entry
}

/// A read-only view of a submission ring, for a software doorbell that copies or forwards the
/// entries.
pub struct SubmissionView {
    first: *const SubmissionEntry,
    entries: usize,
    head: usize,
    _memory: MemoryHold,
}

// SAFETY: a view only reads the ring's memory, and keeps that memory alive.
unsafe impl Send for SubmissionView {}

impl SubmissionView {
    /// Returns the next entry before `tail`, with its index. `tail` is the value that was written
    /// to the doorbell.
    ///
    /// # Safety
    /// The ring's owner must not write to the ring during this call. That holds while the owner is
    /// ringing the doorbell.
    pub unsafe fn take_next(&mut self, tail: u32) -> Option<(usize, SubmissionEntry)> {
        let index = Some(self.head).filter(|&head| head != tail as usize)?;
        self.head = if index + 1 == self.entries { 0 } else { index + 1 };
        // SAFETY: the index is inside the ring.
        Some((index, unsafe { *self.first.add(index) }))
    }
}

/// The controller's end of a completion ring, for software that posts completions in place of a
/// controller.
pub struct CompletionPoster {
    tail: Cursor<[AtomicU64; 2], MemoryHold>,
    phase: u64,
}

// SAFETY: a poster writes to the ring only through atomics, and keeps its memory alive.
unsafe impl Send for CompletionPoster {}

impl CompletionPoster {
    /// Posts a completion. The ring cannot be full, because it has an entry for every command in
    /// flight.
    pub fn post(&mut self, entry: CompletionEntry, value: u64) {
        let place = self.tail.place();
        // SAFETY: the place is inside the ring.
        let qwords = unsafe { &*place };
        qwords[0].store(value, Ordering::Relaxed);
        qwords[1].store(entry.0 | self.phase, Ordering::Release);
        if self.tail.step_from(place) {
            self.phase ^= CompletionEntry::PHASE;
        }
    }
}

#[inline(always)]
fn is_new(entry: CompletionEntry) -> bool {
    entry.0 & CompletionEntry::PHASE == 0
}

pub struct CompletionRing {
    head: Cursor<[AtomicU64; 2]>,
    /// The phase tag that new entries have until the ring wraps (Base 2.1, section 4.2.4).
    phase: u64,
    /// The phase tag after the next wrap. At a wrap, `phase` and `next_phase` are swapped. Flipping
    /// the bit instead would need a constant, which would occupy a CPU register in `poll`.
    next_phase: u64,
    announced: *mut [AtomicU64; 2],
    doorbell: Register,
}

impl CompletionRing {
    pub fn iova(&self) -> Iova {
        self.head.memory().iova()
    }

    /// Reads the entry at `place`. Its phase tag is XORed with `phase`, so a new entry has that bit
    /// clear.
    #[inline(always)]
    fn read(place: *mut [AtomicU64; 2], phase: u64) -> CompletionEntry {
        // SAFETY: the place is inside the ring, and atomics allow for the device's writes.
        let qwords = unsafe { &*place };
        CompletionEntry(qwords[1].load(Ordering::Relaxed) ^ phase)
    }

    /// Returns a handle with which software can post completions to this ring in place of a
    /// controller. The ring must be empty, with its head at the first entry.
    pub fn poster(&self) -> CompletionPoster {
        CompletionPoster { tail: self.head.twin(), phase: CompletionEntry::PHASE }
    }

    /// The command IDs of the completions that have arrived but have not been popped yet.
    pub fn waiting_ids(&self) -> impl Iterator<Item = u16> {
        let start = self.head.index();
        let entries = self.head.entries();
        let this_lap = (start..entries).map(|index| (index, self.phase));
        let places = this_lap.chain((0..start).map(|index| (index, self.next_phase)));
        places.map_while(|(index, phase)| {
            let entry = Self::read(self.head.place_at(index), phase);
            is_new(entry).then(|| entry.id())
        })
    }

    /// A number that changes whenever an entry is popped.
    pub fn progress(&self) -> u64 {
        self.head.index() as u64 | self.phase
    }

    /// The entry that `pop` would return.
    #[inline(always)]
    pub fn peek(&self) -> Option<CompletionEntry> {
        Some(Self::read(self.head.place(), self.phase)).filter(|&entry| is_new(entry))
    }

    /// Steps over the entry that `peek` has returned, and returns its dwords 0 and 1.
    #[inline(always)]
    pub fn advance(&mut self) -> u64 {
        let place = self.head.place();
        if self.head.step_from(place) {
            mem::swap(&mut self.phase, &mut self.next_phase);
        }
        // The rest of the entry and the command's data must not be read before the phase tag.
        read_barrier();
        // The read is not atomic, so that the compiler drops it where the value is not used.
        // SAFETY: the place is inside the ring, and the entry is ours until it is acknowledged.
        unsafe { place.cast::<u64>().read() }
    }

    /// Removes the next new completion from the ring, if there is one. Returns the entry, and
    /// separately its dwords 0 and 1.
    pub fn pop(&mut self) -> Option<(CompletionEntry, u64)> {
        self.peek().map(|entry| (entry, self.advance()))
    }

    /// Writes the head doorbell, so that the device can reuse the entries popped since the last
    /// call. Returns whether there were any such entries.
    #[inline]
    pub fn acknowledge(&mut self) -> bool {
        let moved = self.head.place() != self.announced;
        if moved {
            self.announced = self.head.place();
            self.doorbell.write(self.head.index() as u32);
        }
        moved
    }

    #[inline]
    pub fn let_device_run(&self) {
        self.doorbell.let_device_run();
    }
}
