//! Submission queues in the controller memory buffer, or CMB (Base 2.1, section 8.2.1).
//!
//! Commands are built in a ring in host memory as usual, and are copied to the CMB when the
//! doorbell rings. So the CMB gets only whole, aligned writes, and is never read.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

use vroom_dma::{
    FreeRanges, Iova,
    backend::Bar,
    mmio::{Register, SoftwareRegister},
};
use vroom_error::{Error, Result};
use vroom_spec::{PAGE_BYTES, command::SubmissionEntry, registers::*};

use super::hardware::Hardware;
use crate::ring::SubmissionView;

const ENTRY_BYTES: usize = size_of::<SubmissionEntry>();

pub struct Cmb {
    bar: Bar,
    /// The buffer's offset in the BAR.
    offset: u64,
    /// The offsets in the BAR that no submission queue uses.
    free: Mutex<FreeRanges>,
}

impl Cmb {
    /// Finds the controller memory buffer, and enables it. `queue_pairs` is the number of I/O queue
    /// pairs that the controller has granted.
    pub fn open(hardware: &Hardware, queue_pairs: u16) -> Result<Arc<Self>> {
        if hardware.capabilities.has_cmb_control() {
            hardware.write(CMBMSC, cmbmsc::REGISTERS_ENABLED as u32);
        }
        let layout = CmbLayout { location: hardware.read(CMBLOC), size: hardware.read(CMBSZ) };
        if layout.bytes() == 0 || !layout.takes_submission_queues() {
            return Err(Error::not_ready(
                "the drive has no controller memory buffer for submission queues",
                "keep them in host memory",
            ));
        }
        let bar = hardware.device.map_bar(layout.bar())?;
        let offset = layout.offset();
        // If the buffer's reported size reaches past the end of its BAR, use only the part inside
        // the BAR, as Linux does.
        let end = (offset + layout.bytes()).min(bar.memory.bytes() as u64);
        let registers_end = registers_end(queue_pairs, hardware.capabilities.doorbell_stride());
        if offset >= end || layout.bar() == 0 && offset < registers_end {
            return Err(Error::Protocol("its controller memory buffer is misplaced".into()));
        }
        let cmb = Self { bar, offset, free: Mutex::new(FreeRanges::new(offset..end)) };
        cmb.enable(hardware).map(|()| Arc::new(cmb))
    }

    /// Programs the buffer's base address into CMBMSC. A function level reset clears that register.
    pub fn enable(&self, hardware: &Hardware) -> Result<()> {
        if !hardware.capabilities.has_cmb_control() {
            return Ok(());
        }
        let value = (self.bar.bus_address + self.offset)
            | cmbmsc::REGISTERS_ENABLED
            | cmbmsc::MEMORY_ENABLED;
        // The low half goes last, because it has the bit that enables the address (CMSE).
        hardware.write(CMBMSC + 4, (value >> 32) as u32);
        hardware.write(CMBMSC, value as u32);
        match hardware.read(CMBSTS) & cmbsts::BASE_ADDRESS_INVALID {
            0 => Ok(()),
            _ => Err(Error::Protocol("it refuses the address of its own memory buffer".into())),
        }
    }

    /// Reserves space in the buffer for a ring of `entries` commands.
    pub fn reserve(self: &Arc<Self>, entries: usize) -> Result<CmbRing> {
        let bytes = (entries * ENTRY_BYTES).next_multiple_of(PAGE_BYTES) as u64;
        let start = self.free.lock().unwrap().take(bytes, PAGE_BYTES as u64).ok_or_else(|| {
            Error::not_ready(
                format!("the controller memory buffer has no room for another {entries} commands"),
                "use fewer queues or less depth, or keep submission queues in host memory",
            )
        })?;
        Ok(CmbRing { cmb: self.clone(), range: start..start + bytes })
    }
}

/// The offset in BAR 0 just past the last doorbell of the last queue pair.
fn registers_end(queue_pairs: u16, doorbell_stride: usize) -> u64 {
    (DOORBELLS + 2 * (1 + usize::from(queue_pairs)) * doorbell_stride) as u64
}

/// The space of one submission ring in the controller memory buffer.
pub struct CmbRing {
    cmb: Arc<Cmb>,
    range: Range<u64>,
}

impl CmbRing {
    /// The ring's address as the controller sees it.
    pub fn address(&self) -> Iova {
        self.cmb.bar.bus_address + self.range.start
    }

    /// Returns a doorbell that first copies the new entries of the host ring `source` to the
    /// controller memory buffer, and then writes the real doorbell `register`. `source` must be
    /// empty when this is called.
    pub fn in_front_of(&self, register: Register, source: SubmissionView) -> Register {
        let cmb = self.cmb.clone();
        let offset = self.range.start as usize;
        Register::software(Doorbell { cmb, offset, source: source.into(), register })
    }
}

impl Drop for CmbRing {
    fn drop(&mut self) {
        self.cmb.free.lock().unwrap().give_back(self.range.clone());
    }
}

struct Doorbell {
    cmb: Arc<Cmb>,
    offset: usize,
    /// The submission ring in host memory. Only the thread that owns the ring ever locks this
    /// mutex.
    source: Mutex<SubmissionView>,
    register: Register,
}

impl SoftwareRegister for Doorbell {
    fn write(&self, tail: u32) {
        let mut source = self.source.lock().unwrap();
        #[allow(unsafe_code)]
        // SAFETY: only the ring's owner has this doorbell, and it cannot write to the ring while it
        // is in this call.
        while let Some((index, entry)) = unsafe { source.take_next(tail) } {
            self.cmb.bar.memory.write_qwords(self.offset + index * ENTRY_BYTES, &entry.qwords());
        }
        self.register.write(tail);
    }

    fn let_device_run(&self) {
        self.register.let_device_run();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_registers_reach_to_the_last_queues_doorbells() {
        // With a doorbell stride of 4 bytes, a controller memory buffer at offset 0x2000 leaves
        // room for the doorbells of 511 I/O queue pairs. With a wider stride, fewer fit.
        assert_eq!(registers_end(511, 4), 0x2000);
        assert!(registers_end(512, 4) > 0x2000 && registers_end(8, 256) > 0x2000);
    }
}
