//! What the backends for real devices add to an address space.

use crate::{Result, device::Device, pci::Function, space::Backend};

/// An address space that real devices can join.
pub trait HostBackend: Backend {
    /// Takes exclusive hold of `function`, with bus mastering off.
    ///
    /// # Safety
    /// Whoever controls the device's registers can make it access all memory that is mapped for it.
    /// With the phys backend, that is all of the machine's memory. The caller must point the device
    /// only at memory to which no Rust reference exists.
    unsafe fn attach(&self, function: &Function) -> Result<Box<dyn Device>>;
}
