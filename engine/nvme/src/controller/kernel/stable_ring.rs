//! An io_uring whose submission entries stay as they are until their commands have completed.
//!
//! When the nvme driver has no free tag, io_uring retries the command from a worker thread. Linux
//! 6.10 to 6.13, and some of their stable updates, then read the command from our submission ring a
//! second time. If we had meanwhile put a newer command in the same slot, the kernel would send the
//! newer command twice, never send the older command, and report both as done. Affected kernels
//! cannot be detected, so we never reuse a slot before its command has completed.
#![allow(unsafe_code)]

use std::{io, mem};

use io_uring::{
    Builder, IoUring,
    cqueue::Entry32,
    opcode::Nop,
    squeue::{Entry128, Flags},
};

/// The kernel's IORING_MAX_ENTRIES.
const MAX_ENTRIES: usize = 32768;
/// Where the NVMe command starts in a submission entry. The kernel reads the bytes before this
/// offset only once, so they may be overwritten.
const COMMAND_OFFSET: usize = 48;

pub struct StableRing {
    pub uring: IoUring<Entry128, Entry32>,
    /// The entry in each slot of the submission ring, until its command completes.
    slots: Vec<Option<Entry128>>,
    /// The slot that the next entry goes to.
    next: usize,
}

impl StableRing {
    /// Creates a ring for `commands` commands in flight. The ring has twice that many slots, so
    /// that `push` seldom has to skip a busy one.
    pub fn new(builder: &Builder<Entry128, Entry32>, commands: usize) -> io::Result<Self> {
        let entries = (2 * commands).next_power_of_two().min(MAX_ENTRIES);
        Ok(Self { uring: builder.build(entries as u32)?, slots: vec![None; entries], next: 0 })
    }

    /// Queues a command, and returns its slot for [`release`](Self::release).
    ///
    /// # Safety
    /// The memory that the command points to must stay valid until the command completes.
    pub unsafe fn push(&mut self, entry: Entry128) -> usize {
        while let Some(in_flight) = &self.slots[self.next] {
            let filler = nop_around(in_flight);
            // SAFETY: a no-op names no memory.
            unsafe { self.write_next(&filler) };
        }
        let slot = self.next;
        // SAFETY: our caller keeps the command's memory valid until the command completes.
        unsafe { self.write_next(&entry) };
        self.slots[slot] = Some(entry);
        slot
    }

    /// Lets a slot be used again, once its command has completed.
    pub fn release(&mut self, slot: usize) {
        self.slots[slot] = None;
    }

    /// # Safety
    /// As for [`push`](Self::push).
    unsafe fn write_next(&mut self, entry: &Entry128) {
        // SAFETY: our caller keeps the entry's memory valid until the entry completes.
        unsafe { self.uring.submission().push(entry) }.expect("it has room for every command");
        self.next = (self.next + 1) % self.slots.len();
    }
}

/// Builds a filler entry for a slot whose command is still in flight. The kernel consumes slots
/// strictly in order, so a filler is the only way to get past that slot. The filler is a no-op that
/// posts no completion, and that leaves the bytes of the slot's NVMe command unchanged.
fn nop_around(in_flight: &Entry128) -> Entry128 {
    type Bytes = [u8; 128];
    let nop = Entry128::from(Nop::new().build().flags(Flags::SKIP_SUCCESS));
    // SAFETY: an entry is the kernel's structure of plain numbers, and has no padding.
    unsafe {
        let mut bytes = mem::transmute::<Entry128, Bytes>(in_flight.clone());
        let nop = mem::transmute::<Entry128, Bytes>(nop);
        bytes[..COMMAND_OFFSET].copy_from_slice(&nop[..COMMAND_OFFSET]);
        mem::transmute::<Bytes, Entry128>(bytes)
    }
}
