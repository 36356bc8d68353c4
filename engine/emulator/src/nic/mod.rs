//! Intel's 82574L network card in software: one pair of rings, with legacy descriptors.
//!
//! The card transmits during the host's write to the transmit tail register. It receives when the
//! host calls `run`.

mod wire;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use self::wire::Wire;
pub use self::wire::{CableEnd, Peer};
use crate::{
    Access, Bus, IommuConfig,
    bus::{Dma, DmaFault},
};

const CTRL: usize = 0x0;
const STATUS: usize = 0x8;
const EEC: usize = 0x10;
const MDIC: usize = 0x20;
const RCTL: usize = 0x100;
const TCTL: usize = 0x400;
const EXTCNF_CTRL: usize = 0xf00;
const RDBAL: usize = 0x2800;
const RDT: usize = 0x2818;
const TDBAL: usize = 0x3800;
const TDT: usize = 0x3818;
const MPC: usize = 0x4010;
const TOTL: usize = 0x40c8;
const TOTH: usize = 0x40cc;
const TPR: usize = 0x40d0;
const TPT: usize = 0x40d4;
const RAL: usize = 0x5400;
const RAH: usize = 0x5404;

const ENABLE: u32 = 0x2;
const CTRL_MASTER_DISABLE: u32 = 0x4;
const CTRL_SET_LINK_UP: u32 = 0x40;
const CTRL_RESET: u32 = 0x400_0000;
const RCTL_STRIP_CRC: u32 = 0x400_0000;
/// The bits of RCTL that accept all unicast, multicast and broadcast frames.
const RCTL_ACCEPT_ALL: u32 = 0x8018;
/// The reset values of the TCTL fields that tune the card's reads of host memory (MULR and
/// RRTHRESH).
const TCTL_TUNING: u32 = 0x3000_0000;
/// How long the card takes to read its non-volatile memory after a reset. It then configures its
/// PHY, which takes `PHY_CONFIGURATION_TIME`.
const AUTO_READ_TIME: Duration = Duration::from_millis(5);
const PHY_CONFIGURATION_TIME: Duration = Duration::from_millis(25);
const EEC_AUTO_READ_DONE: u32 = 0x200;
const SOFTWARE_OWNS_PHY: u32 = 0x20;
const MDIC_WRITE_CONTROL: u32 = 0x0420;
const MDIC_READ_CONTROL: u32 = 0x0820;
const MDIC_READY: u32 = 0x1000_0000;
const MDIC_ERROR: u32 = 0x4000_0000;
const REPORT_STATUS: u8 = 0x08;
const PHY_RESTART_NEGOTIATION: u16 = 0x200;
const PHY_POWER_DOWN: u16 = 0x800;
const MIN_FRAME_BYTES: usize = 60;
const MAX_VIOLATIONS: usize = 16;

/// The settings of an emulated card, and of the traffic on its wire.
#[derive(Clone, Debug, PartialEq)]
pub struct NicConfig {
    /// The IOMMU to put between the card and host memory, if any.
    pub iommu: Option<IommuConfig>,
    /// Whether the card's cable is plugged in.
    pub has_link: bool,
    /// The length of each frame that a load generator sends to the card, without the CRC.
    pub frame_bytes: usize,
    /// How many frames a generator sends each second. With `None`, the generator sends only as many
    /// frames as the card has room for.
    pub rate: Option<u64>,
    /// The most frames that a load generator delivers per poll. Each poll then finds a random
    /// number of frames from one up to this limit, instead of as many as the card has room for.
    /// Ignored if `rate` is set.
    pub burst: Option<u64>,
    /// If set to N, a cable loses every Nth frame that this card sends.
    pub lose_every: Option<u64>,
    /// If set to N, every Nth frame on a cable is overtaken by the next one.
    pub delay_every: Option<u64>,
    /// Seeds every random choice.
    pub seed: u64,
}

impl Default for NicConfig {
    fn default() -> Self {
        Self {
            iommu: None,
            has_link: true,
            frame_bytes: MIN_FRAME_BYTES,
            rate: None,
            burst: None,
            lose_every: None,
            delay_every: None,
            seed: 0,
        }
    }
}

/// One emulated card.
pub struct Nic {
    bus: Arc<Bus>,
    gate: usize,
    state: Mutex<State>,
}

struct State {
    registers: BTreeMap<usize, u32>,
    /// The time at which the card finishes reading its non-volatile memory after the latest reset.
    auto_read_done: Instant,
    sent_bytes: u64,
    phy_control: u16,
    has_cable: bool,
    is_bus_master: bool,
    wire: Wire,
    frame: Vec<u8>,
    violations: Vec<String>,
}

/// A ring, as its registers describe it.
struct Ring {
    base: u64,
    entries: u32,
    head: u32,
    tail: u32,
}

impl Ring {
    fn descriptors(&self) -> u32 {
        (self.tail + self.entries - self.head) % self.entries
    }

    fn pop<'a>(&mut self, dma: &'a Dma) -> Result<&'a [AtomicU64], DmaFault> {
        let address = self.base + 16 * u64::from(self.head);
        self.head = (self.head + 1) % self.entries;
        dma.shared(address, 16, Access::Both)
    }
}

/// Splits a memory access at page boundaries. Yields, for each piece, its address and its byte
/// range in the data.
fn in_pages(address: u64, bytes: usize) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let start = done;
        let at = address.wrapping_add(done as u64);
        done = bytes.min(done + 4096 - at as usize % 4096);
        (start < bytes).then_some((at, start..done))
    })
}

fn registers_after_reset() -> BTreeMap<usize, u32> {
    [(TCTL, TCTL_TUNING)].into()
}

impl Nic {
    /// The size of the card's register space.
    pub const REGISTER_BYTES: usize = 0x2_0000;

    /// Powers a card on. Its PHY starts powered down, which is how Linux leaves an interface that
    /// is down.
    pub fn new(config: &NicConfig, bus: Arc<Bus>, peer: Peer) -> Self {
        let gate = bus.add_requester();
        let state = State {
            registers: registers_after_reset(),
            auto_read_done: Instant::now(),
            sent_bytes: 0,
            phy_control: 0x1140 | PHY_POWER_DOWN,
            has_cable: config.has_link,
            is_bus_master: false,
            wire: Wire::new(peer, config),
            frame: Vec::new(),
            violations: Vec::new(),
        };
        Self { bus, gate, state: Mutex::new(state) }
    }

    /// The bus that the card is on.
    pub fn bus(&self) -> &Bus {
        &self.bus
    }

    /// Reads a register.
    pub fn read32(&self, offset: usize) -> u32 {
        let state = &mut *self.state.lock().unwrap();
        match offset {
            // Report full duplex at 1000 Mbit/s. Bit 1 says whether the link is up, and bit 19
            // whether bus mastering is enabled.
            STATUS => {
                0x81 | u32::from(state.has_link()) << 1
                    | (!state.get(CTRL) & CTRL_MASTER_DISABLE) << 17
            }
            EEC if Instant::now() >= state.auto_read_done => EEC_AUTO_READ_DONE,
            RAL => 0x0000_0002,
            RAH => 0x8000_0010 | (self.gate as u32 % 256) << 8,
            TOTL => state.sent_bytes as u32,
            TOTH => (std::mem::take(&mut state.sent_bytes) >> 32) as u32,
            0x4000..0x4100 => state.registers.remove(&offset).unwrap_or(0),
            _ => state.get(offset),
        }
    }

    /// Writes a register.
    ///
    /// # Safety
    /// The caller must point the card only at memory to which no Rust reference exists.
    #[allow(unsafe_code)]
    pub unsafe fn write32(&self, offset: usize, value: u32) {
        let dma = self.bus.dma(self.gate);
        let state = &mut *self.state.lock().unwrap();
        let is_on = |control| state.get(control) & ENABLE != 0;
        if is_on(RCTL) && (RDBAL..RDT).contains(&offset)
            || is_on(TCTL) && (TDBAL..TDT).contains(&offset)
        {
            state.violate(format!("register {offset:#x} was written while its ring was on"));
        }
        let before = state.registers.insert(offset, value).unwrap_or(0);
        match offset {
            CTRL if value & CTRL_RESET != 0 => {
                state.registers = registers_after_reset();
                state.auto_read_done = Instant::now() + AUTO_READ_TIME;
            }
            RCTL if before & !value & ENABLE != 0 => {
                state.violate("the receiver was disabled without a reset".into());
            }
            TCTL if value & TCTL_TUNING != TCTL_TUNING => {
                state.violate("TCTL has lost the fields that a reset sets".into());
            }
            MDIC => state.access_phy(value),
            TDT => state.work_on(TDBAL, TCTL, |state, ring| state.transmit(&dma, ring)),
            _ => {}
        }
    }

    /// Receives the frames that have arrived on the wire since the last call.
    pub fn run(&self) {
        let dma = self.bus.dma(self.gate);
        self.state.lock().unwrap().work_on(RDBAL, RCTL, |state, ring| state.receive(&dma, ring));
    }

    /// Sets the PCI bus master bit, without which the card does no DMA.
    pub fn set_bus_master(&self, enabled: bool) {
        self.state.lock().unwrap().is_bus_master = enabled;
    }

    /// A reset of the PCI function.
    pub fn reset_function(&self) {
        self.state.lock().unwrap().registers = registers_after_reset();
    }

    /// Whether the card could start a DMA now.
    pub fn may_do_dma(&self) -> bool {
        let state = self.state.lock().unwrap();
        state.may_do_dma(RCTL) || state.may_do_dma(TCTL)
    }

    /// Describes each violation of the datasheet by the host, and each DMA that was blocked. Only
    /// the first few are kept.
    pub fn violations(&self) -> Vec<String> {
        self.state.lock().unwrap().violations.clone()
    }
}

impl State {
    fn get(&self, offset: usize) -> u32 {
        self.registers.get(&offset).copied().unwrap_or(0)
    }

    /// Adds `frames` to a counter register, which saturates instead of wrapping.
    fn count(&mut self, offset: usize, frames: u64) {
        let total = u64::from(self.get(offset)).saturating_add(frames);
        self.registers.insert(offset, total.try_into().unwrap_or(u32::MAX));
    }

    fn violate(&mut self, rule: String) {
        if self.violations.len() < MAX_VIOLATIONS {
            self.violations.push(rule);
        }
    }

    /// The link is up if there is a cable, the PHY has power, and the host has set the link up
    /// (CTRL.SLU).
    fn has_link(&self) -> bool {
        self.has_cable
            && self.phy_control & PHY_POWER_DOWN == 0
            && self.get(CTRL) & CTRL_SET_LINK_UP != 0
    }

    fn may_do_dma(&self, control: usize) -> bool {
        self.is_bus_master
            && self.get(CTRL) & CTRL_MASTER_DISABLE == 0
            && self.get(control) & ENABLE != 0
    }

    /// Runs a command from the MDIC register. The model has only the control register of the PHY at
    /// address 1.
    fn access_phy(&mut self, command: u32) {
        if self.get(EXTCNF_CTRL) & SOFTWARE_OWNS_PHY == 0 {
            self.violate("the PHY was accessed without owning it".into());
        }
        if Instant::now() < self.auto_read_done + PHY_CONFIGURATION_TIME {
            self.violate("the PHY was accessed while the card was configuring it".into());
        }
        let error = match command >> 16 {
            MDIC_WRITE_CONTROL => {
                self.phy_control = command as u16 & !PHY_RESTART_NEGOTIATION;
                0
            }
            MDIC_READ_CONTROL => 0,
            _ => MDIC_ERROR,
        };
        self.registers.insert(MDIC, MDIC_READY | error | u32::from(self.phy_control));
    }

    fn work_on(
        &mut self,
        first_register: usize,
        control: usize,
        work: impl FnOnce(&mut Self, &mut Ring) -> Result<(), DmaFault>,
    ) {
        if !self.may_do_dma(control) || !self.has_link() {
            return;
        }
        let [low, high, bytes, head, tail] =
            [0, 4, 8, 0x10, 0x18].map(|offset| self.get(first_register + offset));
        let mut ring =
            Ring { base: u64::from(high) << 32 | u64::from(low), entries: bytes / 16, head, tail };
        if !low.is_multiple_of(16) || !bytes.is_multiple_of(128) || head.max(tail) >= ring.entries {
            return self.violate(format!("the ring at register {first_register:#x} is malformed"));
        }
        if let Err(DmaFault { address }) = work(self, &mut ring) {
            self.violate(format!("DMA at {address:#x} was blocked"));
            *self.registers.entry(control).or_default() &= !ENABLE;
        }
        self.registers.insert(first_register + 0x10, ring.head);
    }

    fn transmit(&mut self, dma: &Dma, ring: &mut Ring) -> Result<(), DmaFault> {
        while ring.descriptors() > 0 {
            let descriptor = ring.pop(dma)?;
            let [address, fields] = [0, 1].map(|index| descriptor[index].load(Ordering::Relaxed));
            let bytes = usize::from(fields as u16);
            let command = (fields >> 24) as u8;
            // A descriptor must end its frame (EOP), ask for a CRC (IFCS) and not be extended
            // (DEXT). The card cannot pad a frame of fewer than 17 bytes.
            if command & 0x23 != 0x03 || (1..17).contains(&bytes) || fields >> 32 & 1 != 0 {
                self.violate(format!("the transmit descriptor {fields:#x} is malformed"));
            } else if bytes > 0 {
                self.frame.clear();
                self.frame.resize(bytes.max(MIN_FRAME_BYTES), 0);
                for (address, part) in in_pages(address, bytes) {
                    dma.read(address, &mut self.frame[part])?;
                }
                self.wire.send(&self.frame);
                self.count(TPT, 1);
                self.sent_bytes += self.frame.len() as u64 + 4;
            }
            if command & REPORT_STATUS != 0 {
                descriptor[1].store(fields | 1 << 32, Ordering::Release);
            }
        }
        Ok(())
    }

    fn receive(&mut self, dma: &Dma, ring: &mut Ring) -> Result<(), DmaFault> {
        let control = self.get(RCTL);
        // The emulator does not model address filters, so the card receives only while RCTL has a
        // bit set that accepts all unicast, multicast or broadcast frames.
        if control & RCTL_ACCEPT_ALL == 0 {
            return Ok(());
        }
        let buffer_bytes = 2048 >> (control >> 16 & 3) << (4 * (control >> 25 & 1));
        let arrivals = self.wire.arrivals(ring.descriptors() as usize);
        let mut stored = 0;
        let mut left = arrivals;
        while left > 0 && ring.descriptors() > 0 {
            left -= 1;
            self.wire.receive(&mut self.frame);
            // The CRC is stored with the frame, unless the host has asked the card to strip it.
            self.frame.extend(&[0; 4][..if control & RCTL_STRIP_CRC == 0 { 4 } else { 0 }]);
            let parts = self.frame.len().div_ceil(buffer_bytes);
            if parts > ring.descriptors() as usize {
                continue;
            }
            for (number, data) in (1..).zip(self.frame.chunks(buffer_bytes)) {
                let descriptor = ring.pop(dma)?;
                for (address, part) in in_pages(descriptor[0].load(Ordering::Relaxed), data.len()) {
                    dma.write(address, &data[part])?;
                }
                let status = if number == parts { 0b11 } else { 0b01 };
                descriptor[1].store(data.len() as u64 | status << 32, Ordering::Release);
            }
            stored += 1;
        }
        self.wire.skip(left);
        self.count(TPR, arrivals);
        self.count(MPC, arrivals - stored);
        Ok(())
    }
}
