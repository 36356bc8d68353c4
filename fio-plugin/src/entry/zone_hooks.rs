//! The functions that fio calls for `zonemode=zbd` and for data placement. It does so right after
//! `setup`, and resets and finishes zones also from a running job's thread.

use std::{
    ffi::{c_int, c_uint, c_void},
    mem::offset_of,
};

use vroom::{Admin, ZoneAction};

use super::hooks::guarded;
use crate::{
    Result,
    abi::{self, ThreadData, layout::*, log_error},
    device::Device,
    devices::Request,
    job::Job,
    zones,
};

/// In bytes. fio's conditions have the values of NVMe's states.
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

/// The identifiers follow it.
#[repr(C)]
pub struct Placements {
    count: u32,
    _next: u32,
}

/// Before 3.38, fio has room for this many placement identifiers. Later it asks how many there are.
const OLD_PLACEMENT_ROOM: usize = 128;

/// Gives `hook` the number of a job's file, and returns its result or a negative errno.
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
            // SAFETY: errno is this thread's. fio reads that, and not what we return.
            unsafe { *libc::__errno_location() = libc::EIO };
            -libc::EIO
        },
        |count| count as c_int,
    )
}

fn device(td: ThreadData, number: usize) -> Result<Device> {
    Ok(Request::of(td)?.open()?.swap_remove(number))
}

/// Answers with one number about a file's device.
///
/// # Safety
/// As for `for_file`, and `answer` must be valid for a write.
unsafe fn tell(
    td: *mut c_void,
    file: *mut c_void,
    answer: *mut c_uint,
    ask: fn(&Device) -> u32,
) -> c_int {
    // SAFETY: the caller vouches for both.
    unsafe {
        for_file(td, file, |td, number| device(td, number).map(|it| *answer = ask(&it)).map(|()| 0))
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
    let ask =
        |device: &Device| device.namespace.zones().and_then(|it| it.max_writable()).unwrap_or(0);
    // SAFETY: as in `zoned_model`.
    unsafe { tell(td, file, count, ask) }
}

pub unsafe extern "C" fn max_active(
    td: *mut c_void,
    file: *mut c_void,
    count: *mut c_uint,
) -> c_int {
    let ask = |device: &Device| device.namespace.zones().and_then(|it| it.max_active).unwrap_or(0);
    // SAFETY: as in `zoned_model`.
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
        let (admin, block) = (Admin::from(drive), namespace.block_bytes() as u64);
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
            // SAFETY: fio has room for as many as it asked for.
            unsafe { into.add(index).write(reported) };
        }
        Ok(zones.len())
    };
    // SAFETY: fio calls this after `setup`.
    unsafe { for_file(td, file, report) }
}

/// # Safety
/// As for `for_file`. A job that has started must be on its own thread, and in no other hook.
unsafe fn manage(
    td: *mut c_void,
    file: *mut c_void,
    action: ZoneAction,
    offset: u64,
    bytes: u64,
) -> c_int {
    let range = offset..offset.saturating_add(bytes);
    // SAFETY: the caller vouches for it, and a job with zones does not offload.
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
    // SAFETY: as in `reset`.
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
        // SAFETY: fio has room for that many identifiers after the header.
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
