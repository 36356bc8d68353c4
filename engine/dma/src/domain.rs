use std::{
    ops::DerefMut,
    sync::{Arc, Mutex, OnceLock, Weak},
};

use crate::{
    Buffer, DomainId, Error, Lender, Mapping, PageSize, Problem, Result,
    protection::Protection,
    region::{Extent, Region},
    space::{Backend, MIN_SEGMENT_BYTES, Unmapped},
};

const SMALL_PAGE: usize = PageSize::Size4K.bytes();
/// Small allocations share regions of at least this size, because mappings are a limited resource.
const MIN_REGION_BYTES: usize = 256 << 10;
const MAX_ALLOCATION_BYTES: usize = 1 << 46;

/// One DMA address space, which any number of devices can share.
///
/// Memory is mapped when it is first needed, and unmapped when its last buffer is dropped.
#[derive(Clone)]
pub struct Domain {
    shared: Arc<Shared>,
    node: Option<u32>,
}

struct Shared {
    id: DomainId,
    backend: Arc<dyn Backend>,
    page_size: PageSize,
    regions_by_node: Mutex<Vec<(Option<u32>, Weak<Region>)>>,
    unmapped: OnceLock<Domain>,
}

impl Domain {
    /// Makes a domain whose memory consists of pages of `page_size`.
    pub fn new(backend: Arc<dyn Backend>, page_size: PageSize) -> Self {
        let shared = Shared {
            id: DomainId::new(),
            backend,
            page_size,
            regions_by_node: Mutex::default(),
            unmapped: OnceLock::new(),
        };
        Self { shared: Arc::new(shared), node: None }
    }

    /// A domain of ordinary memory that no device can reach.
    pub fn without_devices() -> Self {
        Self::new(Arc::new(Unmapped(None)), PageSize::Size4K)
    }

    /// Returns a handle to the same domain that allocates memory on NUMA node `node`.
    pub fn on_node(&self, node: Option<u32>) -> Self {
        Self { shared: self.shared.clone(), node }
    }

    /// Returns the domain from which to allocate buffers for `protection`. In every mode except
    /// `Protection::Static`, those buffers have no device address until a [`Lender`] maps them.
    pub fn for_buffers(&self, protection: Protection) -> Self {
        let Shared { backend, page_size, unmapped, .. } = &*self.shared;
        let make = || Self::new(Arc::new(Unmapped(Some(backend.clone()))), *page_size);
        match protection {
            Protection::Static => self.clone(),
            _ => unmapped.get_or_init(make).on_node(self.node),
        }
    }

    /// Fails if this domain's backend does not support the protection mode.
    pub fn ensure_supports(&self, protection: Protection) -> Result<()> {
        self.new_lender(protection, 1).map(drop)
    }

    /// Creates a `Lender`, with which one thread can have up to `depth` buffers mapped at once.
    /// Returns `None` for `Protection::Static`, which needs no lender.
    ///
    /// # Safety
    /// The lender may be given only buffers from [`for_buffers`](Self::for_buffers). It may take
    /// back only buffers that it has lent.
    #[allow(unsafe_code)]
    pub unsafe fn lender(&self, protection: Protection, depth: usize) -> Result<Option<Lender>> {
        self.new_lender(protection, depth)
    }

    fn new_lender(&self, protection: Protection, depth: usize) -> Result<Option<Lender>> {
        let mapper = || self.shared.backend.clone().mapper(protection, depth).map(Lender::new);
        (protection != Protection::Static).then(mapper).transpose()
    }

    /// Whether this domain gets its memory from `backend`.
    pub fn is_of<B: Backend>(&self, backend: &Arc<B>) -> bool {
        std::ptr::addr_eq(Arc::as_ptr(&self.shared.backend), Arc::as_ptr(backend))
    }

    /// The domain's ID.
    pub fn id(&self) -> DomainId {
        self.shared.id
    }

    /// The size of the domain's pages.
    pub fn page_size(&self) -> PageSize {
        self.shared.page_size
    }

    /// Allocates a zeroed buffer that starts on a 4 KiB boundary. A buffer of up to 2 MiB is
    /// contiguous in the device's address space.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Ok(self.allocate_many(1, bytes)?.remove(0))
    }

    /// Allocates `count` zeroed buffers, packed together. Buffers smaller than 4 KiB share pages,
    /// and larger ones each start on a page boundary.
    pub fn allocate_many(&self, count: usize, bytes: usize) -> Result<Vec<Buffer>> {
        let stride = match bytes {
            ..SMALL_PAGE => Some(bytes.next_power_of_two().max(64)),
            _ => bytes.checked_next_multiple_of(SMALL_PAGE),
        };
        let total = stride.and_then(|stride| stride.checked_mul(count));
        let (Some(stride), Some(total @ 1..=MAX_ALLOCATION_BYTES), 1..) = (stride, total, bytes)
        else {
            return Err(Error::malformed(format!(
                "cannot allocate {count} buffers of {bytes} bytes; ask for 1 byte to 64 TiB"
            )));
        };
        let extent = self.carve(total.next_multiple_of(SMALL_PAGE))?;
        Ok(Buffer::cut(extent, self.id(), stride, bytes).take(count).collect())
    }

    /// Turns the program's own memory, such as shared memory, into a buffer with the same content.
    /// The memory is pinned. `memory` is dropped once the buffer, and every part that was split off
    /// it, has been dropped.
    ///
    /// The memory must start and end on a page boundary, because an IOMMU maps whole pages.
    pub fn register(
        &self,
        memory: impl DerefMut<Target = [u8]> + Send + 'static,
    ) -> Result<Buffer> {
        let memory = Mapping::of_owner(memory);
        let start = memory.start().addr().get();
        let bytes = memory.bytes();
        if bytes == 0 || !(start | bytes).is_multiple_of(rustix::param::page_size()) {
            let cause = "the memory must start and end on a page";
            return Err(Error::Invalid(Problem::new(
                cause,
                "get it from mmap, or allocate a buffer",
            )));
        }
        let backend = &self.shared.backend;
        let region = Region::new(backend.clone(), backend.map_existing(memory)?);
        let extent = region.carve(bytes, 1).expect("the region is new");
        Ok(Buffer::over(Arc::new(extent), self.id(), 0..bytes))
    }

    fn carve(&self, bytes: usize) -> Result<Extent> {
        // Align the allocation to its size, so that it lies within one segment (a range that is
        // contiguous for the device) unless it is too large for that.
        let alignment = bytes.next_power_of_two().min(MIN_SEGMENT_BYTES);
        let Shared { backend, page_size, regions_by_node, .. } = &*self.shared;
        let mut regions = regions_by_node.lock().unwrap();
        let mut nearby = regions.iter().rev().filter(|(node, _)| *node == self.node);
        if let Some(extent) = nearby.find_map(|(_, old)| old.upgrade()?.carve(bytes, alignment)) {
            return Ok(extent);
        }

        let page = page_size.bytes().max(rustix::param::page_size());
        let region_bytes = bytes.max(MIN_REGION_BYTES).next_multiple_of(page);
        let mapped = backend.map(region_bytes, *page_size, self.node)?;
        let region = Region::new(backend.clone(), mapped);
        regions.retain(|(_, old)| old.strong_count() > 0);
        regions.push((self.node, Arc::downgrade(&region)));
        Ok(region.carve(bytes, alignment).expect("the region was made to fit"))
    }
}
