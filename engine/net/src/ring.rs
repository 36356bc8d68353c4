//! The receive ring and the transmit ring. The card processes the descriptors from a ring's head up
//! to the index that we write to the tail register, and marks each descriptor when it is done.
#![allow(unsafe_code)]

use std::{
    io, mem,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use vroom_dma::{
    Buffer, Cursor, Domain, Iova, Lender, Result,
    mmio::{Register, read_barrier},
    protection::Access,
};

use crate::{
    Options,
    pool::{FRAME_BYTES, Kind, Packet},
    registers::{DESCRIPTOR_DONE, RX_END_OF_PACKET, TX_WHOLE_FRAME},
};

/// A legacy descriptor: a buffer's address, and then its length, command and status.
type Descriptor = [AtomicU64; 2];

/// The parts that the receive and the transmit ring have in common. This must not be dropped before
/// the card's DMA has stopped.
pub struct Ring {
    pub cursor: Cursor<Descriptor>,
    tail: Register,
    /// Maps each buffer for DMA only while the buffer is in the ring. `None` in the static
    /// protection mode, where buffers stay mapped.
    pub lender: Option<Lender>,
}

impl Ring {
    pub fn new(domain: &Domain, options: &Options, tail: Register) -> Result<Self> {
        // SAFETY: `Card` passes in only buffers from the DMA domain for this protection mode, and a
        // ring asks its `Lender` to unmap only buffers that the same `Lender` has mapped.
        let lender = unsafe { domain.lender(options.protection, options.ring_entries) }?;
        Ok(Self { cursor: Cursor::new(domain, options.ring_entries)?, tail, lender })
    }

    /// Whether the card is done with the descriptor that is `age` places before the cursor.
    fn is_done(&self, age: usize) -> bool {
        let place = self.cursor.place_at(self.cursor.index() + self.cursor.entries() - age);
        // SAFETY: `place` points inside the ring. The descriptor's fields are atomics, so the card
        // may access them concurrently.
        status_of(unsafe { &*place }) & DESCRIPTOR_DONE != 0
    }
}

/// Returns up to `most` consecutive descriptors, starting at the cursor. The slice stops at the end
/// of the ring, and does not wrap around.
#[inline(always)]
fn run_of(cursor: &Cursor<Descriptor>, most: usize) -> &[Descriptor] {
    // SAFETY: these descriptors are inside the ring. Their fields are atomics, so the card may
    // access them concurrently.
    unsafe { &*cursor.run(most) }
}

#[inline(always)]
fn status_of(descriptor: &Descriptor) -> u64 {
    u64::from_le(descriptor[1].load(Relaxed))
}

#[inline(always)]
fn fill(descriptor: &Descriptor, address: Iova, command: u64) {
    descriptor[0].store(address.to_le(), Relaxed);
    descriptor[1].store(command.to_le(), Relaxed);
}

/// Returns the frame's length from a receive descriptor's `status`, or `None` unless the descriptor
/// holds a whole frame of a valid length. The length is checked because it comes from the card.
#[inline(always)]
fn whole_frame(status: u64, max_bytes: usize) -> Option<usize> {
    // The "done" and "end of packet" bits lie above the length. So one subtraction and one
    // comparison check both bits and the length's range.
    const WHOLE: u64 = DESCRIPTOR_DONE | RX_END_OF_PACKET;
    let shortest = *FRAME_BYTES.start() as u64;
    let excess = (status & (WHOLE | 0xffff)).wrapping_sub(WHOLE | shortest);
    (excess <= max_bytes as u64 - shortest).then_some(status as u16 as usize)
}

/// The receive ring. Every descriptor has a buffer at all times.
pub struct RxRing {
    pub ring: Ring,
    buffers: Vec<Buffer>,
    max_bytes: usize,
    /// Whether the last descriptor held a part of a frame that continues in the next descriptor.
    is_in_long_frame: bool,
    pub too_long: u64,
}

impl RxRing {
    pub fn new(mut ring: Ring, mut buffers: Vec<Buffer>) -> io::Result<Self> {
        for (descriptor, buffer) in run_of(&ring.cursor, usize::MAX).iter().zip(&mut buffers) {
            ring.lender.iter_mut().try_for_each(|lender| lender.lend(buffer, Access::Write))?;
            fill(descriptor, buffer.iova(), 0);
        }
        let max_bytes = buffers[0].len().min(*FRAME_BYTES.end());
        Ok(Self { ring, buffers, max_bytes, is_in_long_frame: false, too_long: 0 })
    }

    /// Gives the card all descriptors but one, by writing the tail register. If the tail equalled
    /// the head, the card would treat the ring as empty.
    pub fn announce(&self) {
        let before = self.ring.cursor.index().checked_sub(1).unwrap_or(self.buffers.len() - 1);
        self.ring.tail.write(before as u32);
    }

    /// Moves received frames to `packets`, looking at no more than `most` descriptors.
    pub fn receive(
        &mut self,
        free: &mut Vec<Buffer>,
        packets: &mut Vec<Packet>,
        most: usize,
    ) -> io::Result<()> {
        self.ring.tail.let_device_run();
        let mut left = most;
        let mut outcome = Ok(());
        while left > 0 {
            let is_plain = self.ring.lender.is_none() && !self.is_in_long_frame;
            let mut count = if is_plain { self.take_whole_frames(free, packets, left) } else { 0 };
            if count == 0 {
                outcome = self.take_one(free, packets).map(|taken| count = taken.into());
            }
            if count == 0 {
                break;
            }
            self.ring.cursor.skip(count);
            left -= count;
        }
        // A frame's bytes must not be read before its descriptor's status.
        read_barrier();
        if left < most {
            self.ring.lender.iter_mut().for_each(Lender::end_burst);
            self.announce();
        }
        outcome
    }

    /// If the card has filled the next descriptor, takes the descriptor's buffer and replaces it
    /// with one from `free`. Returns whether a descriptor was processed.
    #[inline(never)]
    fn take_one(&mut self, free: &mut Vec<Buffer>, packets: &mut Vec<Packet>) -> io::Result<bool> {
        let descriptor = &run_of(&self.ring.cursor, 1)[0];
        let status = status_of(descriptor);
        let slot = &mut self.buffers[self.ring.cursor.index()];
        let Some(fresh) = free.last_mut().filter(|_| status & DESCRIPTOR_DONE != 0) else {
            return Ok(false);
        };
        if let Some(lender) = &mut self.ring.lender {
            lender.lend(fresh, Access::Write)?;
            lender.take_back(slot);
        }
        mem::swap(slot, fresh);
        fill(descriptor, slot.iova(), 0);
        match whole_frame(status, self.max_bytes).filter(|_| !self.is_in_long_frame) {
            Some(bytes) => packets.extend(free.pop().map(|buffer| Packet { buffer, bytes })),
            None => {
                self.is_in_long_frame = status & RX_END_OF_PACKET == 0;
                self.too_long += u64::from(!self.is_in_long_frame);
            }
        }
        Ok(true)
    }

    /// The fast path of `take_one`, for consecutive descriptors that each hold a whole frame, in
    /// the static protection mode. Returns how many frames it took. For speed, it updates the
    /// lengths of `free` and `packets` only once.
    fn take_whole_frames(
        &mut self,
        free: &mut Vec<Buffer>,
        packets: &mut Vec<Packet>,
        most: usize,
    ) -> usize {
        let run = run_of(&self.ring.cursor, most.min(free.len()));
        let max_bytes = self.max_bytes;
        packets.reserve(run.len());
        let slots = &mut self.buffers[self.ring.cursor.index()..][..run.len()];
        let places = &mut packets.spare_capacity_mut()[..run.len()];
        let mut count = 0;
        while count < run.len()
            && let Some(bytes) = whole_frame(status_of(&run[count]), max_bytes)
        {
            // SAFETY: the run is no longer than `free`, so this index is valid. `free` is shortened
            // below, so the buffer is not dropped twice.
            let fresh = unsafe { free.as_ptr().add(free.len() - 1 - count).read() };
            fill(&run[count], fresh.iova(), 0);
            places[count].write(Packet { buffer: mem::replace(&mut slots[count], fresh), bytes });
            count += 1;
        }
        // SAFETY: the loop moved `count` buffers out of the end of `free`, and wrote `count`
        // packets after the end of `packets`.
        unsafe {
            free.set_len(free.len() - count);
            packets.set_len(packets.len() + count);
        }
        count
    }

    /// Takes the buffers back from a card that has stopped.
    pub fn release(&mut self) {
        if let Some(lender) = &mut self.ring.lender {
            self.buffers.iter_mut().for_each(|buffer| lender.take_back(buffer));
        }
    }
}

/// The transmit ring. The buffers in flight belong to the descriptors just before the cursor.
pub struct TxRing {
    pub ring: Ring,
    /// The buffers that were given to the card and are not yet known to have been sent, oldest
    /// first.
    in_flight: Vec<Buffer>,
}

impl TxRing {
    pub fn new(ring: Ring) -> Self {
        Self { in_flight: Vec::with_capacity(ring.cursor.entries()), ring }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub fn room(&self) -> usize {
        self.ring.cursor.entries() - 1 - self.in_flight.len()
    }

    /// Moves packets from the front of `packets` to the ring, while there is room.
    pub fn transmit(&mut self, kind: Kind, packets: &mut Vec<Packet>) -> io::Result<()> {
        let mut count = packets.len().min(self.room());
        let mut outcome = Ok(());
        packets[..count].iter().for_each(|packet| kind.check(&packet.buffer));
        if let Some(lender) = &mut self.ring.lender {
            let is_lent = |Packet { buffer, bytes }: &mut Packet| {
                buffer.set_window(0..*bytes);
                let lent = lender.lend(buffer, Access::Read);
                outcome = lent.inspect_err(|_| buffer.set_window(0..kind.bytes));
                outcome.is_ok()
            };
            count = packets[..count].iter_mut().map(is_lent).take_while(|&is_lent| is_lent).count();
        }
        let mut left = count;
        while left > 0 {
            let run = run_of(&self.ring.cursor, left);
            for (descriptor, Packet { buffer, bytes }) in run.iter().zip(&packets[count - left..]) {
                fill(descriptor, buffer.iova(), TX_WHOLE_FRAME | *bytes as u64);
            }
            let filled = run.len();
            self.ring.cursor.skip(filled);
            left -= filled;
        }
        if count > 0 {
            self.in_flight.extend(packets.drain(..count).map(|packet| packet.buffer));
            self.announce();
        }
        outcome
    }

    fn announce(&self) {
        self.ring.tail.write(self.ring.cursor.index() as u32);
    }

    /// Moves the buffers whose frames the card has sent to `free`.
    pub fn reclaim(&mut self, free: &mut Vec<Buffer>) {
        // The card sends in order. So if the newest descriptor is done, which is usual, all of them
        // are.
        let done = match self.in_flight.len() {
            0 => return,
            all if self.ring.is_done(1) => all,
            all => (1..=all).rev().take_while(|&age| self.ring.is_done(age)).count(),
        };
        read_barrier();
        if let Some(lender) = &mut self.ring.lender {
            for buffer in &mut self.in_flight[..done] {
                lender.take_back(buffer);
                buffer.set_window(0..buffer.capacity());
            }
            lender.end_burst();
        }
        if done == self.in_flight.len() {
            free.append(&mut self.in_flight)
        } else {
            free.extend(self.in_flight.drain(..done))
        }
    }

    /// Queues a null descriptor, which sends nothing. Returns a function that tells whether the
    /// card has written the descriptor back. The ring must have room, and must not be used
    /// afterwards.
    pub fn send_nothing(&mut self) -> impl Fn() -> bool {
        fill(&run_of(&self.ring.cursor, 1)[0], 0, TX_WHOLE_FRAME);
        self.ring.cursor.skip(1);
        self.announce();
        || self.ring.is_done(1)
    }

    /// Takes the buffers back from a card that has stopped.
    pub fn release(&mut self) {
        if let Some(lender) = &mut self.ring.lender {
            self.in_flight.iter_mut().for_each(|buffer| lender.take_back(buffer));
        }
    }
}
