//! Mapping a buffer only while a device works on it.

#![allow(unsafe_code)]

mod paged;

use std::{fmt, io, str::FromStr};

pub use self::paged::{DEFERRED_BATCH, PageTables, PagedMapper};
use crate::{Buffer, Error, Iova, Result};

/// How long a device can reach a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protection {
    /// For as long as the buffer exists.
    #[default]
    Static,
    /// For one I/O, in one direction.
    Strict,
    /// For one I/O, and then until 250 unmappings have gathered.
    Deferred,
    /// For one I/O and to the byte, and then until the burst of completions ends. It needs the
    /// ring IOMMU, which only the emulator has.
    Ring,
}

impl Protection {
    /// Every mode.
    pub const ALL: [Self; 4] = [Self::Static, Self::Strict, Self::Deferred, Self::Ring];
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Static => "static",
            Self::Strict => "strict",
            Self::Deferred => "deferred",
            Self::Ring => "ring",
        })
    }
}

impl FromStr for Protection {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = |mode: &Self| mode.to_string().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            Error::Invalid(format!(
                "{text:?} is not a protection mode; use static, strict, deferred or ring"
            ))
        })
    }
}

/// What a device may do to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read it.
    Read,
    /// Write it.
    Write,
    /// Both.
    Both,
}

impl Access {
    /// The same, in a kernel interface's flags.
    pub(crate) fn flags(self, read: u32, write: u32) -> u32 {
        match self {
            Self::Read => read,
            Self::Write => write,
            Self::Both => read | write,
        }
    }
}

/// One way to map buffers for one thread.
///
/// # Safety
/// The address that `map` returns must lead to the buffer's window, without a gap, until `unmap`.
/// If the device can reach it after that, the mapper must hold on to the memory meanwhile.
pub unsafe trait Mapper: Send {
    /// Makes the window reachable.
    ///
    /// # Safety
    /// The buffer's memory must stay until `unmap` has succeeded, or the device has stopped.
    unsafe fn map(&mut self, buffer: &Buffer, access: Access) -> io::Result<Iova>;

    /// Ends what `map` began. The buffer has the address that `map` returned.
    fn unmap(&mut self, buffer: &Buffer) -> io::Result<()>;

    /// No further `unmap` follows at once.
    fn end_burst(&mut self) {}
}

/// What mapping has cost, in ticks of the CPU's time stamp counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MappingCosts {
    /// How many buffers were mapped.
    pub maps: u64,
    /// The time in all of those.
    pub map_cycles: u64,
    /// The time in unmapping and invalidating them.
    pub unmap_cycles: u64,
}

/// Lends buffers to a device, one I/O at a time.
pub struct Lender {
    mapper: Box<dyn Mapper>,
    is_in_burst: bool,
    costs: MappingCosts,
}

impl Lender {
    pub(crate) fn new(mapper: Box<dyn Mapper>) -> Self {
        Self { mapper, is_in_burst: false, costs: MappingCosts::default() }
    }

    /// Gives the buffer's window an address. Dropping it before `take_back` leaks its memory.
    pub fn lend(&mut self, buffer: &mut Buffer, access: Access) -> io::Result<()> {
        let started = cycles();
        // SAFETY: a buffer that is lent does not release its memory.
        let iova = unsafe { self.mapper.map(buffer, access) }?;
        buffer.begin_loan(iova);
        self.costs.maps += 1;
        self.costs.map_cycles += cycles().saturating_sub(started);
        Ok(())
    }

    /// Unmaps a buffer that this lent. If that fails, the buffer is [detached](Buffer::detach).
    pub fn take_back(&mut self, buffer: &mut Buffer) {
        let started = cycles();
        match self.mapper.unmap(buffer) {
            Ok(()) => buffer.end_loan(),
            Err(_) => buffer.detach(),
        }
        self.is_in_burst = true;
        self.costs.unmap_cycles += cycles().saturating_sub(started);
    }

    /// Call this when there is nothing more to take back for now.
    pub fn end_burst(&mut self) {
        if std::mem::take(&mut self.is_in_burst) {
            let started = cycles();
            self.mapper.end_burst();
            self.costs.unmap_cycles += cycles().saturating_sub(started);
        }
    }

    /// What it has cost so far.
    pub fn costs(&self) -> MappingCosts {
        self.costs
    }
}

fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: reading the counter changes no state.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(target_arch = "aarch64")]
    {
        let ticks: u64;
        // SAFETY: as above.
        unsafe { std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack)) };
        ticks
    }
}
