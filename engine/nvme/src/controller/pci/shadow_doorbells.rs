//! Shadow doorbells (Base 2.1, section 5.2.5). Each doorbell value is written to memory, and to the
//! register only if the controller asks for that.
//!
//! They speed up emulated controllers, where a register write costs an exit from the guest. As in
//! Linux, the admin queue does not use them.
#![allow(unsafe_code)]

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, Ordering, fence},
};

use vroom_dma::{
    Buffer, Domain, MemoryHold,
    mmio::{Register, SoftwareRegister},
};
use vroom_error::Result;
use vroom_spec::{PAGE_BYTES, command::Command};

/// A page of shadow doorbells and a page of event indices. Both pages have the same layout as the
/// doorbell registers.
pub struct ShadowPages {
    memory: Buffer,
    is_abandoned: AtomicBool,
}

impl ShadowPages {
    pub fn new(domain: &Domain) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { memory: domain.allocate(2 * PAGE_BYTES)?, is_abandoned: false.into() }))
    }

    /// The command that gives the pages to the controller. Its effect lasts until the next reset.
    pub fn offer(&self) -> Command {
        Command::set_shadow_doorbells(self.memory.iova(), self.memory.translate(PAGE_BYTES).0)
    }

    /// Makes every later doorbell write go to the doorbell register. Call this if the controller
    /// refuses the shadow doorbell pages after a reset.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed)
    }

    pub fn hold_memory(&self) -> MemoryHold {
        self.memory.hold_memory()
    }

    fn word(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4) && offset < self.memory.len());
        // SAFETY: the word is inside the buffer, which is only ever used through atomics.
        unsafe { self.memory.as_raw().add(offset).cast().as_ref() }
    }

    /// Zeroes the shadow doorbell and the event index at `offset`, for a queue that is being
    /// created.
    pub fn clear(&self, offset: usize) {
        self.word(offset).store(0, Ordering::Relaxed);
        self.word(PAGE_BYTES + offset).store(0, Ordering::Relaxed);
    }

    /// Returns a doorbell that writes to the shadow at `offset`, and to `register` only when the
    /// controller asks. It is for a queue that is being created.
    pub fn in_front_of(self: &Arc<Self>, register: Register, offset: usize) -> Register {
        self.clear(offset);
        Register::software(Doorbell { pages: self.clone(), offset, register })
    }
}

struct Doorbell {
    pages: Arc<ShadowPages>,
    offset: usize,
    register: Register,
}

impl SoftwareRegister for Doorbell {
    fn read(&self) -> u32 {
        self.pages.word(self.offset).load(Ordering::Relaxed)
    }

    fn write(&self, new: u32) {
        let old = self.read();
        self.pages.word(self.offset).store(new, Ordering::Relaxed);
        // The controller stores its event index and then loads the shadow. Without a full barrier
        // on each side, both could miss the other's store.
        fence(Ordering::SeqCst);
        let event = self.pages.word(PAGE_BYTES + self.offset).load(Ordering::Relaxed);
        if passes(event as u16, old as u16, new as u16) || self.pages.is_abandoned() {
            self.register.write(new);
        }
    }

    fn let_device_run(&self) {
        self.register.let_device_run();
    }
}

/// Whether a doorbell that moves from `old` to `new` passes the event index. If so, the controller
/// wants a register write.
fn passes(event: u16, old: u16, new: u16) -> bool {
    new.wrapping_sub(event).wrapping_sub(1) < new.wrapping_sub(old)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_register_is_written_exactly_when_the_event_index_is_passed() {
        const ENTRIES: u16 = 7;
        for (old, steps) in (0..ENTRIES).flat_map(|old| (1..ENTRIES).map(move |steps| (old, steps)))
        {
            for event in 0..ENTRIES {
                let is_passed = (0..steps).any(|step| (old + step) % ENTRIES == event);
                assert_eq!(passes(event, old, (old + steps) % ENTRIES), is_passed);
            }
        }
    }
}
