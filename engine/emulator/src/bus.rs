//! The path from a controller to host memory.

#![allow(unsafe_code)]

use std::{
    ptr::{self, NonNull},
    sync::{
        Mutex, RwLock, RwLockReadGuard,
        atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering},
    },
};

use crate::{
    Access,
    iommu::{Iommu, IommuConfig},
    window::{OpenWindows, Window, Windows},
};

/// The number of address bits within one slot. The bus's 48-bit address space is divided into slots
/// of 4 GiB, and each mapping gets a slot to itself.
const SLOT_SHIFT: u32 = 32;
const SLOTS: usize = 1 << 16;
/// The distance between successively allocated slots. It is odd, so every slot is visited before
/// one is reused.
const SLOT_STEP: usize = 40_503;
/// The number of gates. A gate is a read-write lock that is held during DMA, so that `unmap` can
/// wait for DMA to end. There are several gates, so that queues need not share a cache line.
const GATES: usize = 16;

/// An address space that any number of emulators can share.
///
/// Bus addresses are scattered, and never equal the CPU's addresses. So a driver causes a DMA fault
/// if it assumes that two mappings are adjacent, or if it uses a mapping after unmapping it.
pub struct Bus {
    /// The host address and length of the mapping in each 4 GiB slot of bus addresses. This is used
    /// only if the bus has no IOMMU.
    slots: Box<[[AtomicUsize; 2]; SLOTS]>,
    allocator: Mutex<SlotAllocator>,
    /// The memory whose bus addresses the host has chosen. This too is used only without an IOMMU.
    windows: RwLock<Windows>,
    /// Each DMA access holds one of these locks for reading.
    gates: [Gate; GATES],
    requesters: AtomicUsize,
    iommu: Option<Iommu>,
}

#[derive(Default)]
#[repr(align(128))]
struct Gate(RwLock<()>);

struct SlotAllocator {
    is_taken: Vec<bool>,
    last: usize,
}

impl Bus {
    /// A bus with nothing mapped. If `iommu` is given, every access is translated by that IOMMU.
    pub fn new(iommu: Option<IommuConfig>) -> Self {
        let slots: Box<[_]> = (0..SLOTS).map(|_| Default::default()).collect();
        Self {
            slots: slots.try_into().expect("there are that many"),
            allocator: Mutex::new(SlotAllocator { is_taken: vec![false; SLOTS], last: 0 }),
            windows: RwLock::default(),
            gates: Default::default(),
            requesters: 0.into(),
            iommu: iommu.map(Iommu::new),
        }
    }

    /// The bus's IOMMU, if it has one.
    pub fn iommu(&self) -> Option<&Iommu> {
        self.iommu.as_ref()
    }

    /// Reserves 4 GiB of addresses, and returns the first of them. Returns `None` if all 65,535
    /// ranges are taken.
    pub fn reserve(&self) -> Option<u64> {
        let allocator = &mut *self.allocator.lock().unwrap();
        let mut candidates = (1..=SLOTS).map(|step| (allocator.last + step * SLOT_STEP) % SLOTS);
        allocator.last = candidates.find(|&slot| slot != 0 && !allocator.is_taken[slot])?;
        allocator.is_taken[allocator.last] = true;
        Some((allocator.last as u64) << SLOT_SHIFT)
    }

    /// Frees a range that `reserve` returned.
    ///
    /// # Safety
    /// The caller must own the range, and must not give its addresses to a device any more.
    pub unsafe fn release(&self, address: u64) {
        self.allocator.lock().unwrap().is_taken[(address >> SLOT_SHIFT) as usize] = false;
    }

    /// Maps up to 1 GiB of memory in pages of `page_bytes`, and returns its bus address. Returns
    /// `None` if the bus has run out of addresses.
    ///
    /// # Safety
    /// The memory must be aligned to 4 KiB, and stay valid until it is unmapped. While a controller
    /// may access a part of it, no Rust reference to that part may be used.
    pub unsafe fn map(&self, start: NonNull<u8>, bytes: usize, page_bytes: usize) -> Option<u64> {
        assert!((1..=1 << 30).contains(&bytes));
        let host = start.as_ptr().expose_provenance();
        match &self.iommu {
            Some(Iommu::Ring(iommu)) => iommu.map_for_long(host, bytes),
            Some(Iommu::Table(iommu)) => {
                let address = self.reserve()?;
                // SAFETY: the IOMMU's `map` has the same safety requirements as this function.
                unsafe { iommu.map(address, start, bytes, page_bytes, Access::Both) };
                Some(address)
            }
            None => {
                let address = self.reserve()?;
                let slot = &self.slots[(address >> SLOT_SHIFT) as usize];
                slot[0].store(host, Ordering::Relaxed);
                slot[1].store(bytes, Ordering::Release);
                Some(address)
            }
        }
    }

    /// Removes a mapping that `map` made, and waits until any DMA that is under way has ended.
    ///
    /// # Safety
    /// The caller must own the mapping. Otherwise the bus address could be reused for other memory
    /// while the real owner still passes that address to a device.
    pub unsafe fn unmap(&self, address: u64, bytes: usize) {
        match &self.iommu {
            Some(Iommu::Ring(iommu)) => iommu.unmap_for_long(address),
            Some(Iommu::Table(iommu)) => {
                // SAFETY: the caller owns the mapping.
                unsafe { iommu.unmap(address, bytes) };
                iommu.invalidate_all();
            }
            None => self.slots[(address >> SLOT_SHIFT) as usize][1].store(0, Ordering::Release),
        }
        self.wait_for_dma();
        if !matches!(self.iommu, Some(Iommu::Ring(_))) {
            // SAFETY: the range was reserved for the mapping that is now gone.
            unsafe { self.release(address) };
        }
    }

    /// Maps memory at bus addresses that the host has chosen.
    ///
    /// # Safety
    /// The memory must meet the conditions of [`map`](Self::map). The window must consist of whole
    /// pages of 4 KiB, and overlap no other mapping.
    ///
    /// # Panics
    /// If the bus has the ring IOMMU, which chooses all addresses itself.
    pub unsafe fn map_window(&self, window: Window) {
        match &self.iommu {
            None => self.windows.write().unwrap().insert(window),
            Some(Iommu::Table(iommu)) => {
                let start = NonNull::new(ptr::with_exposed_provenance_mut(window.start));
                let start = start.expect("the memory is valid");
                let access = if window.is_writable { Access::Both } else { Access::Read };
                // SAFETY: the IOMMU's `map` has the same safety requirements as this function.
                unsafe { iommu.map(window.address, start, window.bytes as usize, 4096, access) };
            }
            Some(Iommu::Ring(_)) => panic!("the ring IOMMU chooses all addresses itself"),
        }
    }

    /// Removes a window, and waits until any DMA that is under way has ended.
    ///
    /// # Safety
    /// The caller must have mapped the window.
    pub unsafe fn unmap_window(&self, window: Window) {
        if let Some(Iommu::Table(iommu)) = &self.iommu {
            // SAFETY: the caller owns the mapping.
            unsafe { iommu.unmap(window.address, window.bytes as usize) };
            iommu.invalidate_all();
        }
        self.windows.write().unwrap().remove(window.address);
        self.wait_for_dma();
    }

    fn wait_for_dma(&self) {
        self.gates.iter().for_each(|gate| drop(gate.0.write()));
    }

    #[inline]
    pub(crate) fn open_windows(&self) -> OpenWindows<'_> {
        OpenWindows::new(self.windows.read().unwrap())
    }

    #[cold]
    fn locate_in_window(&self, address: u64, bytes: usize, access: Access) -> Option<usize> {
        self.windows.read().unwrap().locate(address, bytes, access)
    }

    /// Returns the number of the first gate (a lock held during DMA) that a new device is to use.
    /// Devices start at different gates, so that their queues seldom share a gate.
    pub(crate) fn add_requester(&self) -> usize {
        self.requesters.fetch_add(5, Ordering::Relaxed)
    }

    /// Begins DMA by taking the read lock of gate number `gate`. Call this before taking any other
    /// lock: otherwise a waiting `unmap` can deadlock two threads that do DMA.
    #[inline]
    pub(crate) fn dma(&self, gate: usize) -> Dma<'_> {
        Dma {
            bus: self,
            slots: &self.slots,
            iommu: self.iommu(),
            _gate: self.gates[gate % GATES].0.read().unwrap(),
        }
    }
}

/// The error for a DMA access that is not allowed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DmaFault {
    pub address: u64,
}

/// A guard through which a device accesses mapped memory. No mapping is removed while the guard
/// exists. With an IOMMU, a single access must not cross a page boundary.
pub(crate) struct Dma<'a> {
    bus: &'a Bus,
    slots: &'a [[AtomicUsize; 2]; SLOTS],
    iommu: Option<&'a Iommu>,
    _gate: RwLockReadGuard<'a, ()>,
}

/// A guard through which the fast path reaches memory that is mapped without an IOMMU. No mapping
/// is removed while the guard exists.
pub(crate) trait DirectMemory {
    /// Translates the range of `bytes` at bus address `address` to a host address.
    fn locate_directly(&self, address: u64, bytes: usize) -> Option<usize>;

    #[inline(always)]
    fn is_mapped_directly(&self, address: u64, bytes: usize) -> bool {
        self.locate_directly(address, bytes).is_some()
    }

    /// Starts fetching commands that are about to be read, if another CPU has written them.
    #[inline(always)]
    fn prefetch(&self, _commands: &[[AtomicU64; 8]]) {}

    /// Like [`Dma::shared`].
    #[inline(always)]
    fn shared_directly(&self, address: u64, bytes: usize) -> Option<&[AtomicU64]> {
        let start = ptr::with_exposed_provenance(self.locate_directly(address & !7, bytes)?);
        // SAFETY: the range is mapped and aligned, and it stays mapped while `self` exists.
        Some(unsafe { std::slice::from_raw_parts(start, bytes / 8) })
    }
}

impl DirectMemory for OpenWindows<'_> {
    #[inline(always)]
    fn locate_directly(&self, address: u64, bytes: usize) -> Option<usize> {
        self.locate(address, bytes)
    }

    /// Reading all commands first lets their cache misses overlap.
    #[inline(always)]
    fn prefetch(&self, commands: &[[AtomicU64; 8]]) {
        for command in commands {
            command[0].load(Ordering::Relaxed);
        }
    }
}

impl DirectMemory for Dma<'_> {
    #[inline(always)]
    fn locate_directly(&self, address: u64, bytes: usize) -> Option<usize> {
        let offset = address as u32 as usize;
        let [start, length] = self.slots.get((address >> SLOT_SHIFT) as usize)?;
        (offset + bytes <= length.load(Ordering::Acquire))
            .then(|| start.load(Ordering::Relaxed) + offset)
    }

    /// This leaves out the load of the mapping's start, which the compiler may not remove.
    #[inline(always)]
    fn is_mapped_directly(&self, address: u64, bytes: usize) -> bool {
        let slot = self.slots.get((address >> SLOT_SHIFT) as usize);
        slot.is_some_and(|[_, length]| {
            address as u32 as usize + bytes <= length.load(Ordering::Acquire)
        })
    }
}

impl Dma<'_> {
    #[inline(always)]
    fn locate(&self, address: u64, bytes: usize, access: Access) -> Result<*mut u8, DmaFault> {
        let host = match self.iommu {
            Some(iommu) => iommu.translate(address, bytes, access),
            None => (self.locate_directly(address, bytes))
                .or_else(|| self.bus.locate_in_window(address, bytes, access)),
        };
        host.map(ptr::with_exposed_provenance_mut).ok_or(DmaFault { address })
    }

    #[inline(always)]
    pub fn check(&self, address: u64, bytes: usize, access: Access) -> Result<(), DmaFault> {
        self.locate(address, bytes, access).map(drop)
    }

    #[inline(always)]
    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<(), DmaFault> {
        let source = self.locate(address, into.len(), Access::Read)?;
        // SAFETY: the range is mapped, and the caller of `map` has promised not to use it
        // meanwhile.
        unsafe { ptr::copy_nonoverlapping(source, into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    #[inline]
    pub fn write(&self, address: u64, data: &[u8]) -> Result<(), DmaFault> {
        let target = self.locate(address, data.len(), Access::Write)?;
        // SAFETY: the range is mapped, and the caller of `map` has promised not to use it
        // meanwhile.
        unsafe { ptr::copy_nonoverlapping(data.as_ptr(), target, data.len()) };
        Ok(())
    }

    /// Returns a range of mapped memory as a slice of atomics. Use it for memory that the host
    /// accesses at the same time, such as a ring. With an IOMMU, the range must lie in one page.
    #[inline(always)]
    pub fn shared(
        &self,
        address: u64,
        bytes: usize,
        access: Access,
    ) -> Result<&[AtomicU64], DmaFault> {
        let start = self.locate(address & !7, bytes, access)?;
        // SAFETY: the range is mapped and aligned, and it stays mapped while `self` holds the bus's
        // DMA lock.
        Ok(unsafe { std::slice::from_raw_parts(start.cast(), bytes / 8) })
    }

    /// Returns the dword at bus address `address` as an atomic, because the host accesses it at the
    /// same time.
    pub fn dword(&self, address: u64, access: Access) -> Result<&AtomicU32, DmaFault> {
        let start = self.locate(address & !3, 4, access)?;
        // SAFETY: the range is mapped and aligned, and it stays mapped while `self` holds the bus's
        // DMA lock.
        Ok(unsafe { &*start.cast() })
    }

    pub fn is_translated(&self) -> bool {
        self.iommu.is_some()
    }
}
