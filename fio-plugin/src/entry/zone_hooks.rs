//! The hooks for `zonemode=zbd` and for data placement. fio calls them right after `setup`. fio
//! also calls the hooks that reset and finish zones later, from the thread of a running job.

use std::{
    ffi::{c_int, c_uint, c_void},
    mem::offset_of,
};

use vroom::{Admin, ZoneAction};

use super::boundary::guarded;
use crate::{
    Result,
    abi::{self, ThreadData, layout::*, log_error},
    device::Device,
    devices::DeviceRequest,
    job::Job,
    zones,
};

/// fio's structure for one zone. Positions and sizes are in bytes. `condition` takes the same
/// values as NVMe's zone state.
#[repr(C)]
pub struct ReportedZone {
    start: u64,
    write_pointer: u64,
    bytes: u64,
    capacity: u64,
    kind: u32,
    condition: u32,
}

const _: () = assert!(
    size_of::<ReportedZone>() == ZONE_BYTES && offset_of!(ReportedZone, capacity) == ZONE_CAPACITY
);

/// The header of fio's list of placement identifiers. The identifiers follow it in memory.
#[repr(C)]
pub struct Placements {
    count: u32,
    _next: u32,
}

/// Before 3.38, fio provides room for this many placement identifiers. Later releases first ask how
/// many there are.
const OLD_PLACEMENT_ROOM: usize = 128;

/// Calls `hook` with the index of `file` among the job's files. Returns the hook's result, or a
/// negative errno.
///
/// # Safety
/// `setup` must have succeeded for `td`.
unsafe fn for_file(
    td: *mut c_void,
    file: *mut c_void,
    hook: impl FnOnce(ThreadData, usize) -> Result<usize>,
) -> c_int {
    // SAFETY: `setup`, or `init` before it, has checked the layout.
    let td = unsafe { ThreadData::trusted(td) };
    let outcome = guarded(Err("the engine has failed".into()), || {
        let number = td.files().iter().position(|known| known.is_at(file));
        hook(td, number.ok_or("fio asks about a file that is not the job's")?)
    });
    outcome.map_or_else(
        |error| {
            log_error(&error.to_string());
            td.fail(libc::EIO);
            // SAFETY: errno is thread-local. We must set errno, because fio reads errno instead of
            // our return value.
            unsafe { *libc::__errno_location() = libc::EIO };
            -libc::EIO
        },
        |count| count as c_int,
    )
}

fn device(td: ThreadData, number: usize) -> Result<Device> {
    Ok(DeviceRequest::of(td)?.open()?.swap_remove(number))
}

/// Calls `ask` with the device behind `file`, and writes the result to `answer`.
///
/// # Safety
/// `setup` must have succeeded for `td`, and `answer` must be valid for a write.
unsafe fn tell(
    td: *mut c_void,
    file: *mut c_void,
    answer: *mut c_uint,
    ask: fn(&Device) -> u32,
) -> c_int {
    // SAFETY: the caller guarantees that `setup` has succeeded, and that `answer` can be written.
    unsafe {
        for_file(td, file, |td, number| {
            device(td, number).map(|device| *answer = ask(&device)).map(|()| 0)
        })
    }
}

pub unsafe extern "C" fn zoned_model(
    td: *mut c_void,
    file: *mut c_void,
    model: *mut c_uint,
) -> c_int {
    let ask = |device: &Device| {
        device.namespace.zones().map_or(ZONED_MODEL_NONE, |_| ZONED_MODEL_HOST_MANAGED) as u32
    };
    // SAFETY: fio calls this after `setup`, with room for the answer.
    unsafe { tell(td, file, model, ask) }
}

pub unsafe extern "C" fn max_open(td: *mut c_void, file: *mut c_void, count: *mut c_uint) -> c_int {
    let ask = |device: &Device| {
        device.namespace.zones().and_then(|zones| zones.max_writable()).unwrap_or(0)
    };
    // SAFETY: fio calls this after `setup`, with room for the answer.
    unsafe { tell(td, file, count, ask) }
}

pub unsafe extern "C" fn max_active(
    td: *mut c_void,
    file: *mut c_void,
    count: *mut c_uint,
) -> c_int {
    let ask =
        |device: &Device| device.namespace.zones().and_then(|zones| zones.max_active).unwrap_or(0);
    // SAFETY: fio calls this after `setup`, with room for the answer.
    unsafe { tell(td, file, count, ask) }
}

pub unsafe extern "C" fn report(
    td: *mut c_void,
    file: *mut c_void,
    offset: u64,
    into: *mut ReportedZone,
    room: c_uint,
) -> c_int {
    let report = |td, number| {
        let Device { drive, namespace, .. } = device(td, number)?;
        let admin = Admin::from(drive);
        let block = namespace.block_bytes() as u64;
        let bytes = admin.zoned_namespace()?.1.zone_blocks * block;
        let zones = admin.zones(offset / block, room as usize)?;
        for (index, zone) in zones.iter().enumerate() {
            let reported = ReportedZone {
                start: zone.start * block,
                write_pointer: (zone.start + zone.capacity - zone.room()) * block,
                bytes,
                capacity: zone.capacity * block,
                kind: ZONE_TYPE_SEQUENTIAL as u32,
                condition: zone.state as u32,
            };
            // SAFETY: `into` has room for as many zones as fio asked for, and no more were fetched.
            unsafe { into.add(index).write(reported) };
        }
        Ok(zones.len())
    };
    // SAFETY: fio calls this after `setup`.
    unsafe { for_file(td, file, report) }
}

/// # Safety
/// `setup` must have succeeded for `td`. If the job has started, this function must run on the
/// job's thread, and not inside another hook.
unsafe fn manage(
    td: *mut c_void,
    file: *mut c_void,
    action: ZoneAction,
    offset: u64,
    bytes: u64,
) -> c_int {
    let range = offset..offset.saturating_add(bytes);
    // SAFETY: the caller guarantees that nothing else uses the job now. No worker can, because a
    // job with zones is not allowed to offload.
    unsafe {
        for_file(td, file, |td, number| {
            match (*td.engine_data::<Job, ()>()).job.as_mut() {
                Some(job) => job.manage_zones(number, action, range),
                None => {
                    let device = device(td, number)?;
                    zones::manage(&mut device.queue_pair(1)?, &device.namespace, action, range)
                }
            }
            .map(|()| 0)
        })
    }
}

pub unsafe extern "C" fn reset(
    td: *mut c_void,
    file: *mut c_void,
    offset: u64,
    bytes: u64,
) -> c_int {
    // SAFETY: fio calls this after `setup`, or from the job's thread.
    unsafe { manage(td, file, ZoneAction::Reset, offset, bytes) }
}

pub unsafe extern "C" fn finish(
    td: *mut c_void,
    file: *mut c_void,
    offset: u64,
    bytes: u64,
) -> c_int {
    // SAFETY: fio calls this after `setup`, or from the job's thread.
    unsafe { manage(td, file, ZoneAction::Finish, offset, bytes) }
}

pub unsafe extern "C" fn placements(
    td: *mut c_void,
    file: *mut c_void,
    list: *mut Placements,
) -> c_int {
    let fetch = |td, number| {
        let release = abi::release();
        if release == 37 && abi::is_snapshot() {
            return Err(
                "data placement changed between fio 3.37 and 3.38\n  fix: use a release".into()
            );
        }
        let all = Admin::from(device(td, number)?.drive).placements()?;
        // SAFETY: fio provides room for `room` identifiers after the header.
        unsafe {
            let room = if release < 38 { OLD_PLACEMENT_ROOM } else { (*list).count as usize };
            for (index, placement) in all.iter().take(room).enumerate() {
                list.add(1).cast::<u16>().add(index).write(placement.id);
            }
            (*list).count = if room == 0 { all.len() } else { all.len().min(room) } as u32;
        }
        Ok(0)
    };
    // SAFETY: fio calls this after `setup`.
    unsafe { for_file(td, file, fetch) }
}
