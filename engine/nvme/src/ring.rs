//! The two rings of a queue pair, and their doorbells. They are the only memory that the CPU and
//! the device use at the same time, hence the raw pointers.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};

use vroom_dma::{
    Buffer, Domain, Iova,
    mmio::{Register, read_barrier},
};
use vroom_error::Result;
use vroom_spec::command::{COMPLETION_BYTES, CompletionEntry, IoEntry, SUBMISSION_BYTES};

/// Both rings of a queue pair.
pub struct Rings {
    pub submissions: SubmissionRing,
    pub completions: CompletionRing,
}

impl Rings {
    pub fn new(domain: &Domain, entries: usize, doorbells: (Register, Register)) -> Result<Self> {
        let (tail, head) = (Cursor::new(domain, entries)?, Cursor::new(domain, entries)?);
        Ok(Self {
            submissions: SubmissionRing { announced: tail.next, tail, doorbell: doorbells.0 },
            completions: CompletionRing {
                announced: head.next,
                head,
                phase: CompletionEntry::PHASE,
                doorbell: doorbells.1,
            },
        })
    }

    pub fn entries(&self) -> usize {
        self.submissions.tail.memory.len() / SUBMISSION_BYTES
    }

    pub fn memory(&self) -> [std::ops::Range<Iova>; 2] {
        [&self.submissions.tail.memory, &self.completions.head.memory]
            .map(|ring| ring.iova()..ring.iova() + ring.len() as u64)
    }

    /// Makes them as new. The device must have forgotten them.
    pub fn restart(&mut self) {
        let Self { submissions, completions } = self;
        submissions.announced = submissions.tail.restart();
        (completions.announced, completions.phase) =
            (completions.head.restart(), CompletionEntry::PHASE);
    }

    /// Keeps their memory from ever being reused. The doorbells go, or the device would stay open.
    pub fn leak(&self) {
        std::mem::forget(
            [&self.submissions.tail.memory, &self.completions.head.memory].map(Buffer::hold_memory),
        );
    }
}

// SAFETY: the pointers lead into memory that the rings own.
unsafe impl Send for Rings {}

/// A position in a ring of `T`, which never leaves it.
struct Cursor<T> {
    next: *mut T,
    first: *mut T,
    end: *mut T,
    memory: Buffer,
}

impl<T> Cursor<T> {
    fn new(domain: &Domain, entries: usize) -> Result<Self> {
        let memory = domain.allocate(entries * size_of::<T>())?;
        assert!(memory.translate(0).1 >= memory.len(), "a ring must be contiguous");
        let first = memory.as_raw().as_ptr().cast::<T>();
        Ok(Self { next: first, first, end: first.wrapping_add(entries), memory })
    }

    fn restart(&mut self) -> *mut T {
        // SAFETY: the ring is ours alone, and zeroes are valid entries.
        unsafe { self.first.cast::<u8>().write_bytes(0, self.memory.len()) };
        self.next = self.first;
        self.first
    }

    /// Steps on from `place`, where it is, and returns whether that wrapped around.
    #[inline(always)]
    fn step_from(&mut self, place: *mut T) -> bool {
        self.next = place.wrapping_add(1);
        let wrapped = self.next == self.end;
        if wrapped {
            self.next = self.first;
        }
        wrapped
    }

    #[inline]
    fn index(&self) -> u32 {
        ((self.next.addr() - self.first.addr()) / size_of::<T>()) as u32
    }
}

/// The caller keeps fewer commands outstanding than the ring has entries, so it cannot overflow.
pub struct SubmissionRing {
    tail: Cursor<[u64; SUBMISSION_BYTES / 8]>,
    /// Where the tail was when the doorbell last rang.
    announced: *mut [u64; SUBMISSION_BYTES / 8],
    doorbell: Register,
}

impl SubmissionRing {
    pub fn iova(&self) -> Iova {
        self.tail.memory.iova()
    }

    /// The IDs of the commands that the device has not been told of.
    pub fn unannounced_ids(&self) -> Vec<u16> {
        let (Cursor { next, first, end, .. }, mut entry) = (&self.tail, self.announced);
        let mut ids = Vec::new();
        while entry != *next {
            // SAFETY: the entry is inside the ring, and the device only ever reads it.
            ids.push((u64::from_le(unsafe { (*entry)[0] }) >> 16) as u16);
            entry = Some(entry.wrapping_add(1)).filter(|entry| entry != end).unwrap_or(*first);
        }
        ids
    }

    pub fn push(&mut self, entry: [u64; 8]) {
        // SAFETY: the cursor is inside the ring, at an entry that the device does not own.
        unsafe { self.tail.next.write_volatile(entry.map(u64::to_le)) };
        self.tail.step_from(self.tail.next);
    }

    /// Skips the fields that are zero in every I/O command, so a ring takes either this or `push`.
    #[inline]
    pub fn push_io(&mut self, entry: IoEntry) {
        // SAFETY: as in `push`. The doorbell's barrier orders these writes for the device.
        let (place, qwords) = (self.tail.next, unsafe { &mut *self.tail.next });
        qwords[0] = entry.header.to_le();
        qwords[3] = entry.prp[0].to_le();
        qwords[4] = entry.prp[1].to_le();
        qwords[5] = entry.dwords_10_11.to_le();
        qwords[6] = u64::from(entry.dword_12).to_le();
        self.tail.step_from(place);
    }

    /// Tells the device of new entries, if there are any.
    #[inline]
    pub fn ring(&mut self) {
        if self.tail.next != self.announced {
            self.announced = self.tail.next;
            self.doorbell.write(self.tail.index());
        }
    }
}

pub struct CompletionRing {
    head: Cursor<[AtomicU64; COMPLETION_BYTES / 8]>,
    /// The phase bit of this lap. Entries with the other one are not new.
    phase: u64,
    announced: *mut [AtomicU64; COMPLETION_BYTES / 8],
    doorbell: Register,
}

impl CompletionRing {
    pub fn iova(&self) -> Iova {
        self.head.memory.iova()
    }

    /// The entry at `place` if it has this phase, with its phase bit cleared.
    #[inline(always)]
    fn read(place: *mut [AtomicU64; 2], phase: u64) -> Option<CompletionEntry> {
        // SAFETY: the place is inside the ring, and atomics allow for the device's writes.
        let entry = u64::from_le(unsafe { &*place }[1].load(Ordering::Relaxed)) ^ phase;
        (entry & CompletionEntry::PHASE == 0).then_some(CompletionEntry(entry))
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<CompletionEntry> {
        // The rest of the entry, and the command's data, are valid only after the phase.
        Self::read(self.head.next, self.phase).inspect(|_| read_barrier())
    }

    /// The IDs in the entries that have yet to be popped.
    pub fn waiting_ids(&self) -> impl Iterator<Item = u16> {
        let (start, entries) =
            (self.head.index() as usize, self.head.memory.len() / COMPLETION_BYTES);
        let this_lap = (start..entries).map(|index| (index, self.phase));
        let places =
            this_lap.chain((0..start).map(|index| (index, self.phase ^ CompletionEntry::PHASE)));
        places.map_while(|(index, phase)| {
            Some(Self::read(self.head.first.wrapping_add(index), phase)?.id())
        })
    }

    /// Dword 0 of the entry that `peek` has found.
    pub fn value(&self) -> u32 {
        // SAFETY: as in `read`.
        u64::from_le(unsafe { &*self.head.next }[0].load(Ordering::Relaxed)) as u32
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<CompletionEntry> {
        // Read first, because after the barrier it would have to be read again.
        let place = self.head.next;
        let entry = self.peek()?;
        if self.head.step_from(place) {
            self.phase ^= CompletionEntry::PHASE;
        }
        Some(entry)
    }

    /// Gives the entries that were popped back to the device, and returns whether there were any.
    #[inline]
    pub fn acknowledge(&mut self) -> bool {
        let moved = self.head.next != self.announced;
        if moved {
            self.announced = self.head.next;
            self.doorbell.write(self.head.index());
        }
        moved
    }

    #[inline]
    pub fn let_device_run(&self) {
        self.doorbell.let_device_run();
    }
}
