//! Resets, starts and stops the card. Every wait is bounded.

use std::{
    thread,
    time::{Duration, Instant},
};

use vroom_dma::{Buffer, Error, Result, backend::Device, mmio::Register};

use crate::registers::*;

const REGISTER_TIMEOUT: Duration = Duration::from_secs(1);
const RESET_TIME: Duration = Duration::from_millis(1);
const PHY_CONFIGURATION_TIME: Duration = Duration::from_millis(25);
/// The value that every register returns once the card has been removed.
const REMOVED: u32 = u32::MAX;

/// A link that is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// The link's speed in Mbit/s.
    pub megabits: u32,
    /// Whether both ends can send at once.
    pub is_full_duplex: bool,
}

pub struct Hardware(Box<dyn Device>);

/// Waits until `condition` holds. Returns false if `timeout` passes first.
pub fn wait_until(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    loop {
        // Read the clock before testing the condition, so that a thread that was descheduled past
        // the timeout still tests the condition once more.
        let is_late = started.elapsed() > timeout;
        if condition() {
            return true;
        } else if is_late {
            return false;
        }
        thread::sleep(Duration::from_micros(100));
    }
}

fn failure(cause: &str) -> Error {
    Error::not_ready(format!("the card {cause}"), "look for the cause in dmesg, and bind it again")
}

impl Hardware {
    /// Resets the card, and leaves it with its link coming up and its DMA off.
    pub fn reset(device: Box<dyn Device>) -> Result<Self> {
        if device.registers().bytes() < BAR_BYTES {
            return Err(failure("has too few registers for an 82574"));
        }
        let card = Self(device);
        card.write(IMC, u32::MAX);
        card.stop()?;
        card.owning_phy(|| {
            card.change(CTRL, 0, CTRL_RST);
            // After a reset, the card must not be accessed for a moment.
            thread::sleep(RESET_TIME);
            Ok(())
        })?;
        card.wait_for(EEC, EEC_AUTO_RD, "does not finish its reset")?;
        // The card starts to load the PHY's settings from its non-volatile memory only after it has
        // set `EEC_AUTO_RD`, so wait for that load too.
        thread::sleep(PHY_CONFIGURATION_TIME);
        card.0.release_stale_memory()?;

        card.write(IMC, u32::MAX);
        let unwanted = CTRL_GIO_MASTER_DISABLE | CTRL_FRCSPD_FRCDPLX | CTRL_RFCE_TFCE | CTRL_VME;
        card.change(CTRL, unwanted, CTRL_SLU);
        WORKAROUNDS.into_iter().for_each(|(offset, bits)| card.change(offset, 0, bits));
        // In QEMU 7.2, a reset does not undo the kernel driver's settings for the receiver,
        // extended descriptors and multiple queues.
        card.write(RCTL, 0);
        card.write(RFCTL, 0);
        card.write(MRQC, 0);
        card.owning_phy(|| card.power_phy_up())?;
        Ok(card)
    }

    /// Gives the card its rings, and enables receiving and transmitting.
    pub fn start(&self, rx: &Buffer, tx: &Buffer, buffer_size_bits: u32) -> Result<()> {
        for (base, ring) in [(RX_RING, rx), (TX_RING, tx)] {
            self.write(base, ring.iova() as u32);
            self.write(base + BASE_HIGH, (ring.iova() >> 32) as u32);
            self.write(base + LENGTH, ring.len() as u32);
            self.write(base + HEAD, 0);
            self.write(base + TAIL, 0);
        }
        self.0.set_bus_master(true)?;
        self.write(TXDCTL, TXDCTL_WRITE_BACK_EACH);
        self.write(TIPG, TIPG_COPPER);
        self.change(TCTL, TCTL_COLLISION_FIELDS, TCTL_RUNNING);
        self.write(RCTL, RCTL_EN | RCTL_PROMISCUOUS | RCTL_SECRC | buffer_size_bits);
        Ok(())
    }

    /// Makes the receiver's filters refuse every frame. The receiver itself stays enabled because
    /// of an erratum: an 82574 can hang if its receiver is disabled while frames arrive.
    pub fn refuse_frames(&self) {
        self.change(RCTL, RCTL_PROMISCUOUS, 0);
        (0..ADDRESS_FILTERS).for_each(|index| self.change(RAH + 8 * index, RAH_VALID, 0));
        (0..MTA_DWORDS).for_each(|index| self.write(MTA + 4 * index, 0));
    }

    /// Stops the card's DMA. If this fails, the card may still use our memory.
    pub fn stop(&self) -> Result<()> {
        self.refuse_frames();
        self.change(TCTL, TCTL_EN, 0);
        self.change(CTRL, 0, CTRL_GIO_MASTER_DISABLE);
        let is_idle = || self.read(STATUS) & STATUS_GIO_MASTER_ENABLE == 0;
        let has_drained = self.read(STATUS) != REMOVED && wait_until(REGISTER_TIMEOUT, is_idle);
        self.0.set_bus_master(false)?;
        if has_drained { Ok(()) } else { self.0.reset() }
    }

    /// Runs `work` while holding the lock on the PHY, which is shared with the card's management
    /// firmware.
    fn owning_phy<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<()> {
        let is_granted = || {
            self.change(EXTCNF_CTRL, 0, EXTCNF_CTRL_MDIO_SW_OWNERSHIP);
            self.read(EXTCNF_CTRL) & EXTCNF_CTRL_MDIO_SW_OWNERSHIP != 0
        };
        let outcome = if wait_until(REGISTER_TIMEOUT, is_granted) {
            work().map(drop)
        } else {
            Err(failure("does not hand over its PHY"))
        };
        self.change(EXTCNF_CTRL, EXTCNF_CTRL_MDIO_SW_OWNERSHIP, 0);
        outcome
    }

    /// Powers the PHY up. Linux powers the PHY down when the interface is down, and resetting the
    /// MAC does not power it up again.
    fn power_phy_up(&self) -> Result<()> {
        let access = |command| {
            self.write(MDIC, MDIC_PHY_CONTROL | command);
            match self.wait_for(MDIC, MDIC_READY, "does not reach its PHY")? {
                answer if answer & MDIC_ERROR != 0 => Err(failure("has an error from its PHY")),
                answer => Ok(answer & 0xffff),
            }
        };
        let control = access(MDIC_READ)?;
        if control & PHY_POWER_DOWN != 0 {
            let negotiate = PHY_AUTONEGOTIATION | PHY_RESTART_AUTONEGOTIATION;
            access(MDIC_WRITE | control & !PHY_POWER_DOWN | negotiate)?;
        }
        Ok(())
    }

    fn wait_for(&self, offset: usize, bit: u32, otherwise: &str) -> Result<u32> {
        let is_set = wait_until(REGISTER_TIMEOUT, || self.read(offset) & bit != 0);
        self.ensure_present()?;
        if is_set { Ok(self.read(offset)) } else { Err(failure(otherwise)) }
    }

    pub fn ensure_present(&self) -> Result<()> {
        if self.read(STATUS) == REMOVED { Err(failure("no longer answers")) } else { Ok(()) }
    }

    pub fn link(&self) -> Option<Link> {
        let status = self.read(STATUS);
        (status != REMOVED && status & STATUS_LU != 0).then(|| Link {
            megabits: [10, 100, 1000, 1000][(status >> STATUS_SPEED_SHIFT) as usize % 4],
            is_full_duplex: status & STATUS_FD != 0,
        })
    }

    pub fn register(&self, offset: usize) -> Register {
        self.0.registers().at(offset).expect("`reset` has checked the size of the BAR")
    }

    pub fn read(&self, offset: usize) -> u32 {
        self.register(offset).read()
    }

    fn write(&self, offset: usize, value: u32) {
        self.register(offset).write(value);
    }

    fn change(&self, offset: usize, cleared: u32, set: u32) {
        self.write(offset, self.read(offset) & !cleared | set);
    }
}
