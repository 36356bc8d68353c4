//! Puts the emulator behind the same two traits as real hardware.
#![allow(unsafe_code)]

use std::sync::Arc;

use crate::{
    PageSize,
    dma::{
        self, Host,
        backend::{self, Backend, Device, Mapped},
        mmio::{Registers, SoftwareRegisters},
    },
    emulator::{Bus, Emulator},
};

/// Ordinary memory, mapped in scattered segments as hugepages would be.
pub struct EmulatedBackend(pub Arc<Bus>);

// SAFETY: each segment is mapped on the bus at the address that is returned for it.
unsafe impl Backend for EmulatedBackend {
    fn map(&self, bytes: usize, page_size: PageSize, _node: Option<u32>) -> dma::Result<Mapped> {
        let segment = page_size.bytes().max(backend::MIN_SEGMENT_BYTES);
        let memory = backend::ordinary_memory(&Host::live(), bytes)?;
        let mut mapped = Mapped { memory, segments: Vec::new(), segment_shift: segment.ilog2() };
        for offset in (0..bytes).step_by(segment) {
            // SAFETY: the segment is inside the mapping, which lives until `unmap`, and a queue
            // keeps a buffer from its owner for as long as the device may use it.
            let address = unsafe {
                self.0.map(mapped.memory.start().add(offset), segment.min(bytes - offset))
            };
            let Some(address) = address else {
                self.unmap(&mapped)?;
                return Err(dma::Error::not_ready("the emulator's bus is full", "use less memory"));
            };
            mapped.segments.push(address);
        }
        Ok(mapped)
    }

    fn unmap(&self, mapped: &Mapped) -> dma::Result<()> {
        mapped.segments.iter().for_each(|&address| self.0.unmap(address));
        Ok(())
    }
}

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
        self.0.write32(offset, value);
    }

    #[inline(never)]
    fn run(&self, offset: usize) {
        self.0.run(offset);
    }
}
