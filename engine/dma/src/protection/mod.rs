//! Protection modes, which keep a buffer mapped only while a device works on it.

#![allow(unsafe_code)]

mod linear;
mod paged;

use std::{fmt, io, ptr::NonNull, str::FromStr};

use crate::{Error, Iova, MemoryHold, Result};

pub use self::{
    linear::LinearAllocator,
    paged::{PageTables, PagedMapper},
};

/// How long a device can reach a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protection {
    /// The buffer is mapped for as long as it exists.
    #[default]
    Static,
    /// The buffer is mapped for one I/O, and only in that I/O's direction.
    Strict,
    /// The buffer is mapped for one I/O. Afterwards the device can still reach it until 250
    /// unmappings have accumulated and are flushed together.
    Deferred,
    /// Only the buffer's bytes, rather than whole pages, are mapped for one I/O. The device can
    /// reach them until the current burst of completions ends. This needs the ring IOMMU, which
    /// only the emulator has.
    Ring,
    /// As `Strict`, with addresses from the [`LinearAllocator`].
    StrictLinear,
    /// As `Deferred`, with addresses from the [`LinearAllocator`].
    DeferredLinear,
}

impl Protection {
    /// Every mode.
    pub const ALL: [Self; 6] = [
        Self::Static,
        Self::Strict,
        Self::Deferred,
        Self::Ring,
        Self::StrictLinear,
        Self::DeferredLinear,
    ];
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Static => "static",
            Self::Strict => "strict",
            Self::Deferred => "deferred",
            Self::Ring => "ring",
            Self::StrictLinear => "strict_linear",
            Self::DeferredLinear => "deferred_linear",
        })
    }
}

impl FromStr for Protection {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = |mode: &Self| mode.to_string().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            Error::malformed(format!(
                "{text:?} is not a protection mode; use static, strict, deferred, ring, \
                 strict_linear or deferred_linear"
            ))
        })
    }
}

/// What a device may do to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The device may read the memory.
    Read,
    /// The device may write the memory.
    Write,
    /// The device may read and write the memory.
    Both,
}

impl Access {
    /// Converts this access to a kernel interface's flags. `read` and `write` are that interface's
    /// flags for read and write permission.
    pub(crate) fn flags(self, read: u32, write: u32) -> u32 {
        match self {
            Self::Read => read,
            Self::Write => write,
            Self::Both => read | write,
        }
    }
}

/// Maps and unmaps one thread's buffers, according to one protection mode.
///
/// # Safety
/// The IOVA that `map` returns must refer to the given memory, as one contiguous range, until
/// `unmap`. If the device can still reach the memory after `unmap`, the mapper must keep the
/// `MemoryHold` that `unmap` was given until the device has lost that access.
pub unsafe trait Mapper: Send {
    /// Maps `window` for the device, and returns its address.
    ///
    /// # Safety
    /// `window` must lie in a mapping of whole pages. That memory must stay valid until `unmap` has
    /// succeeded or the device has stopped.
    unsafe fn map(&mut self, window: NonNull<[u8]>, access: Access) -> io::Result<Iova>;

    /// Removes a mapping that `map` made.
    ///
    /// # Safety
    /// `map` must have returned `iova` for this window, and `hold` must keep the window's memory
    /// alive.
    unsafe fn unmap(
        &mut self,
        window: NonNull<[u8]>,
        iova: Iova,
        hold: MemoryHold,
    ) -> io::Result<()>;

    /// Tells the mapper that a burst of `unmap` calls has ended.
    fn end_burst(&mut self) {}
}

/// What mapping has cost, in ticks of the CPU's time stamp counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MappingCosts {
    /// How many buffers were mapped.
    pub maps: u64,
    /// The total time spent mapping buffers.
    pub map_cycles: u64,
    /// The total time spent unmapping buffers and invalidating the IOTLB.
    pub unmap_cycles: u64,
}

impl std::iter::Sum for MappingCosts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            maps: a.maps + b.maps,
            map_cycles: a.map_cycles + b.map_cycles,
            unmap_cycles: a.unmap_cycles + b.unmap_cycles,
        })
    }
}
