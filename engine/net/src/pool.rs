//! Packet buffers, and the stack of those that are free.

use std::ops::{Deref, DerefMut, RangeInclusive};

use vroom_dma::{Buffer, Domain, DomainId};

/// The valid lengths of a frame, without its CRC. The minimum is the shortest frame that the card
/// can pad, and the maximum is a full-size frame with a VLAN tag.
pub const FRAME_BYTES: RangeInclusive<usize> = 17..=1518;

/// One Ethernet frame, without its CRC. It derefs to its bytes.
///
/// Send a packet or [give it back](Pool::give_back). A packet that is dropped never returns to its
/// pool.
#[derive(Debug)]
pub struct Packet {
    pub(crate) buffer: Buffer,
    pub(crate) bytes: usize,
}

impl Deref for Packet {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer[..self.bytes]
    }
}

impl DerefMut for Packet {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.bytes]
    }
}

/// A stack of free packet buffers of one size. The most recently returned buffer is reused first,
/// which keeps the set of pages in use small.
pub struct Pool {
    pub(crate) free: Vec<Buffer>,
    pub(crate) kind: Kind,
}

/// What all buffers of a pool have in common.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Kind {
    pub domain: DomainId,
    pub bytes: usize,
}

impl Kind {
    #[inline(always)]
    pub fn check(self, buffer: &Buffer) {
        assert!(buffer.domain() == self.domain, "the packet is from a pool of another domain");
        assert!(buffer.len() == self.bytes, "the packet is from a pool of another size");
    }
}

impl Pool {
    /// Allocates `count` buffers, for cards with this domain and these options.
    pub fn new(domain: &Domain, options: &crate::Options, count: usize) -> vroom_dma::Result<Self> {
        options.check()?;
        let domain = domain.for_buffers(options.protection);
        let bytes = options.buffer_bytes;
        let mut free = domain.allocate_many(count, bytes)?;
        free.reverse();
        Ok(Self { free, kind: Kind { domain: domain.id(), bytes } })
    }

    /// How many buffers are free.
    pub fn available(&self) -> usize {
        self.free.len()
    }

    /// Takes a packet of `bytes` bytes, or returns `None` if the pool is empty. The packet still
    /// holds its buffer's old contents.
    ///
    /// # Panics
    /// If `bytes` is not among [`FRAME_BYTES`], or is more than a buffer holds.
    #[inline]
    pub fn take(&mut self, bytes: usize) -> Option<Packet> {
        assert!(FRAME_BYTES.contains(&bytes) && bytes <= self.kind.bytes, "bad length {bytes}");
        self.free.pop().map(|buffer| Packet { buffer, bytes })
    }

    /// Frees a packet.
    ///
    /// # Panics
    /// If the packet is from a pool with a different DMA domain or buffer size.
    #[inline]
    pub fn give_back(&mut self, packet: Packet) {
        self.kind.check(&packet.buffer);
        self.free.push(packet.buffer);
    }
}
