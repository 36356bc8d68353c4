//! A position in a ring of descriptors. It uses raw pointers because the CPU and a device access
//! the ring at the same time.
#![allow(unsafe_code)]

use crate::{Buffer, Domain, MemoryHold, Result};

/// A position in a ring of `T`, and that ring's memory.
pub struct Cursor<T, M = Buffer> {
    next: *mut T,
    first: *mut T,
    end: *mut T,
    memory: M,
}

// SAFETY: the pointers lead into memory that the cursor holds.
unsafe impl<T, M: Send> Send for Cursor<T, M> {}

impl<T> Cursor<T> {
    /// Allocates a zeroed ring of up to 2 MiB, and returns a cursor at its first entry.
    pub fn new(domain: &Domain, entries: usize) -> Result<Self> {
        let memory = domain.allocate(entries * size_of::<T>())?;
        assert!(memory.is_contiguous(), "a ring must be contiguous");
        let first = memory.as_raw().as_ptr().cast::<T>();
        Ok(Self { next: first, first, end: first.wrapping_add(entries), memory })
    }

    /// The ring's memory.
    pub fn memory(&self) -> &Buffer {
        &self.memory
    }

    /// Zeroes the ring, moves the cursor to the first entry, and returns a pointer to that entry.
    pub fn restart(&mut self) -> *mut T {
        // SAFETY: the range is the memory that we own.
        unsafe { self.first.cast::<u8>().write_bytes(0, self.memory.len()) };
        self.next = self.first;
        self.first
    }

    /// Returns a second cursor at the start of the same ring, for use by software that emulates the
    /// device.
    pub fn twin(&self) -> Cursor<T, MemoryHold> {
        let Self { first, end, .. } = *self;
        Cursor { next: first, first, end, memory: self.memory.hold_memory() }
    }
}

impl<T, M> Cursor<T, M> {
    /// How many entries the ring has.
    pub fn entries(&self) -> usize {
        self.index_of(self.end)
    }

    /// The entry at the cursor.
    #[inline(always)]
    pub fn place(&self) -> *mut T {
        self.next
    }

    /// The entry at `index`, counted from the start of the ring. An index beyond the end wraps
    /// around.
    pub fn place_at(&self, index: usize) -> *mut T {
        self.first.wrapping_add(index % self.entries())
    }

    /// The index of the entry at the cursor.
    #[inline]
    pub fn index(&self) -> usize {
        self.index_of(self.next)
    }

    /// The index of `place`, which must point to an entry of this ring.
    #[inline]
    pub fn index_of(&self, place: *mut T) -> usize {
        (place.addr() - self.first.addr()) / size_of::<T>()
    }

    /// The slice of up to `most` entries that starts at the cursor. The slice stops at the end of
    /// the ring, and does not wrap around.
    #[inline]
    pub fn run(&self, most: usize) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.next, most.min(self.entries() - self.index()))
    }

    /// Advances the cursor by `count` entries, or by fewer if the ring ends first. It thus passes
    /// exactly the entries that [`run`](Self::run) returns.
    #[inline]
    pub fn skip(&mut self, count: usize) {
        if let Some(last) = self.run(count).len().checked_sub(1) {
            self.step_from(self.next.wrapping_add(last));
        }
    }

    /// Moves to the next entry, and returns whether the ring wrapped. `place` must be the current
    /// [`place`](Self::place). The caller passes it in so that it need not be loaded again after a
    /// write to the entry.
    #[inline(always)]
    pub fn step_from(&mut self, place: *mut T) -> bool {
        self.next = place.wrapping_add(1);
        let wrapped = self.next == self.end;
        if wrapped {
            self.next = self.first;
        }
        wrapped
    }

    /// Asks the CPU to get ready to write the entry that lies a few places after `place`.
    ///
    /// An entry that another processor has read must be fetched back before it can be written
    /// again. Asking early lets several such fetches overlap. Near the ring's end the hint names
    /// memory beyond the ring, which is harmless, and cheaper than wrapping around.
    #[inline(always)]
    pub fn prefetch_after(&self, place: *mut T) {
        const ENTRIES_AHEAD: usize = 4;
        // SAFETY: a prefetch changes no memory, and cannot fault at any address.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!(
                "prefetchw [{} + {}]",
                in(reg) place.addr(),
                const ENTRIES_AHEAD * size_of::<T>(),
                options(nomem, nostack, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!(
                "prfm pstl1keep, [{}, #{}]",
                in(reg) place.addr(),
                const ENTRIES_AHEAD * size_of::<T>(),
                options(nomem, nostack, preserves_flags),
            );
        }
    }
}
