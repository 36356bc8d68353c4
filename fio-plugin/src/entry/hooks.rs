//! The functions that fio calls.
//!
//! fio first calls `setup`, usually for all jobs before it starts any. On the job's thread it then
//! calls `init`, `io_u_init` for each I/O unit, and `post_init`. Any number of `queue`, `commit`,
//! `getevents` and `event` follow, and `cleanup` comes last.
//!
//! With `io_submit_mode=offload`, fio also makes these calls on each worker thread, starting with
//! `init`. A worker has no I/O units of its own.

use std::{
    ffi::{c_int, c_uint, c_void},
    ptr,
    time::Duration,
};

use super::boundary::{guarded, ops_address};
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

/// Where a thread sends its I/O: straight to its own job, or to a job that it shares with offload
/// workers.
enum Route<'a> {
    Inline(&'a mut Job),
    Offloaded { offload: &'a Offload, submitter: usize },
}

/// # Safety
/// `init` must have succeeded for `td`, and only the thread that `td` belongs to may call this
/// function.
#[inline]
unsafe fn route<'a>(td: *mut c_void) -> Route<'a> {
    // SAFETY: `init` checked the layout, and either `job` or `offload` is non-null until `cleanup`.
    unsafe {
        let data = engine_data(ThreadData::trusted(td));
        match (*data).job.as_mut() {
            Some(job) => Route::Inline(job),
            None => Route::Offloaded { offload: &*(*data).offload, submitter: (*data).submitter },
        }
    }
}

/// Checks the layout of `td`, and then runs `step`, which is one step of the job's start-up.
/// Returns zero on success, or else an errno.
fn start_step(td: *mut c_void, step: impl FnOnce(ThreadData) -> Result<()>) -> c_int {
    guarded(libc::EIO, || {
        let outcome = ThreadData::check(td, ops_address()).and_then(step);
        outcome.inspect_err(|error| log_error(&error.to_string())).map_or(libc::EINVAL, |()| 0)
    })
}

pub extern "C" fn setup(td: *mut c_void) -> c_int {
    start_step(td, |td| {
        // With `create_serialize=0`, fio calls `setup` after `init`, and `init` has already done
        // the work below.
        if td.number(c"create_serialize") == 0 {
            return Ok(());
        }
        // Only one process can hold a drive, so jobs must be threads and not forked processes.
        td.set_number(c"thread", 1);
        settings::adapt(td)?;
        devices::prepare(td)
    })
}

pub extern "C" fn init(td: *mut c_void) -> c_int {
    start_step(td, |td| {
        let data = engine_data(td);
        // SAFETY: only this thread uses its engine data. A worker's data is a copy of its job's,
        // and the job outlives the worker.
        unsafe {
            if let Some(offload) = (*data).offload.as_ref() {
                (*data).submitter = offload.add_worker();
                // A worker submits one I/O at a time, so fio would wait for ever to fill a larger
                // batch.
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
    let checked = unsafe { ThreadData::trusted(td) };
    // SAFETY: fio calls this on the job's own thread, after `init` has succeeded.
    let Route::Inline(job) = (unsafe { route(td) }) else { return 0 };
    // Older releases of fio call this hook even if they failed to allocate their buffers.
    if checked.error() != 0 {
        return checked.error();
    }
    let errno = start_step(td, |_| job.adopt_units());
    // Record the error in the job, because fio would otherwise exit with 0 after this hook fails.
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
    let least = least as usize;
    let most = most as usize;
    guarded(-libc::EIO, || {
        let timeout = timeout.map(|time| Duration::new(time.tv_sec as u64, time.tv_nsec as u32));
        let count = match route {
            Route::Inline(job) => job.reap(least, most, timeout),
            // The timeout can be ignored here: fio passes one only when `least` is zero, and then
            // nothing waits.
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

/// Ends a job. fio also calls this after `init` has failed.
pub extern "C" fn cleanup(td: *mut c_void) {
    // For an offload worker, fio has usually freed the engine data by now. `ThreadData::check` then
    // fails, and there is nothing to clean up.
    let Ok(td) = ThreadData::check(td, ops_address()) else { return };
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

/// Closes any drives that are still open when fio exits. fio never calls `cleanup` for a job that
/// did not start, as after Ctrl-C.
pub extern "C" fn at_exit() {
    if let Err(error) = guarded(Ok(()), registry::end_run) {
        log_note(&error.to_string());
        // SAFETY: neither call has a precondition. Inside an exit handler, `_exit` is the only way
        // to change the exit status.
        unsafe {
            libc::fflush(ptr::null_mut());
            libc::_exit(1);
        }
    }
}
