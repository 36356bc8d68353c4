//! The functions that fio calls.
//!
//! The order is `setup`, usually for all jobs before fio starts any; then, on the job's thread,
//! `init`, `io_u_init` for each unit, `post_init`, any number of `queue`, `commit`, `getevents` and
//! `event`; and `cleanup`. A worker of a job that offloads gets the same calls from `init` on, but
//! has no units of its own.

use std::{
    ffi::{c_int, c_uint, c_void},
    panic::{self, AssertUnwindSafe},
    ptr,
    time::Duration,
};

use super::ops;
use crate::{
    Result,
    abi::{EngineData, IoU, ThreadData, log_error, log_note},
    devices,
    job::Job,
    offload::{JOB_THREAD, Offload},
    registry, settings,
};

const COMPLETED: c_int = 0;
const QUEUED: c_int = 1;

#[inline]
fn engine_data(td: ThreadData) -> *mut EngineData<Job, Offload> {
    td.engine_data()
}

/// What a thread's I/O goes through.
enum Route<'a> {
    Inline(&'a mut Job),
    Offloaded { offload: &'a Offload, submitter: usize },
}

/// # Safety
/// `init` must have succeeded for `td`, and only its own thread may call this.
#[inline]
unsafe fn route<'a>(td: *mut c_void) -> Route<'a> {
    // SAFETY: `init` checked the layout, and one of the two pointers is set until `cleanup`.
    unsafe {
        let data = engine_data(ThreadData::trusted(td));
        match (*data).job.as_mut() {
            Some(job) => Route::Inline(job),
            None => Route::Offloaded { offload: &*(*data).offload, submitter: (*data).submitter },
        }
    }
}

/// A panic must not cross into C.
#[inline]
pub(super) fn guarded<T>(on_panic: T, hook: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(hook)).unwrap_or(on_panic)
}

/// Runs a step of a job's start, and returns zero or an errno.
fn start_step(td: *mut c_void, step: impl FnOnce(ThreadData) -> Result<()>) -> c_int {
    guarded(libc::EIO, || {
        let outcome = ThreadData::check(td, ops::address()).and_then(step);
        outcome.inspect_err(|error| log_error(&error.to_string())).map_or(libc::EINVAL, |()| 0)
    })
}

pub extern "C" fn setup(td: *mut c_void) -> c_int {
    start_step(td, |td| {
        // With create_serialize=0 this comes last, and `init` has done it all.
        if td.number(c"create_serialize") == 0 {
            return Ok(());
        }
        // One process holds the drive, so its jobs cannot be forked.
        td.set_number(c"thread", 1);
        settings::adapt(td)?;
        devices::prepare(td)
    })
}

pub extern "C" fn init(td: *mut c_void) -> c_int {
    start_step(td, |td| {
        let data = engine_data(td);
        // SAFETY: the data is this thread's. A worker's is a copy of its job's, which outlives it.
        unsafe {
            if let Some(offload) = (*data).offload.as_ref() {
                (*data).submitter = offload.add_worker();
                // A worker has one unit at a time. fio would wait for ever for a larger batch.
                td.set_number(c"iodepth_batch", 1);
                return Ok(());
            }
            settings::adapt(td)?;
            (*data).job = Box::into_raw(Box::new(Job::new(td)));
            (*(*data).job).start()
        }
    })
}

pub unsafe extern "C" fn io_u_init(td: *mut c_void, io_u: *mut c_void) -> c_int {
    // SAFETY: fio calls this after `init`, and `post_init` checks the units before their use.
    unsafe {
        if let Route::Inline(job) = route(td) {
            job.add_unit(IoU::new(io_u));
        }
    }
    0
}

pub unsafe extern "C" fn post_init(td: *mut c_void) -> c_int {
    // SAFETY: fio calls this after `init`, which checked the layout.
    let (Route::Inline(job), checked) = (unsafe { (route(td), ThreadData::trusted(td)) }) else {
        return 0;
    };
    // Older releases go on when they have no memory for their buffers.
    if checked.error() != 0 {
        return checked.error();
    }
    let errno = start_step(td, |_| job.adopt_units());
    // fio would exit with 0 after a failure of this hook.
    checked.fail(errno);
    if errno == 0 && settings::offloads(checked) {
        checked.renew_engine_path();
        let data = engine_data(checked);
        // SAFETY: the job came from `Box::into_raw`, and no worker has started yet.
        unsafe {
            let job = Box::from_raw(ptr::replace(&raw mut (*data).job, ptr::null_mut()));
            (*data).offload = Box::into_raw(Box::new(Offload::new(*job)));
        }
    }
    errno
}

pub unsafe extern "C" fn open_file(td: *mut c_void, _file: *mut c_void) -> c_int {
    // SAFETY: fio opens files only after `setup` or `init`, either of which checked the layout.
    let job = unsafe { (*engine_data(ThreadData::trusted(td))).job.as_mut() };
    guarded(libc::EIO, || {
        let found = job.map_or(Ok(()), Job::find_new_files);
        found.inspect_err(|error| log_error(&error.to_string())).map_or(libc::EINVAL, |()| 0)
    })
}

pub extern "C" fn leave_file_alone(_td: *mut c_void, _file: *mut c_void) -> c_int {
    0
}

pub unsafe extern "C" fn queue(td: *mut c_void, io_u: *mut c_void) -> c_int {
    // SAFETY: fio calls this after `post_init`, with one of the units that it checked.
    let (route, io_u) = unsafe { (route(td), IoU::new(io_u)) };
    let queued = guarded(Err(libc::EIO), || match route {
        Route::Inline(job) => job.queue(io_u),
        Route::Offloaded { offload, submitter } => offload.queue(submitter, io_u),
    });
    match queued {
        Ok(()) => QUEUED,
        Err(errno) => {
            io_u.set_error(errno);
            COMPLETED
        }
    }
}

pub unsafe extern "C" fn commit(td: *mut c_void) -> c_int {
    // SAFETY: fio calls this after `init`.
    let route = unsafe { route(td) };
    guarded(-libc::EIO, || {
        match route {
            Route::Inline(job) => job.commit(),
            Route::Offloaded { offload, .. } => offload.commit(),
        }
        0
    })
}

pub unsafe extern "C" fn getevents(
    td: *mut c_void,
    least: c_uint,
    most: c_uint,
    timeout: *const libc::timespec,
) -> c_int {
    // SAFETY: fio calls this after `init`, with a valid timeout or null.
    let (route, timeout) = unsafe { (route(td), timeout.as_ref()) };
    let (least, most) = (least as usize, most as usize);
    guarded(-libc::EIO, || {
        let timeout = timeout.map(|time| Duration::new(time.tv_sec as u64, time.tv_nsec as u32));
        let count = match route {
            Route::Inline(job) => job.reap(least, most, timeout),
            // fio gives a timeout only when `least` is zero.
            Route::Offloaded { offload, submitter } => offload.reap(submitter, least, most),
        };
        count as c_int
    })
}

pub unsafe extern "C" fn event(td: *mut c_void, index: c_int) -> *mut c_void {
    // SAFETY: fio calls this after `init`.
    let io_u = match unsafe { route(td) } {
        Route::Inline(job) => job.event(index as usize),
        Route::Offloaded { offload, submitter } => offload.event(submitter, index as usize),
    };
    io_u.map_or(ptr::null_mut(), IoU::as_ptr)
}

/// fio calls this after a failed `init` too.
pub extern "C" fn cleanup(td: *mut c_void) {
    // fio has usually freed a worker's engine data by now, and the check then fails.
    let Ok(td) = ThreadData::check(td, ops::address()) else { return };
    let data = engine_data(td);
    // SAFETY: the pointers came from `Box::into_raw`, and the job's workers have ended.
    let job = unsafe {
        if (*data).submitter != JOB_THREAD {
            return;
        }
        let job = ptr::replace(&raw mut (*data).job, ptr::null_mut());
        let offload = ptr::replace(&raw mut (*data).offload, ptr::null_mut());
        let offloaded = (!offload.is_null()).then(|| Box::from_raw(offload).into_job());
        offloaded.or_else(|| (!job.is_null()).then(|| *Box::from_raw(job)))
    };
    let errors = guarded(vec!["the engine could not end the job".into()], || {
        let mut errors = job.map(Job::close).unwrap_or_default();
        errors.extend(registry::end_job(td).err());
        errors
    });
    for error in errors {
        log_error(&error.to_string());
        td.fail(libc::EIO);
    }
}

/// A job that never starts, as after Ctrl-C, is never cleaned up, so drives can still be open.
pub extern "C" fn at_exit() {
    if let Err(error) = guarded(Ok(()), registry::end_run) {
        log_note(&error.to_string());
        // SAFETY: neither call has a precondition. No other way changes the exit status now.
        unsafe {
            libc::fflush(ptr::null_mut());
            libc::_exit(1);
        }
    }
}
