//! What the two IOMMU backends share: choosing addresses, and obtaining the memory behind them.

use std::{
    fs::File,
    io,
    ops::Range,
    ptr::NonNull,
    sync::{Arc, Mutex},
};

use super::{Backend, Device, HostBackend, Mapped, memory, vfio_device::VfioDevice};
use crate::{
    Context, Error, Host, Iova, Mapping, PageSize, Result,
    pci::Function,
    protection::{Access, Mapper, PageTables, PagedMapper, Protection},
    ranges::FreeRanges,
    units::format_size,
};

/// Below 4 GiB lie PCI windows, to which a switch may route DMA before the IOMMU sees it.
const FIRST_IOVA: Iova = 1 << 32;

/// The kernel's interface to one IOMMU address space.
pub(super) trait Iommu: Send + 'static {
    /// Adds `function`, and returns its VFIO device file.
    fn attach(&mut self, function: &Function) -> Result<File>;
    /// The addresses that all attached devices can use.
    fn usable_ranges(&self) -> io::Result<Vec<Range<Iova>>>;
    fn map(&self, memory: NonNull<[u8]>, iova: Iova, access: Access) -> io::Result<()>;
    /// Returns how many bytes the kernel unmapped.
    fn unmap(&self, iova: Iova, bytes: u64) -> io::Result<u64>;
}

pub(super) struct Translated<I> {
    host: Host,
    state: Mutex<State<I>>,
}

struct State<I> {
    iommu: I,
    free: FreeRanges,
    locked_bytes: u64,
}

impl<I> Translated<I> {
    pub fn new(host: &Host, iommu: I) -> Self {
        let free = FreeRanges::new(FIRST_IOVA..Iova::MAX);
        Self { host: host.clone(), state: Mutex::new(State { iommu, free, locked_bytes: 0 }) }
    }
}

impl<I: Iommu> HostBackend for Translated<I> {
    fn attach(&self, function: &Function) -> Result<Box<dyn Device>> {
        let mut state = self.state.lock().unwrap();
        let file = state.iommu.attach(function)?;
        // Each device can narrow the ranges, so they are known only now.
        let usable = state.iommu.usable_ranges().context("query the IOMMU's address ranges")?;
        state.free.restrict(&usable);
        Ok(Box::new(VfioDevice::new(file)?))
    }
}

// SAFETY: the kernel pins the memory and maps it at an address that nothing else has.
unsafe impl<I: Iommu> Backend for Translated<I> {
    fn obtain(&self, bytes: usize, page_size: PageSize, node: Option<u32>) -> Result<Mapping> {
        let memory = match page_size.is_huge() {
            true => Mapping::anonymous(bytes, page_size)
                .map_err(|error| memory::hugepage_error(&self.host, bytes, page_size, error))?,
            false => memory::ordinary_memory(&self.host, bytes)?,
        };
        if let Some(node) = node {
            memory.prefer_node(node);
        }
        memory.interleave_frames(page_size);
        Ok(memory)
    }

    fn mapper(self: Arc<Self>, protection: Protection, _depth: usize) -> Result<Box<dyn Mapper>> {
        if protection == Protection::Ring {
            return Err(Error::Invalid("only the emulator has a ring IOMMU".into()));
        }
        Ok(Box::new(PagedMapper::new(self, protection == Protection::Deferred)))
    }

    fn map(&self, bytes: usize, page_size: PageSize, node: Option<u32>) -> Result<Mapped> {
        let memory = self.obtain(bytes, page_size, node)?;
        let mut state = self.state.lock().unwrap();
        let length = bytes as u64;
        // The IOMMU uses a large page only where the IOVA is aligned to it.
        let iova = state.free.take(length, page_size.bytes() as u64).ok_or_else(|| {
            let cause = format!("the IOMMU has no room for another {}", format_size(length));
            Error::not_ready(cause, "use fewer or smaller buffers")
        })?;
        if let Err(error) = state.iommu.map(
            NonNull::slice_from_raw_parts(memory.start(), bytes),
            iova,
            Access::Both,
        ) {
            state.free.give_back(iova..iova + length);
            return Err(match (error.raw_os_error(), memory::memlock_limit()) {
                (Some(libc::ENOMEM | libc::EPERM), Some(allowed)) => {
                    memory::memlock_error(state.locked_bytes + length, allowed)
                }
                _ => Error::System { action: format!("map {bytes} bytes for DMA"), error },
            });
        }
        state.locked_bytes += length;
        Ok(Mapped { memory, segments: vec![iova], segment_shift: usize::BITS - 1 })
    }

    fn unmap(&self, mapped: &Mapped) -> Result<()> {
        let (iova, length) = (mapped.segments[0], mapped.memory.bytes() as u64);
        let mut state = self.state.lock().unwrap();
        let whole = |unmapped| match unmapped == length {
            true => Ok(()),
            false => Err(io::Error::other(format!("only {unmapped} of {length} bytes went"))),
        };
        state.iommu.unmap(iova, length).and_then(whole).context("unmap DMA memory")?;
        state.free.give_back(iova..iova + length);
        state.locked_bytes -= length;
        Ok(())
    }
}

// SAFETY: the ranges come from the same allocator as all others, and the kernel does the rest.
unsafe impl<I: Iommu> PageTables for Translated<I> {
    fn page_bytes(&self) -> usize {
        rustix::param::page_size()
    }

    fn reserve(&self, bytes: u64) -> io::Result<Iova> {
        let start = self.state.lock().unwrap().free.take(bytes, self.page_bytes() as u64);
        start.ok_or(io::ErrorKind::AddrNotAvailable.into())
    }

    fn release(&self, range: Range<Iova>) {
        self.state.lock().unwrap().free.give_back(range);
    }

    unsafe fn map(&self, iova: Iova, memory: NonNull<[u8]>, access: Access) -> io::Result<()> {
        self.state.lock().unwrap().iommu.map(memory, iova, access)
    }

    fn unmap(&self, range: Range<Iova>) -> io::Result<()> {
        self.state.lock().unwrap().iommu.unmap(range.start, range.end - range.start).map(drop)
    }
}
