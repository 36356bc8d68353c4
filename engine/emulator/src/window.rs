//! Host memory at bus addresses that the host has chosen, as a host in another process does.

use std::{cell::Cell, sync::RwLockReadGuard};

use crate::Access;

/// One range of host memory on the bus.
#[derive(Clone, Copy, Default)]
pub struct Window {
    /// The range's first bus address.
    pub address: u64,
    /// The range's length.
    pub bytes: u64,
    /// Where the range is in this process, as an address whose provenance is exposed.
    pub start: usize,
    /// Whether the controller may write to the range.
    pub is_writable: bool,
}

impl Window {
    #[inline(always)]
    fn locate(&self, address: u64, bytes: usize) -> Option<usize> {
        let offset = address.wrapping_sub(self.address);
        (offset < self.bytes && bytes as u64 <= self.bytes - offset)
            .then(|| self.start + offset as usize)
    }
}

/// Windows that do not overlap, by rising address.
#[derive(Default)]
pub(crate) struct Windows(Vec<Window>);

impl Windows {
    pub fn insert(&mut self, window: Window) {
        let index = self.0.partition_point(|other| other.address < window.address);
        self.0.insert(index, window);
    }

    pub fn remove(&mut self, address: u64) {
        self.0.retain(|window| window.address != address);
    }

    /// The only window that can contain `address`, if it allows `access`.
    fn candidate(&self, address: u64, access: Access) -> Option<&Window> {
        let after = self.0.partition_point(|window| window.address <= address);
        self.0[..after].last().filter(|window| window.is_writable || access == Access::Read)
    }

    pub fn locate(&self, address: u64, bytes: usize, access: Access) -> Option<usize> {
        self.candidate(address, access)?.locate(address, bytes)
    }
}

/// A guard for many accesses to the writable windows. No window is removed while it exists.
pub(crate) struct OpenWindows<'a> {
    all: RwLockReadGuard<'a, Windows>,
    /// The window of the previous access, which the next one most likely uses too.
    latest: Cell<Window>,
}

impl<'a> OpenWindows<'a> {
    pub fn new(all: RwLockReadGuard<'a, Windows>) -> Self {
        Self { all, latest: Cell::default() }
    }

    #[inline(always)]
    pub fn locate(&self, address: u64, bytes: usize) -> Option<usize> {
        self.latest.get().locate(address, bytes).or_else(|| self.search(address, bytes))
    }

    #[inline(never)]
    fn search(&self, address: u64, bytes: usize) -> Option<usize> {
        self.latest.set(*self.all.candidate(address, Access::Both)?);
        self.latest.get().locate(address, bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_windows() -> Windows {
        let mut windows = Windows::default();
        windows.insert(Window { address: 0x9000, bytes: 0x1000, start: 500, is_writable: false });
        windows.insert(Window { address: 0x2000, bytes: 0x2000, start: 100, is_writable: true });
        windows
    }

    #[test]
    fn an_access_must_lie_within_one_window() {
        let locate = |address, bytes| two_windows().locate(address, bytes, Access::Read);
        assert_eq!(locate(0x2000, 0x2000), Some(100));
        assert_eq!(locate(0x9ff8, 8), Some(500 + 0xff8));
        for (address, bytes) in [(0x1fff, 2), (0x3fff, 2), (0x4000, 1), (u64::MAX, 2), (0, 1)] {
            assert_eq!(locate(address, bytes), None, "{address:#x}");
        }
    }

    #[test]
    fn a_read_only_window_is_not_written() {
        assert_eq!(two_windows().locate(0x9000, 8, Access::Write), None);
    }
}
