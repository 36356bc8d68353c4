//! fio's view of one job.

use std::{
    ffi::{CStr, c_char, c_void},
    mem::offset_of,
    ptr::with_exposed_provenance_mut,
};

use super::{fio, layout::*, probe};
use crate::job::Job;

/// Far above what fio allows.
const MAX_FILES: u32 = 1 << 20;

/// This engine's own options.
#[derive(Clone, Copy)]
pub enum EngineOption {
    Backend,
    PageSize,
    Destroy,
    Profile,
    Timeout,
    /// Hidden. Its default, [`MARK`], proves that we have found our options.
    Mark,
}

pub(super) const MARK: &CStr = c"vroom-1";

/// fio keeps one of these for each job, and parses our options into it.
#[repr(C)]
pub(super) struct EngineData {
    /// fio uses the first field itself.
    _reserved: *mut c_void,
    pub options: [*const c_char; 6],
    pub job: *mut Job,
    pub is_counted: bool,
    /// What `init` is to return when it is called only to set the job's error.
    pub pending_error: i32,
}

/// A job whose layout has been checked.
#[derive(Clone, Copy)]
pub struct ThreadData(usize);

/// One of a job's files.
#[derive(Clone, Copy)]
pub struct File(usize);

fn at<T>(address: usize) -> *mut T {
    with_exposed_provenance_mut(address)
}

/// # Safety
/// `text` must be null or a C string.
unsafe fn string(text: *const c_char) -> Option<String> {
    // SAFETY: the caller vouches for it.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// Whether every offset that we use in a job and its files leads to what it should.
fn matches(layout: &Layout, td: usize, ops: usize) -> Option<bool> {
    let pointer = |offset: u32| probe::read::<usize>(td + offset as usize);
    let count = probe::read::<u32>(td + layout.td_file_count as usize)?;
    let files = pointer(layout.td_files)?;
    let mark = offset_of!(EngineData, options) + 8 * EngineOption::Mark as usize;
    let is_file = |number: u32| {
        let file = probe::read::<usize>(files.checked_add(8 * number as usize)?)?;
        probe::read::<u8>(probe::read(file.checked_add(FILE_NAME)?)?)?;
        Some(
            (1..=4).contains(&probe::read::<u32>(file + FILE_TYPE)?)
                && probe::read::<i32>(file + FILE_DESCRIPTOR)? == -1
                && [0, number].contains(&probe::read::<u32>(file + FILE_NUMBER)?),
        )
    };
    Some(
        pointer(layout.td_ops)? == ops
            && probe::read::<u64>(probe::read(
                pointer(layout.td_engine_options)?.checked_add(mark)?,
            )?)?
            .to_ne_bytes()
                == MARK.to_bytes_with_nul()
            && count <= MAX_FILES
            && (count == 0) == (files == 0)
            && (0..count).all(|number| is_file(number) == Some(true)),
    )
}

impl ThreadData {
    pub(super) fn check(td: *mut c_void, ops: usize) -> Result<Self, String> {
        let address = td.expose_provenance();
        match matches(&fio().layout, address, ops) {
            Some(true) => Ok(Self(address)),
            _ => Err(fio().mismatch("its jobs")),
        }
    }

    /// # Safety
    /// `check` must have passed for this job.
    #[inline]
    pub(super) unsafe fn trusted(td: *mut c_void) -> Self {
        Self(td.expose_provenance())
    }

    #[inline]
    pub(super) fn engine_data(self) -> *mut EngineData {
        // SAFETY: the offset was checked.
        unsafe { *at(self.0 + fio().layout.td_engine_options as usize) }
    }

    pub fn engine_option(self, option: EngineOption) -> Option<String> {
        // SAFETY: fio stores each of our options there, as a C string.
        unsafe { string((*self.engine_data()).options[option as usize]) }
    }

    /// fio itself says where its options are, so this holds in any release.
    fn option<T>(self, name: &CStr, index: usize) -> Option<*mut T> {
        Some(at(self.0 + TD_OPTIONS + fio().option_offset(name, index)?))
    }

    /// A core option that is a switch, a count or a choice; zero if this release lacks it.
    pub fn number(self, name: &CStr) -> u32 {
        // SAFETY: every option has at least four bytes.
        self.option::<u32>(name, 0).map_or(0, |value| unsafe { value.read_unaligned() })
    }

    pub fn set_number(self, name: &CStr, new: u32) {
        if let Some(value) = self.option::<u32>(name, 0) {
            // SAFETY: as in `number`.
            unsafe { value.write_unaligned(new) };
        }
    }

    /// The `index`th value of a core option that holds sizes.
    pub fn size(self, name: &CStr, index: usize) -> u64 {
        // SAFETY: the read stays inside the options, which more of the job follows.
        self.option::<u64>(name, index).map_or(0, |value| unsafe { value.read_unaligned() })
    }

    /// Whether a core option that holds text was given.
    pub fn has_text(self, name: &CStr) -> bool {
        self.size(name, 0) != 0
    }

    /// What the `filename` option holds, if that is one name. Replaying a log forgets its file.
    pub fn sole_filename(self) -> Option<String> {
        // SAFETY: that option is a C string or null.
        let list = unsafe { string(*self.option(c"filename", 0)?) }?;
        (!list.replace("\\:", "").contains(':')).then_some(list)
    }

    pub fn files(self) -> Vec<File> {
        let layout = &fio().layout;
        // SAFETY: the offsets were checked, and fio keeps that many files in the array.
        unsafe {
            let count = *at::<u32>(self.0 + layout.td_file_count as usize) as usize;
            let files = *at::<*const usize>(self.0 + layout.td_files as usize);
            (0..count).map(|index| File(*files.add(index))).collect()
        }
    }
}

impl File {
    pub fn name(self) -> String {
        // SAFETY: the offset was checked.
        unsafe { string(*at(self.0 + FILE_NAME)) }.unwrap_or_default()
    }

    /// Has fio treat it as a block device, which it never grows, creates or deletes. fio does not
    /// number the files of every job, so this does.
    pub fn make_device(self, number: usize, bytes: u64) {
        // SAFETY: the offsets were checked, but for the size, which follows the name.
        unsafe {
            *at(self.0 + FILE_TYPE) = TYPE_BLOCK_DEVICE as u32;
            *at(self.0 + FILE_NUMBER) = number as u32;
            *at(self.0 + FILE_SIZE) = bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_of_one_release_fails_the_check_of_another() {
        const OPS: usize = 0x1234;
        let real = Layout::of("fio-3.39").unwrap();
        let mut job = vec![0usize; 40_000];
        let td = job.as_mut_ptr().expose_provenance();
        let file = [0, 0, 0xffff_ffff_0000_0001, 0, 0, c"emu".as_ptr().expose_provenance()];
        let engine_data = [0, 0, 0, 0, 0, 0, MARK.as_ptr().expose_provenance()];
        let files = [file.as_ptr().expose_provenance()];
        for (offset, value) in [
            (real.td_engine_options, engine_data.as_ptr().expose_provenance()),
            (real.td_files, files.as_ptr().expose_provenance()),
            (real.td_ops, OPS),
            (real.td_file_count - 4, 1 << 32),
        ] {
            job[offset as usize / 8] = value;
        }
        assert_eq!(matches(&real, td, OPS), Some(true));
        for other in ["fio-3.28", "fio-3.37", "fio-3.40", "fio-3.42"] {
            assert_ne!(matches(&Layout::of(other).unwrap(), td, OPS), Some(true), "{other}");
        }
    }
}
