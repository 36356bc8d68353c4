//! The emulator's bus as a DMA address space.

#![allow(unsafe_code)]

mod ring_mapper;

use std::{io, ops::Range, ptr::NonNull, sync::Arc};

use self::ring_mapper::RingMapper;
use crate::{
    PageSize, Protection,
    dma::{
        self, Host, Iova, Mapping,
        backend::{self, Backend, Mapped},
        protection::{Access, LinearAllocator, Mapper, PageTables, PagedMapper},
    },
    emulator::{self, Bus, Iommu, RingIommu, TableIommu},
    spec::PAGE_BYTES,
};

/// The largest number of bytes that the emulator's IOMMUs can map in a single mapping.
const MAX_MAPPING_BYTES: usize = 1 << 30;

/// The emulator's DMA backend. It uses ordinary memory, and maps it at scattered bus addresses,
/// segment by segment, to imitate hugepages.
pub struct EmulatedBackend {
    bus: Arc<Bus>,
    linear_allocator: LinearAllocator,
}

fn bus_is_full() -> dma::Error {
    dma::Error::not_ready("the emulator's bus is full", "use less memory")
}

fn for_emulator(access: Access) -> emulator::Access {
    match access {
        Access::Read => emulator::Access::Read,
        Access::Write => emulator::Access::Write,
        Access::Both => emulator::Access::Both,
    }
}

impl EmulatedBackend {
    pub fn new(bus: Arc<Bus>) -> Self {
        Self { bus, linear_allocator: LinearAllocator::default() }
    }

    fn map_in_segments(&self, memory: Mapping, page_size: PageSize) -> dma::Result<Mapped> {
        let bytes = memory.bytes();
        let segment = page_size.bytes().max(backend::MIN_SEGMENT_BYTES);
        let mut mapped = Mapped { memory, segments: Vec::new(), segment_shift: segment.ilog2() };
        for offset in (0..bytes).step_by(segment) {
            let length = segment.min(bytes - offset);
            // SAFETY: the segment is inside the mapping, which lives until `unmap`. No reference to
            // it is used during DMA, because a queue owns a buffer for as long as the device may
            // access it.
            let address = unsafe {
                self.bus.map(mapped.memory.start().add(offset), length, page_size.bytes())
            };
            let Some(address) = address else {
                // SAFETY: we have just mapped these segments, and no device knows their addresses.
                unsafe { Backend::unmap(self, &mapped) }?;
                return Err(bus_is_full());
            };
            mapped.segments.push(address);
        }
        Ok(mapped)
    }

    fn table_iommu(&self) -> &TableIommu {
        let Some(Iommu::Table(iommu)) = self.bus.iommu() else {
            unreachable!("`mapper` has checked")
        };
        iommu
    }

    fn ring_iommu(&self) -> &RingIommu {
        let Some(Iommu::Ring(iommu)) = self.bus.iommu() else {
            unreachable!("`mapper` has checked")
        };
        iommu
    }
}

// SAFETY: each segment is mapped on the bus at the address that is returned for it.
unsafe impl Backend for EmulatedBackend {
    fn map(&self, bytes: usize, page_size: PageSize, node: Option<u32>) -> dma::Result<Mapped> {
        self.map_in_segments(self.obtain(bytes, page_size, node)?, page_size)
    }

    fn map_existing(&self, memory: Mapping) -> dma::Result<Mapped> {
        self.map_in_segments(memory, PageSize::Size4K)
    }

    unsafe fn unmap(&self, mapped: &Mapped) -> dma::Result<()> {
        for &address in &mapped.segments {
            // SAFETY: the caller owns `mapped`, whose segments we have mapped.
            unsafe { self.bus.unmap(address, 1 << mapped.segment_shift) };
        }
        Ok(())
    }

    fn obtain(
        &self,
        bytes: usize,
        _page_size: PageSize,
        _node: Option<u32>,
    ) -> dma::Result<Mapping> {
        backend::ordinary_memory(&Host::live(), bytes)
    }

    fn mapper(
        self: Arc<Self>,
        protection: Protection,
        depth: usize,
    ) -> dma::Result<Box<dyn Mapper>> {
        match (protection, self.bus.iommu()) {
            (Protection::Ring, Some(Iommu::Ring(_))) => {
                Ok(Box::new(RingMapper::new(self, depth).ok_or_else(bus_is_full)?))
            }
            (_, Some(Iommu::Table(_))) if protection != Protection::Ring => {
                Ok(Box::new(PagedMapper::new(self, protection)))
            }
            _ => Err(dma::Error::malformed(format!(
                "this bus has no IOMMU for {protection} protection"
            ))),
        }
    }
}

// SAFETY: each reserved range has a slot of the bus to itself, and the modelled IOMMU maps and
// unmaps as asked.
unsafe impl PageTables for EmulatedBackend {
    fn page_bytes(&self) -> usize {
        PAGE_BYTES
    }

    fn linear_allocator(&self) -> &LinearAllocator {
        &self.linear_allocator
    }

    fn reserve(&self, bytes: u64) -> io::Result<Iova> {
        let start = (bytes <= 2 * MAX_MAPPING_BYTES as u64).then(|| self.bus.reserve());
        start.flatten().ok_or(io::ErrorKind::AddrNotAvailable.into())
    }

    unsafe fn release(&self, range: Range<Iova>) {
        // SAFETY: the caller has reserved the range, and is done with it.
        unsafe { self.bus.release(range.start) };
    }

    unsafe fn map(&self, iova: Iova, memory: NonNull<[u8]>, access: Access) -> io::Result<()> {
        // SAFETY: the caller keeps the memory valid while it is mapped.
        unsafe {
            self.table_iommu().map(
                iova,
                memory.cast(),
                memory.len(),
                PAGE_BYTES,
                for_emulator(access),
            )
        };
        Ok(())
    }

    unsafe fn unmap(&self, range: Range<Iova>) -> io::Result<()> {
        // SAFETY: `retire` has the same safety requirements as this method, and our caller meets
        // them.
        unsafe { self.retire(range.clone()) };
        self.table_iommu().invalidate(range.start, (range.end - range.start) as usize);
        Ok(())
    }

    unsafe fn retire(&self, range: Range<Iova>) {
        // SAFETY: the caller has mapped the range.
        unsafe { self.table_iommu().unmap(range.start, (range.end - range.start) as usize) };
    }

    unsafe fn flush(&self, _ranges: &[Range<Iova>]) -> io::Result<()> {
        self.table_iommu().invalidate_all();
        Ok(())
    }
}
