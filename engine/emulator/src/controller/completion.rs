//! A completion, and its layout in the ring.

use std::sync::atomic::{AtomicU64, Ordering};

/// A completion queue entry, without its phase tag.
#[derive(Clone, Copy)]
pub(crate) struct Completion {
    pub result: u64,
    pub head: u16,
    pub queue: u16,
    pub id: u16,
    pub status: u16,
}

impl Completion {
    /// Writes the entry to the ring. The half with the phase tag, which the host polls, is written
    /// after everything else.
    #[inline(always)]
    pub fn store(self, place: &[AtomicU64; 2], phase: u32) {
        let dword_2 = u32::from(self.queue) << 16 | u32::from(self.head);
        let dword_3 = u32::from(self.status) << 17 | phase << 16 | u32::from(self.id);
        place[0].store(self.result.to_le(), Ordering::Relaxed);
        place[1].store((u64::from(dword_3) << 32 | u64::from(dword_2)).to_le(), Ordering::Release);
    }
}
