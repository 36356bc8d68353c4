//! The trait for attaching real devices to an address space, which the backends for real devices
//! implement.

use crate::{Result, device::Device, pci::Function, space::Backend};

/// A DMA address space to which real devices can be attached.
pub trait HostBackend: Backend {
    /// Takes exclusive hold of `function`, with bus mastering off.
    ///
    /// # Safety
    /// Whoever controls the device's registers can make it access all memory that is mapped for it.
    /// With the phys backend, that is all of the machine's memory. The caller must point the device
    /// only at memory to which no Rust reference exists.
    unsafe fn attach(&self, function: &Function) -> Result<Box<dyn Device>>;
}
