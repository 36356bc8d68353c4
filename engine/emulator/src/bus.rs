//! The path from a controller to host memory.
#![allow(unsafe_code)]

use std::{
    ptr::{self, NonNull},
    sync::{
        RwLock, RwLockReadGuard,
        atomic::{AtomicU32, Ordering},
    },
};

/// Each mapping has a 4 GiB slot of a 48-bit address space to itself.
const SLOT_SHIFT: u32 = 32;
const SLOTS: usize = 1 << 16;
/// Odd, so that stepping by it visits every slot before it reuses one.
const SLOT_STEP: usize = 40_503;

/// An address space that any number of emulators can share.
///
/// Its addresses are scattered and never those of the CPU, so a driver that assumes two mappings
/// to be adjacent, or uses one after unmapping it, faults.
pub struct Bus(RwLock<Table>);

struct Table {
    /// The host address and length of each slot's mapping; a length of 0 for none.
    slots: Vec<(usize, usize)>,
    last_slot: usize,
}

impl Default for Bus {
    fn default() -> Self {
        Self(RwLock::new(Table { slots: vec![(0, 0); SLOTS], last_slot: 0 }))
    }
}

impl Bus {
    /// Maps up to 2 GiB, and returns its bus address, or none if 65,535 mappings exist.
    ///
    /// # Safety
    /// The memory must be aligned to 4 KiB and stay valid until it is unmapped. While a controller
    /// has been told to use a part of it, no reference to that part may be used.
    pub unsafe fn map(&self, start: NonNull<u8>, bytes: usize) -> Option<u64> {
        assert!((1..=1 << (SLOT_SHIFT - 1)).contains(&bytes));
        let mut table = self.0.write().unwrap();
        let mut candidates = (1..=SLOTS).map(|step| (table.last_slot + step * SLOT_STEP) % SLOTS);
        let slot = candidates.find(|&slot| slot != 0 && table.slots[slot].1 == 0)?;
        table.slots[slot] = (start.as_ptr().expose_provenance(), bytes);
        table.last_slot = slot;
        Some((slot as u64) << SLOT_SHIFT)
    }

    /// Removes the mapping at `address`, once the DMA that is under way has ended.
    pub fn unmap(&self, address: u64) {
        if let Some(slot) = self.0.write().unwrap().slots.get_mut((address >> SLOT_SHIFT) as usize)
        {
            *slot = (0, 0);
        }
    }

    /// Take this before any other lock, or a waiting `map` can deadlock two readers.
    pub(crate) fn dma(&self) -> Dma<'_> {
        Dma(self.0.read().unwrap())
    }
}

/// An access outside every mapping.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DmaFault {
    pub address: u64,
}

/// Access to mapped memory, which stays mapped while this lives.
pub(crate) struct Dma<'a>(RwLockReadGuard<'a, Table>);

impl Dma<'_> {
    #[inline]
    fn locate(&self, address: u64, bytes: usize) -> Result<*mut u8, DmaFault> {
        let offset = address as u32 as usize;
        match self.0.slots.get((address >> SLOT_SHIFT) as usize) {
            Some(&(start, length)) if offset + bytes <= length => {
                Ok(ptr::with_exposed_provenance_mut(start + offset))
            }
            _ => Err(DmaFault { address }),
        }
    }

    #[inline]
    pub fn check(&self, address: u64, bytes: usize) -> Result<(), DmaFault> {
        self.locate(address, bytes).map(drop)
    }

    #[inline]
    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<(), DmaFault> {
        let source = self.locate(address, into.len())?;
        // SAFETY: the range is mapped, and `map`'s contract leaves it to us.
        unsafe { ptr::copy_nonoverlapping(source, into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    #[inline]
    pub fn write(&self, address: u64, data: &[u8]) -> Result<(), DmaFault> {
        let target = self.locate(address, data.len())?;
        // SAFETY: as in `read`.
        unsafe { ptr::copy_nonoverlapping(data.as_ptr(), target, data.len()) };
        Ok(())
    }

    /// Writes the dword that the host polls, after everything written before it.
    #[inline]
    pub fn publish(&self, address: u64, dword: u32) -> Result<(), DmaFault> {
        let target = self.locate(address & !3, 4)?;
        // SAFETY: as in `read`; the address is aligned, and the host reads it atomically.
        unsafe { AtomicU32::from_ptr(target.cast()) }.store(dword.to_le(), Ordering::Release);
        Ok(())
    }
}
