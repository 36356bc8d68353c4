//! Opening and claiming the kernel's block devices, and their ioctls.
#![allow(unsafe_code)]

use std::{
    fs::File,
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    sync::{Arc, Mutex, PoisonError, Weak},
};

use rustix::{
    fs::OFlags,
    io::Errno,
    ioctl::{Getter, NoArg, Opcode, ioctl},
};
use vroom_dma::{Host, processes::DeviceNumber};

const BLKRRPART: Opcode = 0x125f;
const BLKFLSBUF: Opcode = 0x1261;
const LOOP_GET_STATUS64: Opcode = 0x4c05;

/// The start of the kernel's `loop_info64`.
#[repr(C)]
struct LoopInfo {
    device: u64,
    inode: u64,
    /// The device number of the backing file, if that is a device node.
    rdevice: u64,
    rest: [u8; 208],
}

const _: () = assert!(size_of::<LoopInfo>() == 232);

/// Opens `/dev/NAME`, if that is the block device which sysfs knows by that name.
pub fn open_block_device(host: &Host, name: &str, flags: OFlags) -> io::Result<File> {
    let path = host.path(format!("/dev/{name}"));
    let expected = DeviceNumber::in_sysfs(host, "block", name);
    if expected.is_none() || DeviceNumber::of_node(&path) != expected {
        return Err(io::Error::other("it is missing or another device"));
    }
    File::options().read(true).custom_flags(flags.bits() as i32).open(path)
}

/// A whole disk that is open with `O_EXCL`.
pub struct ClaimedDisk {
    pub name: String,
    pub file: Arc<File>,
}

impl ClaimedDisk {
    /// All claims of this process on a disk share one open file. The kernel would refuse a second,
    /// and two namespaces or ports of a drive could not be used together.
    pub fn take(host: &Host, name: &str) -> io::Result<Self> {
        static OURS: Mutex<Vec<Weak<File>>> = Mutex::new(Vec::new());

        let mut ours = OURS.lock().unwrap_or_else(PoisonError::into_inner);
        ours.retain(|file| file.strong_count() > 0);
        let node = host.path(format!("/dev/{name}")).metadata()?;
        let is_this_disk = |file: &Arc<File>| {
            file.metadata().is_ok_and(|open| (open.dev(), open.ino()) == (node.dev(), node.ino()))
        };
        let file = match ours.iter().filter_map(Weak::upgrade).find(is_this_disk) {
            Some(file) => file,
            None => {
                let file = Arc::new(open_block_device(host, name, OFlags::EXCL)?);
                ours.push(Arc::downgrade(&file));
                file
            }
        };
        Ok(Self { name: name.into(), file })
    }
}

/// The block device that a loop device lies on, unless that is a regular file or nothing.
pub fn loop_backing_device(device: &File) -> io::Result<Option<DeviceNumber>> {
    // SAFETY: `LoopInfo` has the layout that this request writes.
    let info = match unsafe { ioctl(device, Getter::<LOOP_GET_STATUS64, LoopInfo>::new()) } {
        Err(Errno::NXIO) => return Ok(None),
        outcome => outcome?,
    };
    let (major, minor) = (rustix::fs::major(info.rdevice), rustix::fs::minor(info.rdevice));
    Ok((info.rdevice != 0).then_some(DeviceNumber { is_block: true, major, minor }))
}

/// Writes a block device's dirty pages, and empties its page cache.
pub fn write_back(device: &File) -> io::Result<()> {
    // SAFETY: this request takes no argument.
    Ok(unsafe { ioctl(device, NoArg::<BLKFLSBUF>::new()) }?)
}

/// Empties a disk's page cache, and reads its partition table anew.
pub fn reread_disk(disk: &File) -> io::Result<()> {
    write_back(disk)?;
    // SAFETY: this request takes no argument.
    match unsafe { ioctl(disk, NoArg::<BLKRRPART>::new()) } {
        // The kernel keeps no partitions for this disk.
        Err(Errno::INVAL) => Ok(()),
        outcome => Ok(outcome?),
    }
}
