//! What a driver needs of a PCI device, whichever backend provides it.

use std::os::fd::BorrowedFd;

use crate::{Iova, Result, mmio::Registers};

/// A device that this process holds.
pub trait Device: Send + Sync {
    /// The device's first BAR.
    fn registers(&self) -> &Registers;
    /// Maps one of the device's memory BARs.
    fn map_bar(&self, index: u32) -> Result<Bar>;
    /// Allows or forbids the device's DMA.
    fn set_bus_master(&self, enabled: bool) -> Result<()>;
    /// Asks the kernel to reset the whole PCI function, which ends all of its DMA.
    fn reset(&self) -> Result<()>;
    /// Enables MSI-X with up to `wanted` vectors, all masked. Returns how many were enabled.
    fn enable_msix(&self, wanted: usize) -> Result<usize>;
    /// Connects an MSI-X vector to the eventfd `event`, so that each interrupt adds one to the
    /// eventfd's counter. If `event` is `None`, masks the vector.
    fn connect_vector(&self, vector: usize, event: Option<BorrowedFd>) -> Result<()>;

    /// Frees memory that a killed process left behind. Call it once the device is known to be reset.
    fn release_stale_memory(&self) -> Result<()> {
        Ok(())
    }
}

/// A memory BAR.
pub struct Bar {
    /// The BAR's memory, mapped into this process.
    pub memory: Registers,
    /// The BAR's address on the PCI bus.
    pub bus_address: Iova,
}
