#![allow(unsafe_code)]

use std::{
    fmt,
    mem::{self, ManuallyDrop},
    ops::{Deref, DerefMut, Range},
    ptr::NonNull,
    slice,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::{
    Iova, MemoryHold, PageSize,
    region::{Extent, Region},
    space::{Backend, Unmapped},
};

/// Identifies a DMA domain, so that a buffer is never handed to a device that cannot reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DomainId(u32);

impl DomainId {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed).try_into().expect("there are IDs left"))
    }

    /// The ID as a number. No other domain has the same number, and it is never zero.
    #[inline]
    pub fn number(self) -> u32 {
        self.0
    }
}

/// Memory that the devices of one [`Domain`](crate::Domain) can reach.
///
/// It derefs to the bytes of its *window*, which is the whole buffer until
/// [`set_window`](Self::set_window) narrows it. Transfers use the window too.
///
/// ```
/// // A program gets its domain from its device, as with `Drive::domain`.
/// let mut buffer = vroom_dma::Domain::without_devices().allocate(8192)?;
/// buffer[4096..].fill(1);
/// buffer.set_window(4096..4608);
/// assert_eq!(buffer[..], [1; 512]);
/// assert_eq!(buffer.capacity(), 8192);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
// The fields are boxed, so that handing a buffer to a queue and back moves only one word.
pub struct Buffer(ManuallyDrop<Box<Inner>>);

// Dropping passes the box by value to the helper `free`. Calling a function that took `&mut self`
// would force all code that handles a buffer to keep the buffer in memory instead of in a register.
impl Drop for Buffer {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn free(_: Box<Inner>) {}
        // SAFETY: the buffer is being dropped, so the box is never used again.
        free(unsafe { ManuallyDrop::take(&mut self.0) });
    }
}

struct Inner {
    window: NonNull<[u8]>,
    iova: Iova,
    contiguous_bytes: usize,
    domain: DomainId,
    /// The cached result of `domain_if_aligned`. This field and `pages_after_first` are computed
    /// when the address is set, so that the I/O path need not compute them.
    aligned_domain: u32,
    pages_after_first: usize,
    /// The offset of the buffer's window from the start of the mapped region.
    window_offset: usize,
    /// The byte range of the mapped region that this buffer owns.
    owned: Range<usize>,
    extent: Arc<Extent>,
    /// An extra reference to the memory while the buffer is lent to a device. Dropping the buffer
    /// leaks this reference, so the memory is never reused while it is still mapped.
    loan: Option<ManuallyDrop<Arc<Extent>>>,
    /// The values that `iova` and `contiguous_bytes` had before the buffer was lent to a device.
    address_before_loan: (Iova, usize),
    /// If this buffer is the first of a list, the other buffers of that list. None of them owns
    /// further buffers. See [`Buffer::chain`].
    chained: Vec<Buffer>,
    /// One more buffer of the list, which comes after the buffers in `chained`. See
    /// [`Buffer::attach`].
    attached: Option<Buffer>,
}

impl Inner {
    #[cold]
    fn add_to_chain(&mut self, buffer: Buffer) {
        self.chained.extend(buffer.unchain());
    }

    #[inline]
    fn set_address(&mut self, iova: Iova, contiguous_bytes: usize) {
        self.iova = iova;
        self.contiguous_bytes = contiguous_bytes;
        self.aligned_domain = if iova.is_multiple_of(4) { self.domain.number() } else { 0 };
        let page = PageSize::Size4K.bytes();
        self.pages_after_first = (iova as usize % page + self.window.len() - 1) / page;
    }
}

// SAFETY: like a `Box<[u8]>`, a buffer has exclusive ownership of its bytes.
unsafe impl Send for Buffer {}
// SAFETY: a shared reference to a buffer allows only reading, as with a `Box<[u8]>`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Splits `extent` into zeroed buffers of `bytes` bytes each. Their starts are `stride` bytes
    /// apart.
    pub(crate) fn cut(
        extent: Extent,
        domain: DomainId,
        stride: usize,
        bytes: usize,
    ) -> impl Iterator<Item = Self> {
        assert!(bytes <= stride);
        let extent = Arc::new(extent);
        (0..extent.range.len() / stride).map(move |index| {
            let start = extent.range.start + index * stride;
            let mut buffer = Self::over(extent.clone(), domain, start..start + bytes);
            buffer.fill(0);
            buffer
        })
    }

    /// Makes a buffer for the byte range `owned` of the extent's region. The range must lie inside
    /// `extent`, and must not overlap any other buffer.
    pub(crate) fn over(extent: Arc<Extent>, domain: DomainId, owned: Range<usize>) -> Self {
        let mut buffer = Self(ManuallyDrop::new(Box::new(Inner {
            window: NonNull::slice_from_raw_parts(NonNull::dangling(), 0),
            iova: 0,
            contiguous_bytes: 0,
            domain,
            aligned_domain: 0,
            pages_after_first: 0,
            window_offset: owned.start,
            owned,
            extent,
            loan: None,
            address_before_loan: (0, 0),
            chained: Vec::new(),
            attached: None,
        })));
        buffer.reset_window();
        buffer
    }

    fn reset_window(&mut self) {
        self.set_window(0..self.capacity());
    }

    /// Splits the buffer in two without copying, and returns the second part. That part starts at
    /// byte `at` of the whole buffer, regardless of the window. Each part's window is reset to the
    /// whole part. The memory is freed when the last part is dropped.
    ///
    /// # Panics
    /// If either of the two parts would be empty.
    pub fn split_off(&mut self, at: usize) -> Self {
        assert!(
            (1..self.capacity()).contains(&at),
            "cannot split {} bytes at {at}",
            self.capacity()
        );
        let Range { start, end } = self.0.owned;
        self.0.owned.end = start + at;
        self.reset_window();
        Self::over(self.0.extent.clone(), self.0.domain, start + at..end)
    }

    /// Joins `next` onto the end of this buffer, which undoes [`split_off`](Self::split_off).
    /// Returns `Err(next)` if `next` does not directly follow this buffer in memory.
    pub fn unsplit(&mut self, mut next: Self) -> Result<(), Self> {
        if !Arc::ptr_eq(&self.0.extent, &next.0.extent) || self.0.owned.end != next.0.owned.start {
            return Err(next);
        }
        self.0.owned.end = next.0.owned.end;
        self.inherit_chain(&mut next);
        self.reset_window();
        Ok(())
    }

    /// Packs a list of buffers into the first buffer, which then owns the others, and returns that
    /// buffer. A list can thus be passed wherever a single buffer is expected. The window still
    /// covers only the first buffer.
    pub fn chain(mut buffers: Vec<Self>) -> Option<Self> {
        if buffers.iter().any(Self::is_chain) {
            buffers = buffers.into_iter().flat_map(Self::unchain).collect();
        }
        let mut first = (!buffers.is_empty()).then(|| buffers.remove(0))?;
        first.0.chained = buffers;
        Some(first)
    }

    /// Appends `last` to the list of buffers that this buffer owns. This needs no allocation.
    #[inline]
    pub fn attach(&mut self, last: Self) {
        if let Some(earlier) = self.0.attached.replace(last) {
            self.0.add_to_chain(earlier);
        }
    }

    /// Undoes the latest [`attach`](Self::attach).
    #[inline]
    pub fn take_attached(&mut self) -> Option<Self> {
        self.0.attached.take()
    }

    /// Whether this buffer owns others, as a result of [`chain`](Self::chain) or
    /// [`attach`](Self::attach).
    #[inline]
    pub fn is_chain(&self) -> bool {
        !self.0.chained.is_empty() || self.0.attached.is_some()
    }

    /// Unpacks a chain into a list: this buffer, and then every buffer that it owns, in order. No
    /// buffer in the result owns another.
    pub fn unchain(mut self) -> Vec<Self> {
        let mut buffers = mem::take(&mut self.0.chained);
        match self.take_attached() {
            Some(last) if last.is_chain() => buffers.extend(last.unchain()),
            last => buffers.extend(last),
        }
        buffers.insert(0, self);
        buffers
    }

    /// Takes over the buffers that `other` owns.
    fn inherit_chain(&mut self, other: &mut Self) {
        if other.is_chain() {
            let earlier = self.take_attached();
            for buffer in earlier.into_iter().chain(other.0.chained.drain(..)) {
                self.0.add_to_chain(buffer);
            }
            self.0.attached = other.take_attached();
        }
    }

    /// Makes the buffer read-only, so that several writes can use it at once.
    pub fn into_shared(self) -> SharedBuffer {
        SharedBuffer(Arc::new(self))
    }

    /// Allocates a zeroed buffer that no device can reach, because its domain has no devices.
    fn unreachable(bytes: usize) -> Self {
        let space = Arc::new(Unmapped(None));
        let whole_pages = bytes.next_multiple_of(4096);
        let mapped = space.map(whole_pages, PageSize::Size4K, None).expect("out of memory");
        let extent = Region::new(space, mapped).carve(whole_pages, 1).expect("it was made to fit");
        Self::cut(extent, DomainId::new(), whole_pages, bytes).next().expect("it was made to fit")
    }

    /// The size of the whole buffer.
    pub fn capacity(&self) -> usize {
        self.0.owned.len()
    }

    /// Sets the window: the byte range of the buffer that it derefs to and that transfers use.
    ///
    /// # Panics
    /// If `window` is empty or reaches beyond the capacity.
    pub fn set_window(&mut self, window: Range<usize>) {
        assert!(!window.is_empty() && window.end <= self.capacity(), "bad window {window:?}");
        let inner = &mut **self.0;
        let region = &inner.extent.region;
        inner.window_offset = inner.owned.start + window.start;
        // SAFETY: the window is inside the buffer, and so inside the region's mapping.
        let start = unsafe { region.mapped().memory.start().add(inner.window_offset) };
        inner.window = NonNull::slice_from_raw_parts(start, window.len());
        let (iova, contiguous_bytes) = region.translate(inner.window_offset);
        inner.set_address(iova, contiguous_bytes);
    }

    /// The [number](DomainId::number) of the buffer's domain, or zero if the window is not aligned
    /// to four bytes. A driver can then check the domain and the alignment with one comparison.
    #[inline]
    pub fn domain_if_aligned(&self) -> u32 {
        self.0.aligned_domain
    }

    /// How many 4 KiB pages the window touches, beyond the one in which it starts.
    #[inline]
    pub fn pages_after_first(&self) -> usize {
        self.0.pages_after_first
    }

    /// Whether the buffer's window is contiguous in the device's address space.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.0.contiguous_bytes >= self.len()
    }

    /// The domain that the buffer belongs to.
    #[inline]
    pub fn domain(&self) -> DomainId {
        self.0.domain
    }

    /// The device's address for the start of the window.
    #[inline]
    pub fn iova(&self) -> Iova {
        self.0.iova
    }

    /// The device's address for `offset` in the window, and how many bytes from there on are
    /// contiguous for the device. Contiguity can end only at a page boundary.
    #[inline]
    pub fn translate(&self, offset: usize) -> (Iova, usize) {
        let inner = &**self.0;
        if offset < inner.contiguous_bytes {
            (inner.iova + offset as u64, inner.contiguous_bytes - offset)
        } else {
            inner.extent.region.translate(inner.window_offset + offset)
        }
    }

    pub(crate) fn begin_loan(&mut self, iova: Iova) {
        let inner = &mut **self.0;
        inner.address_before_loan = (inner.iova, inner.contiguous_bytes);
        // Recompute every field that depends on the device address, because with the ring IOMMU
        // even the address's offset within a page changes.
        inner.set_address(iova, usize::MAX >> 1);
        inner.loan = Some(ManuallyDrop::new(inner.extent.clone()));
    }

    /// Takes the extra reference that keeps the memory alive while the buffer is lent to a device.
    /// Until the memory is unmapped, the caller must either keep that reference or leak the buffer.
    pub(crate) fn take_loan(&mut self) -> MemoryHold {
        let extent = ManuallyDrop::into_inner(self.0.loan.take().expect("the buffer is lent"));
        MemoryHold { _owner: extent }
    }

    pub(crate) fn end_loan(&mut self) {
        let inner = &mut **self.0;
        let (iova, contiguous_bytes) = inner.address_before_loan;
        inner.set_address(iova, contiguous_bytes);
    }

    /// The byte range of the buffer that it derefs to and that transfers use.
    pub fn window(&self) -> Range<usize> {
        let start = self.0.window_offset - self.0.owned.start;
        start..start + self.len()
    }

    /// Copies the content to memory that no device can reach, and leaks the old memory. Use this
    /// for a buffer that a device may still access. Afterwards the buffer belongs to no device's
    /// domain.
    pub fn detach(&mut self) {
        let window = self.window();
        let mut safe = Self::unreachable(self.capacity());
        self.reset_window();
        for (offset, byte) in safe.iter_mut().enumerate() {
            // SAFETY: the offset is inside the buffer, and the read is volatile because a device
            // may be writing at the same time.
            *byte = unsafe { self.as_raw().add(offset).read_volatile() };
        }
        safe.set_window(window);
        safe.inherit_chain(self);
        mem::forget(mem::replace(self, safe));
    }

    /// Returns a guard that keeps the buffer's memory from being reused until the guard is dropped.
    /// Use this if foreign code has pointers that outlive the buffer.
    pub fn hold_memory(&self) -> MemoryHold {
        MemoryHold { _owner: self.0.extent.clone() }
    }

    /// A raw pointer to the start of the window. Use it for memory that a device or foreign code
    /// accesses at the same time as the caller.
    #[inline]
    pub fn as_raw(&self) -> NonNull<u8> {
        self.0.window.cast()
    }
}

/// A read-only [`Buffer`]. Its clones refer to the same memory.
#[derive(Clone, Debug)]
pub struct SharedBuffer(Arc<Buffer>);

impl SharedBuffer {
    /// A read-only view of the buffer.
    #[inline]
    pub fn as_buffer(&self) -> &Buffer {
        &self.0
    }

    /// Makes the buffer writable again. This fails while a clone exists, such as the one in a write
    /// that has not completed.
    pub fn into_buffer(self) -> Result<Buffer, Self> {
        Arc::try_unwrap(self.0).map_err(Self)
    }
}

impl Deref for SharedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the buffer's `extent` keeps the window's memory mapped, and no other buffer
        // overlaps the window.
        unsafe { slice::from_raw_parts(self.as_raw().as_ptr(), self.0.window.len()) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the extent keeps the window mapped, no other buffer overlaps it, and the borrow
        // is exclusive.
        unsafe { self.0.window.as_mut() }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes at {:#x})", self.0.window.len(), self.0.iova)
    }
}
