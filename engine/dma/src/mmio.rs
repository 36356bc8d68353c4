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
    /// The register at `offset`, which is aligned and inside it.
    fn at(&self, offset: usize) -> Register;
}

/// One register whose accesses are calls.
pub trait SoftwareRegister: Send + Sync {
    /// Reads it. A doorbell cannot be read.
    fn read(&self) -> u32 {
        0
    }
    /// Writes it.
    fn write(&self, value: u32);
    /// See [`Register::let_device_run`].
    fn let_device_run(&self) {}
}

/// One of a device's memory BARs.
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
        Some(match &self.0 {
            Space::Mapped(bar) => {
                // SAFETY: the offset was checked to be inside the mapping.
                let address = unsafe { bar.start().add(offset) }.cast();
                Register(Place::Mapped { address, _bar: bar.clone() })
            }
            Space::Software(device) => device.at(offset),
        })
    }

    /// Copies to the device's own memory, in aligned writes, because it may take no others.
    ///
    /// # Panics
    /// If the range is unaligned or outside the BAR.
    pub fn write_qwords(&self, offset: usize, qwords: &[u64]) {
        let fits = offset.checked_add(size_of_val(qwords)).is_some_and(|end| end <= self.bytes());
        assert!(fits && offset.is_multiple_of(8), "bad write at {offset:#x}");
        write_barrier();
        for (offset, &qword) in (offset..).step_by(8).zip(qwords) {
            match &self.0 {
                // SAFETY: the place was checked to be aligned and inside the mapping.
                Space::Mapped(bar) => unsafe {
                    bar.start().add(offset).cast().write_volatile(qword.to_le())
                },
                Space::Software(device) => {
                    device.at(offset).write(qword as u32);
                    device.at(offset + 4).write((qword >> 32) as u32);
                }
            }
        }
    }
}

/// One 32-bit register, with its bounds checked in advance.
pub struct Register(Place);

enum Place {
    Mapped { address: NonNull<u32>, _bar: Arc<Mapping> },
    Software(Box<dyn SoftwareRegister>),
}

// SAFETY: the address is device memory, which any thread may access.
unsafe impl Send for Register {}
// SAFETY: as above.
unsafe impl Sync for Register {}

impl Register {
    /// A register of an emulated device, or something that stands in front of a real one.
    pub fn software(register: impl SoftwareRegister + 'static) -> Self {
        Self(Place::Software(Box::new(register)))
    }

    /// Reads the register.
    pub fn read(&self) -> u32 {
        match &self.0 {
            // SAFETY: the address is aligned and inside the mapping that we hold.
            Place::Mapped { address, .. } => u32::from_le(unsafe { address.read_volatile() }),
            Place::Software(register) => register.read(),
        }
    }

    /// Writes the register, after all earlier writes to memory.
    #[inline]
    pub fn write(&self, value: u32) {
        write_barrier();
        match &self.0 {
            // SAFETY: the address is aligned and inside the mapping that we hold.
            Place::Mapped { address, .. } => unsafe { address.write_volatile(value.to_le()) },
            Place::Software(register) => register.write(value),
        }
    }

    /// Lets an emulated device work on what is behind this doorbell. Hardware needs no help.
    #[inline]
    pub fn let_device_run(&self) {
        if let Place::Software(register) = &self.0 {
            register.let_device_run();
        }
    }
}
