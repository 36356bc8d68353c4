//! The two rings of a queue pair, and their doorbells. They are the only memory that the CPU and
//! the device use at the same time, hence the raw pointers.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering};

use crate::{
    Buffer, Result,
    dma::{
        Domain, Iova,
        mmio::{Register, read_barrier},
    },
    spec::command::{COMPLETION_BYTES, CompletionEntry, IoEntry, SUBMISSION_BYTES, header},
};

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
                stale_phase: 0,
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
        (completions.announced, completions.stale_phase) = (completions.head.restart(), 0);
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

    /// Steps on, and returns whether that wrapped around.
    #[inline]
    fn advance(&mut self) -> bool {
        self.next = self.next.wrapping_add(1);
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
        self.tail.advance();
    }

    /// Skips the fields that are zero in every I/O command, so a ring takes either this or `push`.
    #[inline]
    pub fn push_io(&mut self, entry: IoEntry) {
        // SAFETY: as in `push`. The doorbell's barrier orders these writes for the device.
        let qwords = unsafe { &mut *self.tail.next };
        qwords[0] = header(entry.opcode as u8, entry.id, entry.namespace_id).to_le();
        qwords[3] = entry.prp[0].to_le();
        qwords[4] = entry.prp[1].to_le();
        qwords[5] = entry.dwords_10_11.to_le();
        qwords[6] = u64::from(entry.dword_12).to_le();
        self.tail.advance();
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
    head: Cursor<[AtomicU32; COMPLETION_BYTES / 4]>,
    /// The phase bit of entries from the previous lap, which are not new.
    stale_phase: u32,
    announced: *mut [AtomicU32; COMPLETION_BYTES / 4],
    doorbell: Register,
}

impl CompletionRing {
    pub fn iova(&self) -> Iova {
        self.head.memory.iova()
    }

    #[inline]
    pub fn peek(&self) -> Option<CompletionEntry> {
        // SAFETY: the cursor is inside the ring, and atomics allow for the device's writes.
        let dwords = unsafe { &*self.head.next };
        let dword_3 = u32::from_le(dwords[3].load(Ordering::Relaxed));
        if dword_3 & CompletionEntry::PHASE == self.stale_phase {
            return None;
        }
        // The rest of the entry, and the command's data, are valid only after the phase.
        read_barrier();
        let queue_id = (u32::from_le(dwords[2].load(Ordering::Relaxed)) >> 16) as u16;
        Some(CompletionEntry { dword_3, queue_id })
    }

    /// The IDs in the entries that have yet to be popped.
    pub fn waiting_ids(&self) -> impl Iterator<Item = u16> {
        let Cursor { next, first, .. } = self.head;
        let (start, entries) =
            (self.head.index() as usize, self.head.memory.len() / COMPLETION_BYTES);
        (start..start + entries).map_while(move |index| {
            let (entry, lap) = if index < entries {
                (next.wrapping_add(index - start), 0)
            } else {
                (first.wrapping_add(index - entries), CompletionEntry::PHASE)
            };
            // SAFETY: as in `peek`.
            let dword_3 = u32::from_le(unsafe { &*entry }[3].load(Ordering::Relaxed));
            (dword_3 & CompletionEntry::PHASE != self.stale_phase ^ lap).then_some(dword_3 as u16)
        })
    }

    /// Dword 0 of the entry that `peek` has found.
    pub fn value(&self) -> u32 {
        // SAFETY: as in `peek`.
        u32::from_le(unsafe { &*self.head.next }[0].load(Ordering::Relaxed))
    }

    #[inline]
    pub fn pop(&mut self) -> Option<CompletionEntry> {
        let entry = self.peek()?;
        if self.head.advance() {
            self.stale_phase ^= CompletionEntry::PHASE;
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
