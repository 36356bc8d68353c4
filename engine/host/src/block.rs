//! The ioctls of the kernel's block devices.
#![allow(unsafe_code)]

use std::{fs::File, io};

use rustix::{
    io::Errno,
    ioctl::{Getter, NoArg, Opcode, ioctl},
};
use vroom_dma::processes::DeviceNumber;

const BLKRRPART: Opcode = 0x125f;
const BLKFLSBUF: Opcode = 0x1261;
const LOOP_GET_STATUS64: Opcode = 0x4c05;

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
    // SAFETY: the structure is the request's own.
    let info = match unsafe { ioctl(device, Getter::<LOOP_GET_STATUS64, LoopInfo>::new()) } {
        Err(Errno::NXIO) => return Ok(None),
        outcome => outcome?,
    };
    let (major, minor) = (rustix::fs::major(info.rdevice), rustix::fs::minor(info.rdevice));
    Ok((info.rdevice != 0).then_some(DeviceNumber { is_block: true, major, minor }))
}

/// Empties a disk's page cache, and reads its partition table anew.
pub fn reread_disk(disk: &File) -> io::Result<()> {
    // SAFETY: this request takes no argument.
    unsafe { ioctl(disk, NoArg::<BLKFLSBUF>::new()) }?;
    // SAFETY: nor does this one.
    match unsafe { ioctl(disk, NoArg::<BLKRRPART>::new()) } {
        // The kernel keeps no partitions for this disk.
        Err(Errno::INVAL) => Ok(()),
        outcome => Ok(outcome?),
    }
}
