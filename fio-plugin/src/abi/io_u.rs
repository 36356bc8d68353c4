//! fio's I/O units (`io_u`). A job has `iodepth` units, and each unit has a buffer.

use std::{
    ffi::c_void,
    ops::Range,
    ptr::{self, with_exposed_provenance_mut},
};

use vroom::{Buffer, Direction};

use super::{fio, known_layout, layout::*, probe};
use crate::Result;

/// The operation that an I/O unit asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Transfer(Direction),
    Trim,
    /// A flush. The unit's offset and length are stale, and must be ignored.
    Flush,
    Unknown(u32),
}

#[derive(Clone, Copy, PartialEq)]
pub struct IoU(usize);

impl IoU {
    /// # Safety
    /// `io_u` must point to one of fio's I/O units. The unit must pass `check_all` before any other
    /// method is called.
    #[inline]
    pub unsafe fn new(io_u: *mut c_void) -> Self {
        Self(io_u.expose_provenance())
    }

    #[inline]
    pub fn as_ptr(self) -> *mut c_void {
        with_exposed_provenance_mut(self.0)
    }

    /// Checks that a job's new I/O units have the layout that we expect. Returns the size of one
    /// unit's buffer, which is zero for a job that only trims.
    ///
    /// Each unit must hold its own index, and the buffers must lie one after another in the job's
    /// `memory`. Checking the index and the buffer pointer is enough, because every other field
    /// that we use lies before the buffer pointer, or between the buffer pointer and the index.
    pub fn check_all(units: &[Self], memory: Range<usize>) -> Result<usize> {
        let layout = &fio().layout;
        let buffer = |unit: &Self| probe::read::<usize>(unit.0 + layout.io_u_buffer as usize);
        let first = units.first().and_then(buffer).unwrap_or(0);
        let end_of_first = units.get(1).and_then(buffer).unwrap_or(memory.end);
        let bytes = if first == 0 { 0 } else { end_of_first.wrapping_sub(first) };
        let is_memory =
            |address: usize| memory.contains(&address) && probe::read::<u8>(address).is_some();
        let fits = |(index, unit): (usize, &Self)| {
            let start = first.wrapping_add(index.wrapping_mul(bytes));
            let last = start.wrapping_add(bytes).wrapping_sub(1);
            probe::read(unit.0 + layout.io_u_index as usize) == Some(index as u32)
                && buffer(unit) == Some(start)
                && (first == 0 || start <= last && is_memory(start) && is_memory(last))
        };
        if units.iter().enumerate().all(fits) {
            Ok(bytes)
        } else {
            Err(fio().mismatch("its I/O units").into())
        }
    }

    #[inline(always)]
    fn layout(self) -> &'static Layout {
        // SAFETY: an `IoU` is created only inside a hook that fio calls, and `LAYOUT` is set before
        // fio gets our hooks.
        unsafe { known_layout() }
    }

    #[inline]
    fn field<T>(self, offset: u32) -> *mut T {
        with_exposed_provenance_mut(self.0 + offset as usize)
    }

    #[inline]
    fn get<T: probe::Plain>(self, offset: u32) -> T {
        // SAFETY: the layout was checked, and fio keeps the unit until the job is over.
        unsafe { *self.field(offset) }
    }

    #[inline]
    pub fn index(self) -> usize {
        self.get::<u32>(self.layout().io_u_index) as usize
    }

    #[inline]
    pub fn action(self) -> Action {
        match self.get::<u32>(IO_U_DIRECTION as u32) {
            0 => Action::Transfer(Direction::Read),
            1 => Action::Transfer(Direction::Write),
            2 => Action::Trim,
            other if other < self.layout().direction_wait => Action::Flush,
            other => Action::Unknown(other),
        }
    }

    /// The index of the unit's file among the job's files. Call this only for a unit that fio has
    /// queued.
    #[inline]
    pub fn file_number(self) -> usize {
        // SAFETY: a queued unit has a file, and the layout of files was checked.
        unsafe {
            *with_exposed_provenance_mut::<u32>(self.get::<usize>(IO_U_FILE as u32) + FILE_NUMBER)
                as usize
        }
    }

    #[inline]
    pub fn offset(self) -> u64 {
        self.get(self.layout().io_u_offset)
    }

    #[inline]
    pub fn bytes(self) -> u64 {
        self.get(self.layout().io_u_transfer_bytes)
    }

    /// The placement identifier that fio has chosen for a write, if any.
    pub fn placement(self) -> Option<u32> {
        let layout = &fio().layout;
        let has_one =
            layout.io_u_directive_type != 0 && self.get::<u32>(layout.io_u_directive_type) != 0;
        has_one.then(|| self.get(layout.io_u_directive_value))
    }

    /// Whether the unit's transfer pointer is the start of `buffer`.
    #[inline]
    pub fn transfers_with(self, buffer: &Buffer) -> bool {
        self.get::<usize>(self.layout().io_u_transfer_buffer) == buffer.as_raw().addr().get()
    }

    /// Copies the unit's data into `buffer`, and makes the unit use `buffer` from now on. `buffer`
    /// must be no longer than fio's own buffer, and the caller must keep `buffer`'s memory alive
    /// until the job ends.
    pub fn move_into(self, buffer: &mut Buffer) {
        let layout = self.layout();
        let own = self.field::<*mut u8>(layout.io_u_buffer);
        let new = buffer.as_raw().as_ptr();
        // SAFETY: the layout was checked, and so was the size of fio's buffer.
        unsafe {
            ptr::copy(*own, new, buffer.len());
            *own = new;
            *self.field(layout.io_u_transfer_buffer) = new;
        }
    }

    pub fn set_error(self, errno: i32) {
        // SAFETY: the layout was checked.
        unsafe { *self.field(self.layout().io_u_error) = errno };
    }
}
