//! The functions that fio calls, and the table that tells it of them.
//!
//! The order is `setup`, usually before fio starts the job's thread; then `init`, `io_u_init` for
//! each unit, `post_init`, any number of `queue`, `commit`, `getevents` and `event`; and `cleanup`.

use std::{
    ffi::{CStr, c_int, c_uint, c_void},
    mem::offset_of,
    panic::{self, AssertUnwindSafe},
    ptr,
    sync::OnceLock,
    time::Duration,
};

use super::{
    EngineOption, FIO, Fio, IoU, ThreadData, fio,
    layout::*,
    log_error,
    thread_data::{EngineData, MARK},
};
use crate::{devices, job::Job, settings};

const COMPLETED: c_int = 0;
const QUEUED: c_int = 1;
/// More than the table has in any release.
const OPS_BYTES: usize = 512;

const OPTIONS: [(EngineOption, &CStr, &CStr); 6] = [
    (EngineOption::Mark, c"vroom_mark", c"Internal"),
    (EngineOption::Backend, c"backend", c"How to reach the drive: auto, phys, vfio or iommufd"),
    (EngineOption::PageSize, c"page_size", c"The pages of DMA memory: auto, 4k, 2m or 1g"),
    (
        EngineOption::Destroy,
        c"destroy",
        c"Serial numbers of drives that may be written to, separated by colons",
    ),
    (
        EngineOption::Profile,
        c"vroom_profile",
        c"A YAML profile to take the target and the features from",
    ),
    (
        EngineOption::Timeout,
        c"command_timeout",
        c"How long a command may take before it is aborted",
    ),
];

static OPS: OnceLock<usize> = OnceLock::new();

/// A C structure under construction. fio keeps it, and writes to it, until the process ends.
struct Structure(&'static mut [u64]);

impl Structure {
    fn new(bytes: usize) -> Self {
        Self(vec![0; bytes / 8].leak())
    }

    /// Fills a field that is zero. Those of four bytes share a word.
    fn set(&mut self, offset: usize, value: usize) {
        self.0[offset / 8] |= (value as u64) << (offset % 8 * 8);
    }

    fn address(self) -> usize {
        self.0.as_mut_ptr().expose_provenance()
    }
}

fn build_ops(layout: &Layout) -> usize {
    let text = |text: &'static CStr| text.as_ptr().expose_provenance();
    let mut options = Structure::new((OPTIONS.len() + 1) * OPTION_BYTES);
    for (option, name, help) in OPTIONS {
        for (offset, value) in [
            (0, text(name)),
            (8, text(name)),
            (OPTION_TYPE, TYPE_STORED_STRING),
            (OPTION_OFFSETS, offset_of!(EngineData, options) + 8 * option as usize),
            (OPTION_HELP, text(help)),
            (OPTION_CATEGORY, CATEGORY_ENGINE),
            (OPTION_GROUP, 1 << layout.option_no_group_bit),
        ] {
            options.set(option as usize * OPTION_BYTES + offset, value);
        }
    }

    // An option whose parent does not exist is left out of --enghelp.
    let mark = EngineOption::Mark as usize * OPTION_BYTES;
    options.set(mark + OPTION_DEFAULT, text(MARK));
    options.set(mark + OPTION_PARENT, text(c"none"));

    let mut ops = Structure::new(OPS_BYTES);
    for (offset, value) in [
        (OPS_NAME, text(c"vroom")),
        (OPS_VERSION, layout.ops_version as usize),
        (OPS_FLAGS, ENGINE_FLAGS),
        (layout.ops_options_bytes as usize, size_of::<EngineData>()),
        (layout.ops_options as usize, options.address()),
    ] {
        ops.set(offset, value);
    }
    for (offset, hook) in [
        (OPS_SETUP, setup as *const ()),
        (OPS_INIT, init as *const ()),
        (layout.ops_io_u_init as usize, io_u_init as *const ()),
        (OPS_POST_INIT, post_init as *const ()),
        (layout.ops_open_file as usize, open_file as *const ()),
        (OPS_QUEUE, queue as *const ()),
        (OPS_COMMIT, commit as *const ()),
        (OPS_GETEVENTS, getevents as *const ()),
        (OPS_EVENT, event as *const ()),
        (layout.ops_close_file as usize, leave_file_alone as *const ()),
        (layout.ops_unlink_file as usize, leave_file_alone as *const ()),
        (layout.ops_cleanup as usize, cleanup as *const ()),
    ] {
        ops.set(offset, hook.expose_provenance());
    }
    // SAFETY: the library is never unloaded, so the function outlives everything.
    unsafe { libc::atexit(at_exit) };
    ops.address()
}

/// fio's entry point. It leaves `ops` null if this fio is not one that we know.
///
/// # Safety
/// `ops` must be valid for a write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn get_ioengine(ops: *mut *mut c_void) {
    let found = FIO.get_or_init(Fio::find).as_ref().inspect_err(|message| log_error(message));
    let address = found.map_or(0, |fio| *OPS.get_or_init(|| build_ops(&fio.layout)));
    // SAFETY: the caller vouches for it.
    unsafe { *ops = ptr::with_exposed_provenance_mut(address) };
}

/// A panic must not cross into C.
#[inline]
fn guarded<T>(on_panic: T, hook: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(hook)).unwrap_or(on_panic)
}

/// Runs a step of a job's start, and returns zero or an errno.
fn start_step(td: *mut c_void, step: impl FnOnce(ThreadData) -> Result<(), String>) -> c_int {
    guarded(libc::EIO, || {
        let ops = *OPS.get().expect("fio calls only what is in the table");
        let outcome = ThreadData::check(td, ops).and_then(step);
        outcome.inspect_err(|message| log_error(message)).map_or(libc::EINVAL, |()| 0)
    })
}

/// # Safety
/// `init` must have succeeded for this job, and only its own thread may call this.
#[inline]
unsafe fn job<'a>(td: *mut c_void) -> &'a mut Job {
    // SAFETY: `init` checked the layout and stored the job.
    unsafe { &mut *(*ThreadData::trusted(td).engine_data()).job }
}

/// Keeps the drives open until this job, too, has been cleaned up.
fn count(td: ThreadData) {
    // SAFETY: the data is this job's, and no other thread has the job yet.
    if !unsafe { ptr::replace(&raw mut (*td.engine_data()).is_counted, true) } {
        devices::add_job();
    }
}

extern "C" fn setup(td: *mut c_void) -> c_int {
    start_step(td, |td| {
        settings::adapt(td)?;
        devices::resolve(td).map(|_| count(td))
    })
}

extern "C" fn init(td: *mut c_void) -> c_int {
    let mut pending_error = 0;
    let outcome = start_step(td, |td| {
        let data = td.engine_data();
        // SAFETY: the data is this job's, and this is the job's thread.
        pending_error = unsafe { (*data).pending_error };
        if pending_error == 0 {
            settings::ensure_thread(td)?;
            count(td);
            let job = Box::into_raw(Box::new(Job::new(td)?));
            // SAFETY: as above.
            unsafe { (*data).job = job };
        }
        Ok(())
    });
    outcome.max(pending_error)
}

unsafe extern "C" fn io_u_init(td: *mut c_void, io_u: *mut c_void) -> c_int {
    // SAFETY: fio calls this after `init`, and `post_init` checks the units before their use.
    unsafe { job(td).add_unit(IoU::new(io_u)) };
    0
}

unsafe extern "C" fn post_init(td: *mut c_void) -> c_int {
    // SAFETY: fio calls this after `init`.
    let errno = start_step(td, |_| unsafe { job(td) }.adopt_units());
    if errno != 0 {
        // fio would exit with 0 after this failure. A failed `init` is what sets the job's error.
        // SAFETY: `init` checked the layout, and the function takes a job.
        unsafe {
            (*ThreadData::trusted(td).engine_data()).pending_error = errno;
            (fio().init_engine)(td);
        }
    }
    errno
}

unsafe extern "C" fn open_file(td: *mut c_void, _file: *mut c_void) -> c_int {
    // SAFETY: fio opens files only after `setup` or `init`, either of which checked the layout.
    let job = unsafe { (*ThreadData::trusted(td).engine_data()).job.as_mut() };
    guarded(libc::EIO, || {
        let refreshed = job.map_or(Ok(()), Job::find_new_files);
        refreshed.inspect_err(|message| log_error(message)).map_or(libc::EINVAL, |()| 0)
    })
}

extern "C" fn leave_file_alone(_td: *mut c_void, _file: *mut c_void) -> c_int {
    0
}

unsafe extern "C" fn queue(td: *mut c_void, io_u: *mut c_void) -> c_int {
    // SAFETY: fio calls this after `post_init`, with one of the units that it checked.
    let (job, io_u) = unsafe { (job(td), IoU::new(io_u)) };
    match guarded(Err(libc::EIO), || job.queue(io_u)) {
        Ok(()) => QUEUED,
        Err(errno) => {
            io_u.set_error(errno);
            COMPLETED
        }
    }
}

unsafe extern "C" fn commit(td: *mut c_void) -> c_int {
    // SAFETY: fio calls this after `init`.
    let job = unsafe { job(td) };
    guarded(-libc::EIO, || {
        job.commit();
        0
    })
}

unsafe extern "C" fn getevents(
    td: *mut c_void,
    least: c_uint,
    most: c_uint,
    timeout: *const libc::timespec,
) -> c_int {
    // SAFETY: fio calls this after `init`, with a valid timeout or null.
    let (job, timeout) = unsafe { (job(td), timeout.as_ref()) };
    guarded(-libc::EIO, || {
        let timeout = timeout.map(|time| Duration::new(time.tv_sec as u64, time.tv_nsec as u32));
        job.reap(least as usize, most as usize, timeout).map_or_else(|errno| -errno, |n| n as c_int)
    })
}

unsafe extern "C" fn event(td: *mut c_void, index: c_int) -> *mut c_void {
    // SAFETY: fio calls this after `init`.
    unsafe { job(td) }.event(index as usize).map_or(ptr::null_mut(), IoU::as_ptr)
}

/// fio calls this after a failed `init` too.
extern "C" fn cleanup(td: *mut c_void) {
    guarded((), || {
        let Ok(td) = ThreadData::check(td, *OPS.get().expect("the table exists")) else { return };
        let data = td.engine_data();
        // SAFETY: the data is this job's, and a job in it came from `Box::into_raw`.
        unsafe {
            let job = ptr::replace(&raw mut (*data).job, ptr::null_mut());
            drop((!job.is_null()).then(|| Box::from_raw(job)));
            if ptr::replace(&raw mut (*data).is_counted, false) {
                devices::remove_job();
            }
        }
    });
}

/// A job that never starts, as after Ctrl-C, is never cleaned up.
extern "C" fn at_exit() {
    guarded((), devices::close_all);
}
