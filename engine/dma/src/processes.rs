//! Finds the processes that have a device open, under whatever name they opened it.

use std::{fmt, path::Path};

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};

use crate::{Host, units::printable};

/// What a device node stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceNumber {
    /// A block device, rather than a character device.
    pub is_block: bool,
    /// The major number.
    pub major: u32,
    /// The minor number.
    pub minor: u32,
}

impl DeviceNumber {
    /// The device behind `path`, if that leads to a device node.
    pub fn of_node(path: &Path) -> Option<Self> {
        // Without DONT_SYNC, somebody's file on a dead network mount would hang the search.
        let status = statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE).ok()?;
        let is_block = match FileType::from_raw_mode(status.stx_mode.into()) {
            FileType::BlockDevice => true,
            FileType::CharacterDevice => false,
            _ => return None,
        };
        Some(Self { is_block, major: status.stx_rdev_major, minor: status.stx_rdev_minor })
    }

    /// Parses `259:0`, as sysfs has it.
    pub fn parse(text: &str, is_block: bool) -> Option<Self> {
        let (major, minor) = text.split_once(':')?;
        Some(Self { is_block, major: major.parse().ok()?, minor: minor.parse().ok()? })
    }
}

/// A running process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    /// Its ID.
    pub pid: u32,
    /// Its command's name.
    pub name: String,
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", self.name, self.pid)
    }
}

/// Who has each of `devices` open. Only root sees other users' processes.
pub fn openers(host: &Host, devices: &[DeviceNumber]) -> Vec<(DeviceNumber, Process)> {
    let mut found = Vec::new();
    for pid in host.list("/proc").iter().filter_map(|name| name.parse::<u32>().ok()) {
        let open: Vec<_> = (host.list(format!("/proc/{pid}/fd")).iter())
            .filter_map(|fd| DeviceNumber::of_node(&host.path(format!("/proc/{pid}/fd/{fd}"))))
            .collect();
        for &device in devices.iter().filter(|device| open.contains(device)) {
            let name = printable(&host.read(format!("/proc/{pid}/comm")).unwrap_or_default());
            found.push((device, Process { pid, name }));
        }
    }
    found
}
