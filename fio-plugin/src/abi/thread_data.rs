//! Access to fio's `thread_data` structure, which describes one job.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    mem::{MaybeUninit, offset_of},
    ops::Range,
    ptr::with_exposed_provenance_mut,
};

use super::{fio, known_layout, layout::*, probe};
use crate::{Result, option_table};

/// The largest file count that the layout check accepts as plausible. It is far above what fio
/// allows.
const MAX_FILES: u32 = 1 << 20;

/// The default value of a hidden engine option. If we read this value back from a job, we know that
/// we have found the job's engine options at the right address.
pub const MARK: &CStr = c"vroom-1";

/// The engine's data for one job. fio allocates it, and parses our options into it. Each offload
/// worker gets a copy.
#[repr(C)]
pub struct EngineData<Job = (), Offload = ()> {
    /// fio uses the first field itself.
    _reserved: *mut c_void,
    pub mark: *const c_char,
    /// The engine's state for the job. With `io_submit_mode=offload`, that state moves into
    /// `offload`, and this pointer becomes null.
    pub job: *mut Job,
    pub offload: *mut Offload,
    /// This thread's index among the threads that share `offload`.
    pub submitter: usize,
    /// The values of the engine's options, in the order of [`option_table::ALL`]. Each value is a
    /// pointer to a C string, or null. For a switch (an option that takes no value), it is a number
    /// instead.
    pub options: [usize; option_table::MAX_OPTIONS],
}

/// The address of fio's `thread_data` for one job, after we have checked that the structure has the
/// layout that we expect.
#[derive(Clone, Copy, PartialEq)]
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
    // SAFETY: the caller guarantees that a non-null `text` is a C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// Returns `Some(true)` if `layout` fits the job whose `thread_data` is at address `td`. Every
/// offset that we use in the job and its files must hold a plausible value. Returns `None` if an
/// address in the job cannot be read.
fn matches(layout: &Layout, td: usize, ops: usize) -> Option<bool> {
    let pointer = |offset: u32| probe::read::<usize>(td + offset as usize);
    let count = probe::read::<u32>(td + layout.td_file_count as usize)?;
    let files = pointer(layout.td_files)?;
    let mark = offset_of!(EngineData, mark);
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
            && (0..count).all(|number| is_file(number) == Some(true)),
    )
}

impl ThreadData {
    pub fn check(td: *mut c_void, ops: usize) -> Result<Self> {
        let address = td.expose_provenance();
        match matches(&fio().layout, address, ops) {
            Some(true) => Ok(Self(address)),
            _ => Err(fio().mismatch("its jobs").into()),
        }
    }

    /// # Safety
    /// `check` must have passed for this job.
    #[inline]
    pub unsafe fn trusted(td: *mut c_void) -> Self {
        Self(td.expose_provenance())
    }

    #[inline]
    pub fn engine_data<Job, Offload>(self) -> *mut EngineData<Job, Offload> {
        // SAFETY: a `ThreadData` is made only inside a hook, after this offset was checked.
        unsafe { *at(self.0 + known_layout().td_engine_options as usize) }
    }

    /// The value of the engine's option `name`, or `None` if the job does not set it. Always `None`
    /// for a switch (an option that takes no value).
    pub fn engine_option(self, name: &CStr) -> Option<String> {
        let index = option_table::ALL.iter().position(|option| option.name == name);
        let index = index.expect("the engine has this option");
        // SAFETY: for every option that is not a switch, fio stores a C string or null there.
        let read = || unsafe { string(at((*self.engine_data::<(), ()>()).options[index])) };
        (!option_table::ALL[index].is_switch()).then(read).flatten()
    }

    fn after_files<T>(self, offset: usize) -> *mut T {
        at(self.0 + fio().layout.td_files as usize + offset)
    }

    /// The errno that has ended the job, or zero.
    pub fn error(self) -> i32 {
        // SAFETY: the error field lies between two fields whose offsets were checked.
        unsafe { self.after_files::<i32>(FILES_TO_ERROR).read_volatile() }
    }

    /// Sets the job's error, for failures that fio would overlook. An earlier error is kept.
    pub fn fail(self, errno: i32) {
        if self.error() == 0 {
            // SAFETY: the error field lies between two fields whose offsets were checked.
            unsafe { self.after_files::<i32>(FILES_TO_ERROR).write_volatile(errno) };
        }
    }

    /// Whether fio continues the job after an I/O fails with `errno`. fio has one setting for
    /// reads, and another for all other I/O.
    pub fn tolerates(self, is_read: bool, errno: i32) -> bool {
        let kind = if is_read { ERROR_TYPE_READ } else { ERROR_TYPE_WRITE };
        // SAFETY: the function takes a job, a kind of error and an errno.
        unsafe { (fio().is_non_fatal)(at(self.0), kind as c_int, errno) != 0 }
    }

    /// The address range of the allocation that fio has divided into the job's buffers.
    pub fn memory(self) -> Range<usize> {
        // SAFETY: these fields lie between two fields whose offsets were checked.
        let [start, bytes] = [FILES_TO_MEMORY, FILES_TO_MEMORY_BYTES]
            .map(|offset| unsafe { *self.after_files::<usize>(offset) });
        start..start.saturating_add(bytes)
    }

    /// A pointer to a core option's `index`th value. The offset comes from fio's own table of
    /// options, so it is right in any release.
    fn option<T>(self, name: &CStr, index: usize) -> Option<*mut T> {
        Some(at(self.0 + TD_OPTIONS + fio().option_offset(name, index)?))
    }

    /// The value of fio's core option `name`, which must be a switch, a count or a choice. Returns
    /// zero if this release of fio lacks the option.
    pub fn number(self, name: &CStr) -> u32 {
        // SAFETY: every option has at least four bytes.
        self.option::<u32>(name, 0).map_or(0, |value| unsafe { value.read_unaligned() })
    }

    pub fn set_number(self, name: &CStr, new: u32) {
        if let Some(value) = self.option::<u32>(name, 0) {
            // SAFETY: every option has at least four bytes.
            unsafe { value.write_unaligned(new) };
        }
    }

    /// The `index`th value of a core option that holds sizes.
    pub fn size(self, name: &CStr, index: usize) -> u64 {
        // SAFETY: the read starts inside the job's options. Even if it runs past their end, it
        // stays inside the job's structure, which has further fields after the options.
        self.option::<u64>(name, index).map_or(0, |value| unsafe { value.read_unaligned() })
    }

    /// The value of fio's core option `name`, which must be a text option.
    pub fn text(self, name: &CStr) -> Option<String> {
        // SAFETY: fio stores a text option as a pointer to a C string, or as null.
        unsafe { string(*self.option(name, 0)?) }
    }

    /// Whether the job explicitly sets fio's core option `name`, or another option that is stored
    /// in the same field.
    pub fn is_given(self, name: &CStr) -> bool {
        fio().option_offset(name, 0).is_some_and(|offset| {
            // SAFETY: the function takes a job's options and the offset of one of them.
            unsafe { (fio().option_is_set)(at(self.0 + TD_OPTIONS), offset as u32) }
        })
    }

    /// Gives the job a fresh copy of the path to this engine's library. Each offload worker loads
    /// the engine again, and fio before 3.42 has already freed the original path by then.
    pub fn renew_engine_path(self) {
        let option = self.option::<*mut c_char>(c"ioengine", 0).expect("every fio has engines");
        let mut library = MaybeUninit::uninit();
        // SAFETY: `MARK` is in this library, and `dladdr` fills `library` if it succeeds. The field
        // for the engine's path lies `IOENGINE_TO_PATH` bytes after the `ioengine` option. The copy
        // of the path is allocated with `malloc`, because newer releases of fio free it.
        unsafe {
            if libc::dladdr(MARK.as_ptr().cast(), library.as_mut_ptr()) != 0 {
                *option.byte_add(IOENGINE_TO_PATH) = libc::strdup(library.assume_init().dli_fname);
            }
        }
    }

    /// Empties the job's list of files. Call this only before the job has started.
    pub fn forget_files(self) {
        // SAFETY: this fio function takes a pointer to a job's `thread_data`, which `self.0` is.
        unsafe { (fio().release_files)(at(self.0)) };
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
    pub fn is_at(self, address: *mut c_void) -> bool {
        self.0 == address.addr()
    }

    pub fn name(self) -> String {
        // SAFETY: the offset was checked.
        unsafe { string(*at(self.0 + FILE_NAME)) }.unwrap_or_default()
    }

    /// Makes fio treat this file as a block device of `bytes` bytes, so that fio never grows,
    /// creates or deletes the file. Also sets the file's number, because fio does not do that for
    /// every job.
    pub fn make_device(self, number: usize, bytes: u64) {
        // SAFETY: the offsets of the type and the number were checked. The size directly follows
        // the name, whose offset was checked too.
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
        let engine_data = [0, MARK.as_ptr().expose_provenance()];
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
