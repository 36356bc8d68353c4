//! What a driver needs of a PCI device, whichever backend provides it.

use std::os::fd::BorrowedFd;

use crate::{Iova, Result, mmio::Registers};

/// A device that this process holds.
pub trait Device: Send + Sync {
    /// Its first BAR.
    fn registers(&self) -> &Registers;
    /// Maps one of its memory BARs.
    fn map_bar(&self, index: u32) -> Result<Bar>;
    /// Allows or forbids its DMA.
    fn set_bus_master(&self, enabled: bool) -> Result<()>;
    /// Has the kernel reset the whole PCI function, which ends all its DMA.
    fn reset(&self) -> Result<()>;
    /// Turns MSI-X on, with up to `wanted` vectors that are all masked, and returns how many it has.
    fn enable_msix(&self, wanted: usize) -> Result<usize>;
    /// Has each interrupt of a vector add one to an eventfd or, without one, masks the vector.
    fn connect_vector(&self, vector: usize, event: Option<BorrowedFd>) -> Result<()>;

    /// Frees memory that a killed process left behind. Call it once the device is known to be reset.
    fn release_stale_memory(&self) -> Result<()> {
        Ok(())
    }
}

/// A memory BAR.
pub struct Bar {
    /// Its content.
    pub memory: Registers,
    /// Where it is on the bus.
    pub bus_address: Iova,
}
