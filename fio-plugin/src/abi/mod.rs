//! fio's calling convention, without fio's headers.
//!
//! The offsets come from a table by release. A snapshot can claim a release and have others, so
//! they are checked against the live structures, with reads that cannot fault, before any is used.
#![allow(unsafe_code)]

mod hooks;
mod io_u;
mod layout;
mod probe;
mod thread_data;

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    mem::transmute,
    sync::OnceLock,
};

use self::layout::{Layout, OPTION_OFFSETS};
pub use self::{
    io_u::{Action, IoU},
    thread_data::{EngineOption, ThreadData},
};

static FIO: OnceLock<Result<Fio, String>> = OnceLock::new();

/// The fio that has loaded us.
struct Fio {
    version: String,
    layout: Layout,
    find_option: unsafe extern "C" fn(*const c_char) -> *const u8,
    init_engine: unsafe extern "C" fn(*mut c_void) -> c_int,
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

impl Fio {
    fn find() -> Result<Self, String> {
        // SAFETY: in every release, this is a C string and those are functions of these types.
        let fio = unsafe {
            let version = CStr::from_ptr(symbol(c"fio_version_string")?.cast()).to_string_lossy();
            Self {
                layout: Layout::of(&version)?,
                version: version.into_owned(),
                find_option: transmute::<
                    *mut c_void,
                    unsafe extern "C" fn(*const c_char) -> *const u8,
                >(symbol(c"fio_option_find")?),
                init_engine: transmute::<*mut c_void, unsafe extern "C" fn(*mut c_void) -> c_int>(
                    symbol(c"td_io_init")?,
                ),
            }
        };
        if fio.option_offset(c"thread", 0) != Some(fio.layout.options_use_thread as usize) {
            return Err(fio.mismatch("its job options"));
        }
        Ok(fio)
    }

    /// Where in a job's options the `index`th value of a core option is, if this release has it.
    fn option_offset(&self, name: &CStr, index: usize) -> Option<usize> {
        // SAFETY: the function takes a C string.
        let option = unsafe { (self.find_option)(name.as_ptr()) };
        let offset: u32 = probe::read(option.addr().checked_add(OPTION_OFFSETS + 4 * index)?)?;
        Some(offset as usize).filter(|&offset| offset != 0)
    }

    fn mismatch(&self, part: &str) -> String {
        format!(
            "this fio says that it is {}, but {part} are laid out differently, so nothing was run\n  \
             fix: use a tagged release of fio",
            self.version
        )
    }
}

/// Only hooks call this, and fio has none unless it was found.
#[inline]
fn fio() -> &'static Fio {
    match FIO.get() {
        Some(Ok(fio)) => fio,
        _ => unreachable!("the engine was not loaded"),
    }
}

/// Reports through fio, which in server mode passes it on to the client.
pub fn log_error(message: &str) {
    let lines: Vec<_> = message.split('\n').map(vroom::units::printable).collect();
    let text = CString::new(lines.join("\n")).expect("control characters are escaped");
    match symbol(c"log_err") {
        // SAFETY: it is a function like `printf`, and the format matches the argument.
        Ok(log) => unsafe {
            let log =
                transmute::<*mut c_void, unsafe extern "C" fn(*const c_char, ...) -> isize>(log);
            log(c"vroom: %s\n".as_ptr(), text.as_ptr());
        },
        Err(_) => log_note(message),
    }
}

/// Goes straight to standard error: fio's own log would put it in the middle of JSON output.
pub fn log_note(message: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "vroom: {message}");
}
