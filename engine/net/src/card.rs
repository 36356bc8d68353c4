//! A running network card.

use std::{io, mem, time::Duration};

use vroom_dma::{Domain, Error, Lender, Result, backend::Device, protection::MappingCosts};

use crate::{
    Options,
    hardware::{Hardware, Link, wait_until},
    pool::{Kind, Packet, Pool},
    registers::*,
    ring::{Ring, RxRing, TxRing},
};

/// How long `prove_dma` waits for the card. A card may wait for its link to come up before it reads
/// a descriptor, and negotiating a link takes seconds.
const PROOF_TIMEOUT: Duration = Duration::from_secs(10);

#[cold]
fn not_mapped(error: io::Error) -> Error {
    Error::System { action: "map a packet for the card".into(), error }
}

/// Counts of frames since the card was started. Each field's comment gives, in parentheses, the
/// register that the count comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// All frames that came from the wire, including the missed, damaged and too long ones (TPR).
    pub arrived: u64,
    /// Frames that were dropped because the card had no buffer for them (MPC).
    pub missed: u64,
    /// Frames with a bad CRC (CRCERRS).
    pub damaged: u64,
    /// Frames that did not fit in a buffer. This count comes from the driver, and not from a
    /// register of the card.
    pub too_long: u64,
    /// All frames that the card has sent (TPT).
    pub sent: u64,
    /// The bytes of the sent frames, including their CRCs (TOTL and TOTH).
    pub sent_bytes: u64,
}

/// A card in promiscuous mode. Dropping it stops the card, and then frees its memory.
///
/// Its methods panic if they get a pool or a packet with a different DMA domain or buffer size.
pub struct Card {
    /// The receive and transmit rings. `None` only while the card is being dropped.
    rings: Option<(RxRing, TxRing)>,
    hardware: Hardware,
    kind: Kind,
    counters: Counters,
}

impl Card {
    /// The vendor and device IDs of the 82574L.
    pub const PCI_IDS: [(u16, u16); 2] = [(0x8086, 0x10d3), (0x8086, 0x10f6)];

    /// Resets and starts the card `device`, which must belong to `domain`. The receive ring is
    /// filled with buffers from the pool.
    pub fn start(
        device: Box<dyn Device>,
        domain: &Domain,
        options: &Options,
        pool: &mut Pool,
    ) -> Result<Self> {
        options.check()?;
        let kind = Kind {
            domain: domain.for_buffers(options.protection).id(),
            bytes: options.buffer_bytes,
        };
        let rest = pool.free.len().checked_sub(options.ring_entries).filter(|_| pool.kind == kind);
        let rest = rest.ok_or_else(|| {
            Error::malformed("the pool must have the card's domain and options, and fill its ring")
        })?;

        let hardware = Hardware::reset(device)?;
        let ring = |base| Ring::new(domain, options, hardware.register(base + TAIL));
        let tx = TxRing::new(ring(TX_RING)?);
        let rx = RxRing::new(ring(RX_RING)?, pool.free.drain(rest..).rev().collect());
        let rings = Some((rx.map_err(not_mapped)?, tx));
        let mut card = Self { rings, hardware, kind, counters: Counters::default() };
        card.counters()?;
        card.counters = Counters::default();

        let (rx, tx) = card.rings.as_ref().expect("they were just made");
        let [rx_memory, tx_memory] = [&rx.ring, &tx.ring].map(|ring| ring.cursor.memory());
        card.hardware.start(rx_memory, tx_memory, options.buffer_size_bits()?)?;
        rx.announce();
        Ok(card)
    }

    fn rings(&mut self, pool: &Pool) -> &mut (RxRing, TxRing) {
        assert!(pool.kind == self.kind, "the pool is of another domain or size");
        self.rings.as_mut().expect("a live card has rings")
    }

    /// Appends up to `most` received frames to `packets`, and returns how many. Each frame's buffer
    /// is replaced in the ring by one from the pool. While the pool is empty, frames wait in the
    /// ring.
    pub fn receive(
        &mut self,
        pool: &mut Pool,
        packets: &mut Vec<Packet>,
        most: usize,
    ) -> Result<usize> {
        let before = packets.len();
        let (rx, _) = self.rings(pool);
        rx.receive(&mut pool.free, packets, most).map_err(not_mapped)?;
        Ok(packets.len() - before)
    }

    /// Sends as many packets from the front of `packets` as there is [room](Self::reclaim) for, and
    /// returns how many.
    pub fn transmit(&mut self, packets: &mut Vec<Packet>) -> Result<usize> {
        let before = packets.len();
        let (_, tx) = self.rings.as_mut().expect("a live card has rings");
        tx.transmit(self.kind, packets).map_err(not_mapped)?;
        Ok(before - packets.len())
    }

    /// Gives the buffers of sent packets back to `pool`. Returns how many more packets the transmit
    /// ring has room for.
    pub fn reclaim(&mut self, pool: &mut Pool) -> usize {
        let (_, tx) = self.rings(pool);
        tx.reclaim(&mut pool.free);
        tx.room()
    }

    /// Forwards up to `most` frames to `other` without copying, and returns how many. Both cards
    /// must use the same pool. Only as many frames are received as `other` has room for. `batch` is
    /// scratch space, and is empty before and after.
    pub fn forward_to(
        &mut self,
        other: &mut Self,
        pool: &mut Pool,
        batch: &mut Vec<Packet>,
        most: usize,
    ) -> Result<usize> {
        let room = other.reclaim(pool);
        self.receive(pool, batch, most.min(room))?;
        other.transmit(batch)
    }

    /// How many packets have been transmitted and not yet [reclaimed](Self::reclaim).
    pub fn in_flight(&self) -> usize {
        self.rings.as_ref().map_or(0, |(_, tx)| tx.in_flight())
    }

    /// Stops the card from accepting frames. Frames that are already in its ring can still be
    /// received.
    pub fn stop_receiving(&mut self) {
        self.hardware.refuse_frames();
    }

    /// Proves that the card can read and write our memory, without sending a frame. The card cannot
    /// be used afterwards.
    pub fn prove_dma(mut self) -> Result<()> {
        let (_, tx) = self.rings.as_mut().expect("a live card has rings");
        if tx.room() > 0 && wait_until(PROOF_TIMEOUT, tx.send_nothing()) {
            return Ok(());
        }
        let fix = match self.link() {
            Some(_) => "look for a fault of the IOMMU in dmesg",
            None => "connect its cable: without a link, it may do no DMA",
        };
        Err(Error::not_ready("the card does not write to its ring", fix))
    }

    /// The card's link, or `None` if the link is down.
    pub fn link(&self) -> Option<Link> {
        self.hardware.link()
    }

    /// The card's own Ethernet address.
    pub fn mac_address(&self) -> [u8; 6] {
        let [[a, b, c, d], [e, f, ..]] = [RAL, RAH].map(|at| self.hardware.read(at).to_le_bytes());
        [a, b, c, d, e, f]
    }

    /// Reads the card's counters. The counter registers have 32 bits, so call this at least every
    /// half hour, before they overflow. The call fails once the card has been removed.
    pub fn counters(&mut self) -> Result<Counters> {
        let [news @ .., low, high] =
            [TPR, MPC, CRCERRS, TPT, TOTL, TOTH].map(|offset| self.hardware.read(offset));
        self.hardware.ensure_present()?;
        let Counters { arrived, missed, damaged, sent, sent_bytes, too_long } = &mut self.counters;
        *sent_bytes += u64::from(high) << 32 | u64::from(low);
        for (total, new) in [arrived, missed, damaged, sent].into_iter().zip(news) {
            *total += u64::from(new);
        }
        *too_long = self.rings.as_ref().map_or(0, |(rx, _)| rx.too_long);
        Ok(self.counters)
    }

    /// Returns the cost so far of mapping and unmapping packet buffers. It is zero in the static
    /// protection mode, where buffers stay mapped.
    pub fn mapping_costs(&self) -> MappingCosts {
        let lenders = self.rings.iter().flat_map(|(rx, tx)| [&rx.ring.lender, &tx.ring.lender]);
        lenders.flatten().map(Lender::costs).sum()
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        let Some((mut rx, mut tx)) = self.rings.take() else { return };
        if self.hardware.stop().is_ok() {
            rx.release();
            tx.release();
        } else {
            // The card could not be stopped, and may still use the rings' memory. Leak that memory,
            // so that it is never reused.
            mem::forget((rx, tx));
        }
    }
}
