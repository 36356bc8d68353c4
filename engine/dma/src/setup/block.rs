//! The ioctls of the kernel's block devices.
#![allow(unsafe_code)]

use std::{fs::File, io, ptr};

use crate::{processes::DeviceNumber, sys::ioctl};

const BLKRRPART: u32 = 0x125f;
const BLKFLSBUF: u32 = 0x1261;
const LOOP_GET_STATUS64: u32 = 0x4c05;

/// The start of the kernel's `loop_info64`.
#[repr(C)]
struct LoopInfo {
    device: u64,
    inode: u64,
    /// What the backing file stands for, if it is a device node.
    rdevice: u64,
    rest: [u8; 208],
}

const _: () = assert!(size_of::<LoopInfo>() == 232);

/// The block device that a loop device lies on, unless that is a regular file or nothing.
pub fn loop_backing_device(device: &File) -> io::Result<Option<DeviceNumber>> {
    let mut info = LoopInfo { device: 0, inode: 0, rdevice: 0, rest: [0; _] };
    // SAFETY: the structure is the request's own.
    match unsafe { ioctl(device, LOOP_GET_STATUS64, &mut info) } {
        Err(error) if error.raw_os_error() == Some(libc::ENXIO) => Ok(None),
        outcome => outcome.map(|_| {
            let (major, minor) = (rustix::fs::major(info.rdevice), rustix::fs::minor(info.rdevice));
            (info.rdevice != 0).then_some(DeviceNumber { is_block: true, major, minor })
        }),
    }
}

/// Empties a disk's page cache, and reads its partition table anew.
pub fn reread_disk(disk: &File) -> io::Result<()> {
    // SAFETY: neither request takes an argument.
    let send = |request| unsafe { ioctl(disk, request, ptr::null_mut::<u8>()) };
    send(BLKFLSBUF)?;
    match send(BLKRRPART) {
        // The kernel keeps no partitions for this disk.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
        outcome => outcome.map(drop),
    }
}
