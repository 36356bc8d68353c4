//! The emulator as a PCI device.
#![allow(unsafe_code)]

use std::sync::Arc;

use crate::{
    dma::{
        self,
        backend::Device,
        mmio::{Registers, SoftwareRegisters},
    },
    emulator::Emulator,
};

pub struct EmulatedDevice {
    emulator: Arc<Emulator>,
    registers: Registers,
}

impl EmulatedDevice {
    pub fn new(emulator: Arc<Emulator>) -> Self {
        Self { registers: Registers::software(Arc::new(EmulatedBar(emulator.clone()))), emulator }
    }
}

impl Device for EmulatedDevice {
    fn registers(&self) -> &Registers {
        &self.registers
    }

    fn set_bus_master(&self, enabled: bool) -> dma::Result<()> {
        self.emulator.set_bus_master(enabled);
        Ok(())
    }

    fn reset(&self) -> dma::Result<()> {
        self.emulator.reset_function();
        Ok(())
    }
}

struct EmulatedBar(Arc<Emulator>);

// Never inlined: the instruction counts leave out all that happens inside these.
impl SoftwareRegisters for EmulatedBar {
    fn bytes(&self) -> usize {
        self.0.register_bytes()
    }

    #[inline(never)]
    fn read32(&self, offset: usize) -> u32 {
        self.0.read32(offset)
    }

    #[inline(never)]
    fn write32(&self, offset: usize, value: u32) {
        // SAFETY: only a controller gets these registers, and it gives out only buffers that it owns.
        unsafe { self.0.write32(offset, value) };
    }

    #[inline(never)]
    fn run(&self, offset: usize) {
        self.0.run(offset);
    }
}
