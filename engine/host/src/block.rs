//! Opening and claiming the kernel's block devices, and their ioctls.
#![allow(unsafe_code)]

use std::{
    fs::File,
    io,
    ops::Range,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    sync::{Arc, Mutex, PoisonError, Weak},
};

use rustix::{
    fs::OFlags,
    io::Errno,
    ioctl::{Getter, NoArg, Opcode, Setter, Updater, ioctl, opcode},
};
use vroom_dma::{Host, processes::DeviceNumber};
use vroom_spec::zones::{ZoneAction, ZoneState};

/// The block layer counts in 512-byte sectors, whatever a disk's block size.
pub const SECTOR_BYTES: u64 = 512;

const BLKRRPART: Opcode = 0x125f;
const BLKFLSBUF: Opcode = 0x1261;
const BLKREPORTZONE: Opcode = opcode::read_write::<ZoneReportHeader>(0x12, 130);
const BLKRESETZONE: Opcode = opcode::write::<ZoneRange>(0x12, 131);
const BLKOPENZONE: Opcode = opcode::write::<ZoneRange>(0x12, 134);
const BLKCLOSEZONE: Opcode = opcode::write::<ZoneRange>(0x12, 135);
const BLKFINISHZONE: Opcode = opcode::write::<ZoneRange>(0x12, 136);
const LOOP_GET_STATUS64: Opcode = 0x4c05;

const ZONES_PER_REPORT: usize = 256;

/// The start of the kernel's `loop_info64`.
#[repr(C)]
struct LoopInfo {
    device: u64,
    inode: u64,
    /// The device number of the backing file, if that is a device node.
    rdevice: u64,
    rest: [u8; 208],
}

/// The kernel's `blk_zone_range`: the first sector, and the number of sectors.
type ZoneRange = [u64; 2];

/// The kernel's `blk_zone_report`, without its zones.
#[repr(C)]
struct ZoneReportHeader {
    sector: u64,
    zones: u32,
    flags: u32,
}

/// The kernel's `blk_zone`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct ReportedZone {
    start: u64,
    sectors: u64,
    write_pointer: u64,
    kind: u8,
    /// The zone's state. The kernel uses the same numbers as NVMe.
    condition: u8,
    rest: [u16; 19],
}

#[repr(C)]
struct ZoneReport(ZoneReportHeader, [ReportedZone; ZONES_PER_REPORT]);

const _: () = assert!(size_of::<LoopInfo>() == 232 && size_of::<ReportedZone>() == 64);

/// Opens `/dev/NAME`, after checking that its device number matches that of `NAME` in sysfs. The
/// file is read-only unless `flags` say otherwise.
pub fn open_block_device(host: &Host, name: &str, flags: OFlags) -> io::Result<File> {
    let path = host.path(format!("/dev/{name}"));
    let expected = DeviceNumber::in_sysfs(host, "block", name);
    if expected.is_none() || DeviceNumber::of_node(&path) != expected {
        return Err(io::Error::other("it is missing or another device"));
    }
    let writes = flags.contains(OFlags::RDWR);
    File::options().read(true).write(writes).custom_flags(flags.bits() as i32).open(path)
}

/// A whole disk that is open with `O_EXCL`.
pub struct ClaimedDisk {
    pub host: Host,
    pub name: String,
    pub file: Arc<File>,
}

impl ClaimedDisk {
    /// Opens a disk exclusively. If this process has already claimed the disk, the new claim shares
    /// the same open file, because the kernel would refuse a second `O_EXCL` open. Without sharing,
    /// we could not use two namespaces or ports of a drive together.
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
        Ok(Self { host: host.clone(), name: name.into(), file })
    }

    /// Whether this process has another claim on the disk, and so may have I/O in flight on it.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.file) > 1
    }
}

/// Returns the number of the block device that backs the loop device `device`. Returns `None` if
/// the loop device is backed by a regular file, or by nothing.
pub fn loop_backing_device(device: &File) -> io::Result<Option<DeviceNumber>> {
    // SAFETY: `LoopInfo` has the layout that this request writes.
    let info = match unsafe { ioctl(device, Getter::<LOOP_GET_STATUS64, LoopInfo>::new()) } {
        Err(Errno::NXIO) => return Ok(None),
        outcome => outcome?,
    };
    let (major, minor) = (rustix::fs::major(info.rdevice), rustix::fs::minor(info.rdevice));
    Ok((info.rdevice != 0).then_some(DeviceNumber { is_block: true, major, minor }))
}

/// Writes back a block device's dirty pages. Unlike `fsync`, this sends no command to the drive if
/// no page is dirty.
pub fn write_dirty_pages(device: &File) -> io::Result<()> {
    let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE
        | libc::SYNC_FILE_RANGE_WRITE
        | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    // SAFETY: the call takes no pointer. A length of zero stands for the whole device.
    match unsafe { libc::sync_file_range(device.as_raw_fd(), 0, 0, flags) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Writes a block device's dirty pages, and empties its page cache. Each partition has its own page
/// cache.
pub fn drop_page_cache(device: &File) -> io::Result<()> {
    // SAFETY: this request takes no argument.
    Ok(unsafe { ioctl(device, NoArg::<BLKFLSBUF>::new()) }?)
}

/// Makes the kernel read a disk's partition table again. The kernel refuses while a partition is
/// open.
pub fn reread_partitions(disk: &File) -> io::Result<()> {
    // SAFETY: this request takes no argument.
    match unsafe { ioctl(disk, NoArg::<BLKRRPART>::new()) } {
        // These errors are harmless: the kernel keeps no partitions for this disk, or has removed
        // the disk along with its namespace.
        Err(Errno::INVAL | Errno::NXIO) => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// Has the kernel change the zones in a range of sectors. The disk must be open for writing.
pub fn manage_zones(disk: &File, action: ZoneAction, sectors: Range<u64>) -> io::Result<()> {
    let range: ZoneRange = [sectors.start, sectors.end - sectors.start];
    // SAFETY: each of these requests reads one `ZoneRange`.
    Ok(unsafe {
        match action {
            ZoneAction::Reset => ioctl(disk, Setter::<BLKRESETZONE, _>::new(range)),
            ZoneAction::Open => ioctl(disk, Setter::<BLKOPENZONE, _>::new(range)),
            ZoneAction::Close => ioctl(disk, Setter::<BLKCLOSEZONE, _>::new(range)),
            ZoneAction::Finish => ioctl(disk, Setter::<BLKFINISHZONE, _>::new(range)),
        }
    }?)
}

/// Returns one range of sectors for each run of consecutive empty zones. The zones' states come
/// from the drive, and not from the kernel's cache.
pub fn empty_zones(disk: &File) -> io::Result<Vec<Range<u64>>> {
    let mut runs: Vec<Range<u64>> = Vec::new();
    let mut sector = 0;
    loop {
        let header = ZoneReportHeader { sector, zones: ZONES_PER_REPORT as u32, flags: 0 };
        let mut report = ZoneReport(header, [ReportedZone::default(); ZONES_PER_REPORT]);
        // SAFETY: the report has room for as many zones as its header says.
        unsafe { ioctl(disk, Updater::<BLKREPORTZONE, _>::new(&mut report)) }?;
        let zones = &report.1[..report.0.zones as usize];
        for zone in zones.iter().filter(|zone| zone.condition == ZoneState::Empty as u8) {
            match runs.last_mut() {
                Some(run) if run.end == zone.start => run.end += zone.sectors,
                _ => runs.push(zone.start..zone.start + zone.sectors),
            }
        }
        match zones.last().map(|last| last.start + last.sectors) {
            Some(end) if end > sector => sector = end,
            _ => return Ok(runs),
        }
    }
}
