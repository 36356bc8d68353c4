//! One card that is running.

use std::{io, mem, time::Duration};

use vroom_dma::{Domain, Error, Lender, Result, backend::Device, protection::MappingCosts};

use crate::{
    Options,
    hardware::{Hardware, Link, wait_until},
    pool::{Kind, Packet, Pool},
    registers::*,
    ring::{Ring, RxRing, TxRing},
};

/// A card may wait for its link before it looks at a descriptor, and negotiating takes seconds.
const PROOF_TIMEOUT: Duration = Duration::from_secs(10);

#[cold]
fn not_mapped(error: io::Error) -> Error {
    Error::System { action: "map a packet for the card".into(), error }
}

/// Frames since the card was started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// All that came from the wire (TPR), including the next three.
    pub arrived: u64,
    /// Those that it had no buffer for (MPC).
    pub missed: u64,
    /// Those with a bad CRC (CRCERRS).
    pub damaged: u64,
    /// Those that did not fit in a buffer. Only these are counted by the driver.
    pub too_long: u64,
    /// All that it put on the wire (TPT).
    pub sent: u64,
    /// Their bytes, with their CRCs (TOTL and TOTH).
    pub sent_bytes: u64,
}

/// A card that takes every frame on its wire. Dropping it stops the card, and then frees its memory.
///
/// Its methods panic if a pool or a packet is of another domain or buffer size than its own.
pub struct Card {
    /// Empty only while dropping.
    rings: Option<(RxRing, TxRing)>,
    hardware: Hardware,
    kind: Kind,
    counters: Counters,
}

impl Card {
    /// The vendor and device IDs of the 82574L.
    pub const PCI_IDS: [(u16, u16); 2] = [(0x8086, 0x10d3), (0x8086, 0x10f6)];

    /// Resets and starts a device of `domain`. Its receive ring takes buffers from the pool.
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

    /// Appends up to `most` frames that have arrived to `packets`, and returns how many. Each one's
    /// place in the ring takes a buffer from the pool; while that is empty, frames wait.
    pub fn receive(
        &mut self,
        pool: &mut Pool,
        packets: &mut Vec<Packet>,
        most: usize,
    ) -> Result<usize> {
        let (before, (rx, _)) = (packets.len(), self.rings(pool));
        rx.receive(&mut pool.free, packets, most).map_err(not_mapped)?;
        Ok(packets.len() - before)
    }

    /// Sends as many packets from the front of `packets` as there is [room](Self::reclaim) for, and
    /// returns how many.
    pub fn transmit(&mut self, packets: &mut Vec<Packet>) -> Result<usize> {
        let (before, (_, tx)) =
            (packets.len(), self.rings.as_mut().expect("a live card has rings"));
        tx.transmit(self.kind, packets).map_err(not_mapped)?;
        Ok(before - packets.len())
    }

    /// Frees the packets that have been sent, and returns how many more there is room for.
    pub fn reclaim(&mut self, pool: &mut Pool) -> usize {
        let (_, tx) = self.rings(pool);
        tx.reclaim(&mut pool.free);
        tx.room()
    }

    /// Passes up to `most` frames on to a card of the same pool, without copying, and returns how
    /// many. It takes no more than that card has room for. `batch` is empty before and after.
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

    /// How many packets were not yet sent at the last [`reclaim`](Self::reclaim), or came after it.
    pub fn in_flight(&self) -> usize {
        self.rings.as_ref().map_or(0, |(_, tx)| tx.in_flight())
    }

    /// Has it take no more frames from the wire. Those in its ring can still be received.
    pub fn stop_receiving(&mut self) {
        self.hardware.change(RCTL, RCTL_EN, 0);
    }

    /// Has the card read and write its memory, and send nothing. This uses the card up.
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

    /// Its link, if that is up.
    pub fn link(&self) -> Option<Link> {
        self.hardware.link()
    }

    /// Its own Ethernet address.
    pub fn mac_address(&self) -> [u8; 6] {
        let [[a, b, c, d], [e, f, ..]] = [RAL, RAH].map(|at| self.hardware.read(at).to_le_bytes());
        [a, b, c, d, e, f]
    }

    /// What it has counted. Its own counters have 32 bits, so call this at least every half hour.
    /// It fails once the card has been removed.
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

    /// What mapping buffers has cost. It is zero if protection is static.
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
            // Memory that the card may still use must never be reused.
            mem::forget((rx, tx));
        }
    }
}
