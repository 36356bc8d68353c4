//! The emulated network card as a PCI device.
#![allow(unsafe_code)]

use std::{os::fd::BorrowedFd, sync::Arc};

use crate::{
    dma::{
        self,
        backend::{Bar, Device},
        mmio::{Register, Registers, SoftwareRegister, SoftwareRegisters},
    },
    emulator::Nic,
};

pub struct EmulatedNic {
    nic: Arc<Nic>,
    registers: Registers,
}

impl EmulatedNic {
    pub fn new(nic: Arc<Nic>) -> Self {
        Self { registers: Registers::software(Arc::new(NicBar(nic.clone()))), nic }
    }
}

fn lacks<T>(feature: &str) -> dma::Result<T> {
    Err(dma::Error::malformed(format!("the emulated card has no {feature}")))
}

impl Device for EmulatedNic {
    fn registers(&self) -> &Registers {
        &self.registers
    }

    fn map_bar(&self, _index: u32) -> dma::Result<Bar> {
        lacks("memory of its own")
    }

    fn enable_msix(&self, _wanted: usize) -> dma::Result<usize> {
        lacks("interrupts")
    }

    fn connect_vector(&self, _vector: usize, _event: Option<BorrowedFd>) -> dma::Result<()> {
        lacks("interrupts")
    }

    fn set_bus_master(&self, enabled: bool) -> dma::Result<()> {
        self.nic.set_bus_master(enabled);
        Ok(())
    }

    fn reset(&self) -> dma::Result<()> {
        self.nic.reset_function();
        Ok(())
    }
}

struct NicBar(Arc<Nic>);

impl SoftwareRegisters for NicBar {
    fn bytes(&self) -> usize {
        Nic::REGISTER_BYTES
    }

    fn at(&self, offset: usize) -> Register {
        Register::software(EmulatedRegisterOfNic { nic: self.0.clone(), offset })
    }
}

struct EmulatedRegisterOfNic {
    nic: Arc<Nic>,
    offset: usize,
}

// These methods are never inlined, so that the instruction benchmark can exclude the emulator's
// work by their names.
impl SoftwareRegister for EmulatedRegisterOfNic {
    #[inline(never)]
    fn read(&self) -> u32 {
        self.nic.read32(self.offset)
    }

    #[inline(never)]
    fn write(&self, value: u32) {
        // SAFETY: only our driver gets these registers, and it points the card only at buffers that
        // it owns.
        unsafe { self.nic.write32(self.offset, value) };
    }

    #[inline(never)]
    fn let_device_run(&self) {
        self.nic.run();
    }
}
