//! A VFIO device file. It works the same whether it came from a group or from the device's own
//! node.

use std::{
    fs::File,
    io,
    mem::offset_of,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

use vfio_bindings::bindings::vfio::*;

use super::{Bar, Device, write_pci_command};
use crate::{Context, Error, Mapping, Result, mmio::Registers, pci::Function, sys::ioctl};

/// The request code of the `index`th VFIO ioctl, which is `_IO(VFIO_TYPE, VFIO_BASE + index)` in C.
pub(super) const fn request(index: u32) -> u32 {
    (VFIO_TYPE as u32) << 8 | (VFIO_BASE + index)
}

const GET_REGION_INFO: u32 = request(8);
const GET_IRQ_INFO: u32 = request(9);
const SET_IRQS: u32 = request(10);
const RESET: u32 = request(11);

/// The answer to an "info" ioctl: a fixed structure, followed by a chain of capabilities.
pub(super) struct Info(Vec<u8>);

impl Info {
    /// # Safety
    /// `request` must take a structure that starts with `argsz` and `flags`. If the structure has
    /// an `index` field, that field must directly follow `flags`.
    pub unsafe fn query(file: impl AsFd, request: u32, index: u32) -> io::Result<Self> {
        let mut info = Self(vec![0; 256]);
        loop {
            let size = info.0.len() as u32;
            info.0[..4].copy_from_slice(&size.to_ne_bytes());
            info.0[8..12].copy_from_slice(&index.to_ne_bytes());
            // SAFETY: the kernel writes no more than `argsz` bytes, which is the buffer's size.
            unsafe { ioctl(&file, request, info.0.as_mut_ptr()) }?;
            match info.u32_at(0) {
                needed if needed > size => info.0 = vec![0; needed as usize],
                _ => return Ok(info),
            }
        }
    }

    pub fn u32_at(&self, offset: usize) -> u32 {
        u32::from_ne_bytes(self.0[offset..offset + 4].try_into().unwrap())
    }

    pub fn u64_at(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(self.0[offset..offset + 8].try_into().unwrap())
    }

    /// Finds capability `id`, and returns its table of 64-bit pairs. `link_offset` is the offset of
    /// the field that points to the first capability.
    pub fn pairs(&self, link_offset: usize, id: u32) -> Option<Vec<(u64, u64)>> {
        let mut at = self.u32_at(link_offset) as usize;
        while at != 0 {
            if u32::from(u16::from_ne_bytes([self.0[at], self.0[at + 1]])) == id {
                let offsets = (0..self.u32_at(at + 8) as usize).map(|index| at + 16 + 16 * index);
                return Some(offsets.map(|at| (self.u64_at(at), self.u64_at(at + 8))).collect());
            }
            at = self.u32_at(at + 4) as usize;
        }
        None
    }
}

/// Any PCI device, opened through VFIO.
pub struct PciDevice {
    file: File,
    config_offset: u64,
}

impl PciDevice {
    pub(super) fn new(file: File) -> Result<Self> {
        let config_offset = region(&file, VFIO_PCI_CONFIG_REGION_INDEX)?
            .u64_at(offset_of!(vfio_region_info, offset));
        let device = Self { file, config_offset };
        device.set_bus_master(false).map(|()| device)
    }

    /// Maps a memory BAR, from its start for as far as the kernel allows.
    pub fn map_bar(&self, index: u32) -> Result<Mapping> {
        if index > VFIO_PCI_BAR5_REGION_INDEX {
            return Err(Error::malformed(format!("there is no BAR {index}; they go from 0 to 5")));
        }
        let bar = region(&self.file, index)?;
        let areas = bar
            .pairs(offset_of!(vfio_region_info, cap_offset), VFIO_REGION_INFO_CAP_SPARSE_MMAP)
            .unwrap_or_else(|| vec![(0, bar.u64_at(offset_of!(vfio_region_info, size)))]);
        let mappable =
            bar.u32_at(offset_of!(vfio_region_info, flags)) & VFIO_REGION_INFO_FLAG_MMAP != 0;
        let Some(&(_, bytes)) = areas.iter().find(|(start, _)| mappable && *start == 0) else {
            return Err(Error::not_ready(
                format!("the kernel does not let user space map the device's BAR {index}"),
                "if that is a memory BAR, give it a page of its own with the kernel parameter \
                 pci=resource_alignment=ADDRESS",
            ));
        };
        let offset = bar.u64_at(offset_of!(vfio_region_info, offset));
        Mapping::of_file(&self.file, offset, bytes as usize).context("map the device's registers")
    }

    /// Allows or forbids the device's DMA.
    pub fn set_bus_master(&self, enabled: bool) -> Result<()> {
        write_pci_command(&self.file, self.config_offset, enabled)
    }

    /// Enables MSI-X with up to `wanted` vectors, all masked. Returns how many were enabled.
    pub fn enable_msix(&self, wanted: usize) -> Result<usize> {
        // SAFETY: this request takes a `vfio_irq_info`.
        let info = unsafe { Info::query(&self.file, GET_IRQ_INFO, VFIO_PCI_MSIX_IRQ_INDEX) };
        let listed =
            info.context("query the device's interrupts")?.u32_at(offset_of!(vfio_irq_info, count));
        let mut vectors = wanted.min(listed as usize);
        while vectors > 0 {
            // A positive result means that nothing was enabled, and is the number of vectors that
            // the kernel could provide.
            match self.set_vectors(0, &vec![-1; vectors]).context("enable MSI-X")? {
                0 => return Ok(vectors),
                available => vectors = (available as usize).min(vectors - 1),
            }
        }
        Err(Error::not_ready("the device has no MSI-X vector", "poll for its completions"))
    }

    /// Connects an MSI-X vector to the eventfd `event`, so that each interrupt adds one to the
    /// eventfd's counter. If `event` is `None`, masks the vector.
    pub fn connect_vector(&self, vector: usize, event: Option<BorrowedFd>) -> Result<()> {
        let connected = self.set_vectors(vector, &[event.map_or(-1, |event| event.as_raw_fd())]);
        connected.map(drop).context(format!("connect MSI-X vector {vector}"))
    }

    fn set_vectors(&self, first: usize, events: &[i32]) -> io::Result<i32> {
        let size = (size_of::<vfio_irq_set>() + size_of_val(events)) as u32;
        let flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
        let mut words =
            vec![size, flags, VFIO_PCI_MSIX_IRQ_INDEX, first as u32, events.len() as u32];
        words.extend(events.iter().map(|&event| event as u32));
        // SAFETY: `words` holds a `vfio_irq_set`, followed by its eventfd descriptors.
        unsafe { ioctl(&self.file, SET_IRQS, words.as_mut_ptr()) }
    }
}

fn region(file: &File, index: u32) -> Result<Info> {
    // SAFETY: this request takes a `vfio_region_info`.
    unsafe { Info::query(file, GET_REGION_INFO, index) }.context("query a VFIO region")
}

/// A device with its first BAR mapped.
pub(super) struct VfioDevice {
    registers: Registers,
    device: PciDevice,
    function: Function,
}

impl VfioDevice {
    pub fn new(device: PciDevice, function: &Function) -> Result<Self> {
        Ok(Self {
            registers: Registers::mapped(device.map_bar(0)?),
            device,
            function: function.clone(),
        })
    }
}

impl Device for VfioDevice {
    fn registers(&self) -> &Registers {
        &self.registers
    }

    fn map_bar(&self, index: u32) -> Result<Bar> {
        let memory = Registers::mapped(self.device.map_bar(index)?);
        Ok(Bar { memory, bus_address: super::bar_address(&self.function, index)? })
    }

    fn enable_msix(&self, wanted: usize) -> Result<usize> {
        self.device.enable_msix(wanted)
    }

    fn connect_vector(&self, vector: usize, event: Option<BorrowedFd>) -> Result<()> {
        self.device.connect_vector(vector, event)
    }

    fn reset(&self) -> Result<()> {
        // SAFETY: this request takes no argument.
        unsafe { ioctl(&self.device.file, RESET, std::ptr::null_mut::<u8>()) }
            .context("reset the device")
            .map(drop)
    }

    fn set_bus_master(&self, enabled: bool) -> Result<()> {
        self.device.set_bus_master(enabled)
    }
}
