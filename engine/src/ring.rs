//! The two rings of a queue pair, and their doorbells. They are the only memory that the CPU and
//! the device use at the same time, hence the raw pointers.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering};

use crate::{
    Buffer, Result,
    dma::{
        Domain, Iova, MemoryHold,
        mmio::{Register, read_barrier},
    },
    spec::command::{COMPLETION_BYTES, CompletionEntry, IoEntry, SUBMISSION_BYTES, header},
};

/// A position in a ring of `T`, which never leaves it.
struct Cursor<T> {
    next: *mut T,
    first: *mut T,
    end: *mut T,
    memory: Buffer,
}

// SAFETY: the pointers lead into `memory`, which the cursor owns.
unsafe impl<T> Send for Cursor<T> {}

impl<T> Cursor<T> {
    fn new(domain: &Domain, entries: usize) -> Result<Self> {
        let memory = domain.allocate(entries * size_of::<T>())?;
        assert!(memory.translate(0).1 >= memory.len(), "a ring must be contiguous");
        let first = memory.as_raw().as_ptr().cast::<T>();
        Ok(Self { next: first, first, end: first.wrapping_add(entries), memory })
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
    announced_tail: u32,
    doorbell: Register,
}

impl SubmissionRing {
    pub fn new(domain: &Domain, entries: usize, doorbell: Register) -> Result<Self> {
        Ok(Self { tail: Cursor::new(domain, entries)?, announced_tail: 0, doorbell })
    }

    pub fn iova(&self) -> Iova {
        self.tail.memory.iova()
    }

    pub fn hold_memory(&self) -> MemoryHold {
        self.tail.memory.hold_memory()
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
        let tail = self.tail.index();
        if tail != self.announced_tail {
            self.announced_tail = tail;
            self.doorbell.write(tail);
        }
    }
}

pub struct CompletionRing {
    head: Cursor<[AtomicU32; COMPLETION_BYTES / 4]>,
    /// The phase bit of entries from the previous lap, which are not new.
    stale_phase: u32,
    announced_head: u32,
    doorbell: Register,
}

impl CompletionRing {
    pub fn new(domain: &Domain, entries: usize, doorbell: Register) -> Result<Self> {
        let head = Cursor::new(domain, entries)?;
        Ok(Self { head, stale_phase: 0, announced_head: 0, doorbell })
    }

    pub fn iova(&self) -> Iova {
        self.head.memory.iova()
    }

    pub fn hold_memory(&self) -> MemoryHold {
        self.head.memory.hold_memory()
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
        Some(CompletionEntry(dword_3))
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
        let head = self.head.index();
        let moved = head != self.announced_head;
        if moved {
            self.announced_head = head;
            self.doorbell.write(head);
        }
        moved
    }

    #[inline]
    pub fn let_device_run(&self) {
        self.doorbell.let_device_run();
    }
}
