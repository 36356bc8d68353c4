//! What the two IOMMU backends share: choosing addresses, and obtaining the memory behind them.

use std::{
    io,
    ops::Range,
    ptr::NonNull,
    sync::{Arc, Mutex},
};

use super::{
    Backend, BackendKind, Device, HostBackend, Mapped,
    iommu::Iommu,
    iommufd::Ioas,
    memory,
    vfio::Container,
    vfio_device::{PciDevice, VfioDevice},
};
use crate::{
    Context, Error, Host, Iova, Mapping, PageSize, Result,
    pci::Function,
    protection::{Access, LinearAllocator, Mapper, PageTables, PagedMapper, Protection},
    ranges::FreeRanges,
    units::format_size,
};

/// The first IOVA that we hand out. It is at 4 GiB because the PCI memory windows lie below that. A
/// PCIe switch may route DMA for an address in such a window straight to the window, bypassing the
/// IOMMU.
const FIRST_IOVA: Iova = 1 << 32;
/// The first IOVA that we hand out if the device cannot address memory above 4 GiB. It lies far
/// below the PCI memory windows.
const FIRST_LOW_IOVA: Iova = 1 << 20;

/// An IOMMU address space that any PCI devices can join.
pub struct AddressSpace {
    host: Host,
    state: Mutex<State>,
    linear_allocator: LinearAllocator,
}

struct State {
    iommu: Box<dyn Iommu>,
    free: FreeRanges,
    locked_bytes: u64,
}

impl AddressSpace {
    /// Opens an address space for devices that have `address_bits` address bits. It uses pages of
    /// up to `page_size`.
    pub fn open(
        host: &Host,
        backend: BackendKind,
        page_size: PageSize,
        address_bits: u32,
    ) -> Result<Self> {
        let iommu: Box<dyn Iommu> = match (backend, address_bits) {
            (BackendKind::Vfio, 24..=64) => Box::new(Container::open(host)?),
            (BackendKind::Iommufd, 24..=64) => Box::new(Ioas::open(host, page_size)?),
            _ => {
                return Err(Error::malformed(
                    "an address space needs vfio or iommufd, and 24 to 64 bits",
                ));
            }
        };
        let first = if address_bits > 32 { FIRST_IOVA } else { FIRST_LOW_IOVA };
        let free = FreeRanges::new(first..1u64.checked_shl(address_bits).unwrap_or(Iova::MAX));
        let state = Mutex::new(State { iommu, free, locked_bytes: 0 });
        Ok(Self { host: host.clone(), state, linear_allocator: LinearAllocator::default() })
    }

    /// Attaches `function` to this address space, and returns it as a device that no other process
    /// can open. Bus mastering is off.
    pub fn join(&self, function: &Function) -> Result<PciDevice> {
        let mut state = self.state.lock().unwrap();
        let file = state.iommu.attach(function)?;
        // Each device can narrow the usable address ranges, so they are known only after it is
        // attached.
        let usable = state.iommu.usable_ranges().context("query the IOMMU's address ranges")?;
        state.free.restrict(&usable);
        // Do not hand out IOVAs that overlap the device's BARs. A controller treats such an address
        // as its own memory, and would not send the access to the IOMMU.
        for bar in (0..6).filter_map(|index| function.bar_range(index)) {
            state.free.restrict(&[0..bar.start, bar.end..Iova::MAX]);
        }
        PciDevice::new(file)
    }

    /// Pins whole pages of memory, and maps them at an address that is aligned to `page_size`. The
    /// IOMMU can use large pages only at aligned addresses.
    ///
    /// # Safety
    /// Until the memory is unmapped, the devices may read or write it at any time, as far as
    /// `access` permits. The caller must make sure that such accesses are safe.
    pub unsafe fn map_memory(
        &self,
        memory: NonNull<[u8]>,
        page_size: PageSize,
        access: Access,
    ) -> Result<Iova> {
        let mut state = self.state.lock().unwrap();
        let bytes = memory.len() as u64;
        let alignment = page_size.bytes().max(rustix::param::page_size()) as u64;
        let iova = state.free.take(bytes, alignment).ok_or_else(|| {
            let cause = format!("the IOMMU has no room for another {}", format_size(bytes));
            Error::not_ready(cause, "use fewer or smaller buffers")
        })?;
        if let Err(error) = state.iommu.map(memory, iova, access) {
            state.free.give_back(iova..iova + bytes);
            return Err(match (error.raw_os_error(), memory::memlock_limit()) {
                (Some(libc::ENOMEM | libc::EPERM), Some(allowed)) => {
                    memory::memlock_error(state.locked_bytes + bytes, allowed)
                }
                _ => Error::System { action: format!("map {bytes} bytes for DMA"), error },
            });
        }
        state.locked_bytes += bytes;
        Ok(iova)
    }

    fn map_whole(&self, memory: Mapping, page_size: PageSize) -> Result<Mapped> {
        let range = NonNull::slice_from_raw_parts(memory.start(), memory.bytes());
        // SAFETY: we own the memory, and hand it out only as `Buffer`s, whose API allows for DMA.
        let iova = unsafe { self.map_memory(range, page_size, Access::Both) }?;
        Ok(Mapped::contiguous(memory, iova))
    }

    /// Removes one whole mapping.
    ///
    /// # Safety
    /// The mapping must be one that [`map_memory`](Self::map_memory) made for the caller.
    pub unsafe fn unmap_memory(&self, iova: Iova, bytes: u64) -> Result<()> {
        let mut state = self.state.lock().unwrap();
        let whole = |unmapped| {
            if unmapped == bytes {
                Ok(())
            } else {
                Err(io::Error::other(format!("only {unmapped} of {bytes} bytes were unmapped")))
            }
        };
        state.iommu.unmap(iova, bytes).and_then(whole).context("unmap DMA memory")?;
        state.free.give_back(iova..iova + bytes);
        state.locked_bytes -= bytes;
        Ok(())
    }
}

impl HostBackend for AddressSpace {
    unsafe fn attach(&self, function: &Function) -> Result<Box<dyn Device>> {
        Ok(Box::new(VfioDevice::new(self.join(function)?, function)?))
    }
}

// SAFETY: the kernel pins the memory, and maps it at an IOVA that no other mapping uses.
unsafe impl Backend for AddressSpace {
    fn obtain(&self, bytes: usize, page_size: PageSize, node: Option<u32>) -> Result<Mapping> {
        let memory = memory::obtain(&self.host, bytes, page_size, node, memory::ReservedBy::Bind)?;
        memory.interleave_frames(page_size);
        Ok(memory)
    }

    fn mapper(self: Arc<Self>, protection: Protection, _depth: usize) -> Result<Box<dyn Mapper>> {
        if protection == Protection::Ring {
            return Err(Error::malformed("only the emulator has a ring IOMMU"));
        }
        Ok(Box::new(PagedMapper::new(self, protection)))
    }

    fn map(&self, bytes: usize, page_size: PageSize, node: Option<u32>) -> Result<Mapped> {
        self.map_whole(self.obtain(bytes, page_size, node)?, page_size)
    }

    fn map_existing(&self, memory: Mapping) -> Result<Mapped> {
        let page_size = PageSize::largest_for(memory.start().addr().get(), memory.bytes());
        self.map_whole(memory, page_size)
    }

    unsafe fn unmap(&self, mapped: &Mapped) -> Result<()> {
        // SAFETY: the caller guarantees that this address space made the mapping.
        unsafe { self.unmap_memory(mapped.segments[0], mapped.memory.bytes() as u64) }
    }
}

// SAFETY: reserved ranges come from the same allocator as all other addresses, so nothing else uses
// them. The kernel does the mapping and unmapping.
unsafe impl PageTables for AddressSpace {
    fn page_bytes(&self) -> usize {
        rustix::param::page_size()
    }

    fn linear_allocator(&self) -> &LinearAllocator {
        &self.linear_allocator
    }

    fn reserve(&self, bytes: u64) -> io::Result<Iova> {
        let start = self.state.lock().unwrap().free.take(bytes, self.page_bytes() as u64);
        start.ok_or(io::ErrorKind::AddrNotAvailable.into())
    }

    unsafe fn release(&self, range: Range<Iova>) {
        self.state.lock().unwrap().free.give_back(range);
    }

    unsafe fn map(&self, iova: Iova, memory: NonNull<[u8]>, access: Access) -> io::Result<()> {
        self.state.lock().unwrap().iommu.map(memory, iova, access)
    }

    unsafe fn unmap(&self, range: Range<Iova>) -> io::Result<()> {
        self.state.lock().unwrap().iommu.unmap(range.start, range.end - range.start).map(drop)
    }
}
