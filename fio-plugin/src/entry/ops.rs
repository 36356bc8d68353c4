//! The table that tells fio of the engine's hooks and options.

use std::{
    ffi::{CStr, c_void},
    mem::offset_of,
    ptr,
};

use super::{boundary::OPS, hooks, zone_hooks};
use crate::{
    abi::{self, EngineData, MARK, layout::*},
    option_table,
};

/// The size of our table of hooks. It is larger than fio's `ioengine_ops` structure in any release.
const OPS_BYTES: usize = 512;

/// A C structure that we fill in for fio. fio keeps a pointer to it, and writes to it, until the
/// process ends.
struct Structure(&'static mut [u64]);

impl Structure {
    fn new(bytes: usize) -> Self {
        Self(vec![0; bytes / 8].leak())
    }

    /// Sets the field at byte `offset`, which must still be zero. `value` is ORed in, because two
    /// four-byte fields can share one `u64`.
    fn set(&mut self, offset: usize, value: usize) {
        self.0[offset / 8] |= (value as u64) << (offset % 8 * 8);
    }

    fn address(self) -> usize {
        self.0.as_mut_ptr().expose_provenance()
    }
}

fn text(text: &'static CStr) -> usize {
    text.as_ptr().expose_provenance()
}

fn build_options(layout: &Layout) -> usize {
    // The table has two extra entries after the engine's options: the hidden option whose default
    // value is `MARK`, and an empty entry that ends the table.
    let mark = option_table::ALL.len();
    let mut table = Structure::new((mark + 2) * OPTION_BYTES);
    table.set(mark * OPTION_BYTES + OPTION_DEFAULT, text(MARK));
    let mut add = |index: usize, name, kind, place, help: Option<&'static CStr>| {
        for (offset, value) in [
            (0, text(name)),
            (8, text(name)),
            (OPTION_TYPE, kind),
            (OPTION_OFFSETS, place),
            (OPTION_HELP, text(help.unwrap_or(c"See the manual of vroom's fio engine"))),
            // To hide an option from `--enghelp`, give it a parent option that does not exist.
            (OPTION_PARENT, if help.is_some() { 0 } else { text(c"none") }),
            (OPTION_CATEGORY, CATEGORY_ENGINE),
            (OPTION_GROUP, 1 << layout.option_no_group_bit),
        ] {
            table.set(index * OPTION_BYTES + offset, value);
        }
    };
    for (index, option) in option_table::ALL.iter().enumerate() {
        let kind = if option.is_switch() { TYPE_SWITCH } else { TYPE_STORED_STRING };
        add(index, option.name, kind, offset_of!(EngineData, options) + 8 * index, option.help());
    }
    add(mark, c"vroom_mark", TYPE_STORED_STRING, offset_of!(EngineData, mark), None);
    table.address()
}

fn build(layout: &Layout) -> usize {
    let mut ops = Structure::new(OPS_BYTES);
    for (offset, value) in [
        (OPS_NAME, text(c"vroom")),
        (OPS_VERSION, layout.ops_version as usize),
        (OPS_FLAGS, ENGINE_FLAGS),
        (layout.ops_options_bytes as usize, size_of::<EngineData>()),
        (layout.ops_options as usize, build_options(layout)),
    ] {
        ops.set(offset, value);
    }
    for (offset, hook) in [
        (OPS_SETUP, hooks::setup as *const ()),
        (OPS_INIT, hooks::init as *const ()),
        (layout.ops_io_u_init as usize, hooks::io_u_init as *const ()),
        (OPS_POST_INIT, hooks::post_init as *const ()),
        (layout.ops_open_file as usize, hooks::open_file as *const ()),
        (OPS_QUEUE, hooks::queue as *const ()),
        (OPS_COMMIT, hooks::commit as *const ()),
        (OPS_GETEVENTS, hooks::getevents as *const ()),
        (OPS_EVENT, hooks::event as *const ()),
        (layout.ops_close_file as usize, hooks::leave_file_alone as *const ()),
        (layout.ops_unlink_file as usize, hooks::leave_file_alone as *const ()),
        (layout.ops_cleanup as usize, hooks::cleanup as *const ()),
        (layout.ops_zoned_model as usize, zone_hooks::zoned_model as *const ()),
        (layout.ops_report_zones as usize, zone_hooks::report as *const ()),
        (layout.ops_reset_zones as usize, zone_hooks::reset as *const ()),
        (layout.ops_max_open_zones as usize, zone_hooks::max_open as *const ()),
        (layout.ops_max_active_zones as usize, zone_hooks::max_active as *const ()),
        (layout.ops_finish_zones as usize, zone_hooks::finish as *const ()),
        (layout.ops_placements as usize, zone_hooks::placements as *const ()),
    ] {
        if offset != 0 {
            ops.set(offset, hook.expose_provenance());
        }
    }
    // SAFETY: the library is never unloaded, so the function outlives everything.
    unsafe { libc::atexit(hooks::at_exit) };
    ops.address()
}

/// The entry point that fio calls to load the engine. It stores the address of our table of hooks
/// in `*ops`, or null if we do not support this version of fio.
///
/// # Safety
/// `ops` must be valid for a write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn get_ioengine(ops: *mut *mut c_void) {
    let address = abi::load().map_or(0, |layout| *OPS.get_or_init(|| build(layout)));
    // SAFETY: the caller guarantees that `ops` is valid for a write.
    unsafe { *ops = ptr::with_exposed_provenance_mut(address) };
}
