//! Access to fio's structures and functions, without fio's headers.
//!
//! The field offsets come from a table with a row for each release of fio. A development snapshot
//! can report a release's version and still have different offsets. So before the offsets are used,
//! they are checked against fio's live structures, with reads that cannot crash.
#![allow(unsafe_code)]

mod io_u;
pub mod layout;
mod probe;
mod thread_data;

use std::{
    ffi::{CStr, CString, c_char, c_int, c_uint, c_void},
    mem::{MaybeUninit, transmute_copy},
    ptr::with_exposed_provenance,
    sync::{Mutex, OnceLock, PoisonError},
};

use self::layout::{Layout, OPTION_BYTES, OPTION_OFFSETS};
pub use self::{
    io_u::{Action, IoU},
    thread_data::{EngineData, MARK, ThreadData},
};

static FIO: OnceLock<Result<Fio, String>> = OnceLock::new();

/// A copy of the running fio's layout. The I/O path reads this copy to avoid checking each time
/// whether the layout has been initialised.
static mut LAYOUT: MaybeUninit<Layout> = MaybeUninit::uninit();

/// The fio that has loaded us.
struct Fio {
    version: String,
    layout: Layout,
    /// The address of fio's table of core options.
    options: usize,
    /// The address of fio's count of jobs.
    job_count: usize,
    option_is_set: unsafe extern "C" fn(*mut c_void, c_uint) -> bool,
    is_non_fatal: unsafe extern "C" fn(*mut c_void, c_int, c_int) -> c_int,
    release_files: unsafe extern "C" fn(*mut c_void),
}

fn symbol(name: &CStr) -> Result<*mut c_void, String> {
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    if address.is_null() {
        return Err(format!(
            "this program does not export {name:?}\n  fix: use a stock build of fio"
        ));
    }
    Ok(address)
}

/// # Safety
/// `F` must be the function pointer type of the function called `name`.
unsafe fn function<F>(name: &CStr) -> Result<F, String> {
    // SAFETY: the caller guarantees that `F` is this function's pointer type.
    symbol(name).map(|address| unsafe { transmute_copy(&address) })
}

impl Fio {
    fn find() -> Result<Self, String> {
        // SAFETY: in every release of fio, the version symbol is a C string, and the functions have
        // the types of these fields.
        let (fio, thread_option) = unsafe {
            let version = CStr::from_ptr(symbol(c"fio_version_string")?.cast()).to_string_lossy();
            let fio = Self {
                layout: Layout::of(&version)?,
                version: version.into_owned(),
                options: symbol(c"fio_options")?.expose_provenance(),
                job_count: symbol(c"thread_number")?.expose_provenance(),
                option_is_set: function(c"__fio_option_is_set")?,
                is_non_fatal: function(c"td_non_fatal_error")?,
                release_files: function(c"free_release_files")?,
            };
            let find_option: unsafe extern "C" fn(*const c_char) -> usize =
                function(c"fio_option_find")?;
            (fio, find_option(c"thread".as_ptr()))
        };
        let is_in_table = thread_option
            .checked_sub(fio.options)
            .is_some_and(|distance| distance.is_multiple_of(OPTION_BYTES));
        if !is_in_table
            || probe::read(thread_option + OPTION_OFFSETS) != Some(fio.layout.options_use_thread)
        {
            return Err(fio.mismatch("its job options"));
        }
        Ok(fio)
    }

    /// The offset, within a job's options, of the `index`th value of fio's core option `name`.
    /// Returns `None` if this build of fio lacks the option. We search fio's option table
    /// ourselves, because fio's own search prints a complaint about a missing option.
    fn option_offset(&self, name: &CStr, index: usize) -> Option<usize> {
        for option in (self.options..).step_by(OPTION_BYTES) {
            // SAFETY: the size of a table entry was checked. Each entry starts with a pointer to
            // the option's name, and a null name ends the table.
            unsafe {
                let its_name = *with_exposed_provenance::<*const c_char>(option);
                if its_name.is_null() {
                    break;
                } else if CStr::from_ptr(its_name) == name {
                    let offsets = with_exposed_provenance::<u32>(option + OPTION_OFFSETS);
                    return Some(*offsets.add(index) as usize).filter(|&offset| offset != 0);
                }
            }
        }
        None
    }

    fn mismatch(&self, part: &str) -> String {
        format!(
            "this fio says that it is {}, but {part} are laid out differently, so nothing was run\n  \
             fix: use a tagged release of fio",
            self.version
        )
    }
}

/// Finds the layout of the fio that has loaded us. If that fio is unknown, it logs why and returns
/// `None`.
pub fn load() -> Option<&'static Layout> {
    // SAFETY: this closure runs only once, and nothing reads `LAYOUT` before the closure has
    // returned.
    let copy = |fio: &Fio| unsafe { LAYOUT = MaybeUninit::new(fio.layout) };
    let found = FIO
        .get_or_init(|| Fio::find().inspect(copy))
        .as_ref()
        .inspect_err(|message| log_error(message));
    found.ok().map(|fio| &fio.layout)
}

/// The fio that has loaded us. Only hooks call this function, and we give fio our hooks only after
/// we have recognised its version.
fn fio() -> &'static Fio {
    match FIO.get() {
        Some(Ok(fio)) => fio,
        _ => unreachable!("the engine was not loaded"),
    }
}

/// The layout, without checking that fio was recognised.
///
/// # Safety
/// fio must already have called one of our hooks.
#[inline(always)]
unsafe fn known_layout() -> &'static Layout {
    // SAFETY: `LAYOUT` was written once, before fio got our hooks.
    unsafe { &*(&raw const LAYOUT).cast() }
}

/// fio's minor version: 33 for fio 3.33.
pub fn release() -> u32 {
    fio().layout.release
}

/// The number of jobs in this fio run, including jobs that use other engines.
pub fn job_count() -> usize {
    // SAFETY: the count is an unsigned int, and does not change once jobs run.
    unsafe { *with_exposed_provenance::<c_uint>(fio().job_count) as usize }
}

/// Logs an error through fio. In server mode, fio passes it on to the client.
pub fn log_error(message: &str) {
    let lines: Vec<_> = message.split('\n').map(vroom::units::printable).collect();
    let text = CString::new(lines.join("\n")).expect("control characters are escaped");
    // SAFETY: `log_err` takes arguments like `printf`, and the format matches the argument.
    unsafe {
        match function::<unsafe extern "C" fn(*const c_char, ...) -> isize>(c"log_err") {
            Ok(log) => _ = log(c"vroom: %s\n".as_ptr(), text.as_ptr()),
            Err(_) => log_note(message),
        }
    }
}

/// Writes a note straight to standard error. fio's own log would put it in the middle of the JSON
/// output.
pub fn log_note(message: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "vroom: {message}");
}

/// Writes `note` to standard error, unless the same note has already been written, for example for
/// another job.
pub fn announce(note: String) {
    static ANNOUNCED: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut announced = ANNOUNCED.lock().unwrap_or_else(PoisonError::into_inner);
    if !announced.contains(&note) {
        log_note(&note);
        announced.push(note);
    }
}

/// Whether fio is a development snapshot, built from a commit between two releases.
pub fn is_snapshot() -> bool {
    fio().version.contains("-g")
}
