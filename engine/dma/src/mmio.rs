//! A device's registers, and the barriers that order them against DMA memory.
#![allow(unsafe_code)]

use std::{
    ptr::NonNull,
    sync::{
        Arc,
        atomic::{Ordering, fence},
    },
};

use crate::Mapping;

/// Makes earlier writes to memory visible to a device before any later write.
#[inline]
fn write_barrier() {
    fence(Ordering::Release);
    // Rust's fences order CPUs only; devices are in the outer shareable domain.
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier changes no state.
    unsafe {
        std::arch::asm!("dmb oshst", options(nostack, preserves_flags));
    }
}

/// Keeps later reads of what a device wrote behind the read that showed it was there.
#[inline]
pub fn read_barrier() {
    fence(Ordering::Acquire);
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier changes no state.
    unsafe {
        std::arch::asm!("dmb oshld", options(nostack, preserves_flags));
    }
}

/// The registers of a device that exists only as code.
pub trait SoftwareRegisters: Send + Sync {
    /// The size of the register space.
    fn bytes(&self) -> usize;
    /// Reads the register at `offset`.
    fn read32(&self, offset: usize) -> u32;
    /// Writes the register at `offset`.
    fn write32(&self, offset: usize, value: u32);
    /// Lends the device the calling thread, for the work behind the doorbell at `offset`.
    fn run(&self, offset: usize);
}

/// A device's first memory BAR.
#[derive(Clone)]
pub struct Registers(Space);

#[derive(Clone)]
enum Space {
    Mapped(Arc<Mapping>),
    Software(Arc<dyn SoftwareRegisters>),
}

impl Registers {
    pub(crate) fn mapped(bar: Mapping) -> Self {
        Self(Space::Mapped(Arc::new(bar)))
    }

    /// The registers of an emulated device.
    pub fn software(device: Arc<dyn SoftwareRegisters>) -> Self {
        Self(Space::Software(device))
    }

    /// The size of the register space.
    pub fn bytes(&self) -> usize {
        match &self.0 {
            Space::Mapped(bar) => bar.bytes(),
            Space::Software(device) => device.bytes(),
        }
    }

    /// The register at `offset`, or none if that is unaligned or outside the BAR.
    pub fn at(&self, offset: usize) -> Option<Register> {
        if !offset.is_multiple_of(4) || offset.checked_add(4)? > self.bytes() {
            return None;
        }
        Some(Register(match &self.0 {
            Space::Mapped(bar) => {
                // SAFETY: the offset was checked to be inside the mapping.
                let address = unsafe { bar.start().add(offset) }.cast();
                Place::Mapped { address, _bar: bar.clone() }
            }
            Space::Software(device) => Place::Software { device: device.clone(), offset },
        }))
    }
}

/// One 32-bit register, with its bounds checked in advance.
pub struct Register(Place);

enum Place {
    Mapped { address: NonNull<u32>, _bar: Arc<Mapping> },
    Software { device: Arc<dyn SoftwareRegisters>, offset: usize },
}

// SAFETY: the address is device memory, which any thread may access.
unsafe impl Send for Register {}
// SAFETY: as above.
unsafe impl Sync for Register {}

impl Register {
    /// Reads the register.
    pub fn read(&self) -> u32 {
        match &self.0 {
            // SAFETY: the address is aligned and inside the mapping that we hold.
            Place::Mapped { address, .. } => u32::from_le(unsafe { address.read_volatile() }),
            Place::Software { device, offset } => device.read32(*offset),
        }
    }

    /// Writes the register, after all earlier writes to memory.
    #[inline]
    pub fn write(&self, value: u32) {
        write_barrier();
        match &self.0 {
            // SAFETY: the address is aligned and inside the mapping that we hold.
            Place::Mapped { address, .. } => unsafe { address.write_volatile(value.to_le()) },
            Place::Software { device, offset } => device.write32(*offset, value),
        }
    }

    /// Lets an emulated device work on what is behind this doorbell. Hardware needs no help.
    #[inline]
    pub fn let_device_run(&self) {
        if let Place::Software { device, offset } = &self.0 {
            device.run(*offset);
        }
    }
}
