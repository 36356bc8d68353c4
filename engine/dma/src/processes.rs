//! Finds the processes that have a device open, under whatever name they opened it.

use std::{fmt, fs, io, path::Path};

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

impl Process {
    /// Whether it is the calling process. /proc may number processes otherwise than we do.
    pub fn is_this_one(&self, host: &Host) -> bool {
        host.link_name("/proc/self") == Some(self.pid.to_string())
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", self.name, self.pid)
    }
}

fn pids(host: &Host) -> impl Iterator<Item = u32> {
    host.list("/proc").into_iter().filter_map(|name| name.parse().ok())
}

/// The devices that a process has open, or has mapped and then closed.
fn devices_of(host: &Host, pid: u32) -> Vec<DeviceNumber> {
    let open = host.list(format!("/proc/{pid}/fd")).into_iter().map(|fd| format!("fd/{fd}"));
    let maps = host.read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let shared_mapping = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let (end, rest) = rest.split_once(' ')?;
        // map_files has no leading zeroes.
        let [start, end] = [start, end].map(|address| address.trim_start_matches('0'));
        (rest.get(3..4) == Some("s")).then(|| format!("map_files/{start}-{end}"))
    };
    let links = open.chain(maps.lines().filter_map(shared_mapping));
    links
        .filter_map(|link| DeviceNumber::of_node(&host.path(format!("/proc/{pid}/{link}"))))
        .collect()
}

/// Who has each of `devices` open, unless [`blindness`] hides them.
pub fn openers(host: &Host, devices: &[DeviceNumber]) -> Vec<(DeviceNumber, Process)> {
    let mut found = Vec::new();
    for pid in pids(host).filter(|_| !devices.is_empty()) {
        let open = devices_of(host, pid);
        for &device in devices.iter().filter(|device| open.contains(device)) {
            let name = printable(&host.read(format!("/proc/{pid}/comm")).unwrap_or_default());
            found.push((device, Process { pid, name }));
        }
    }
    found
}

/// Why some processes' open files cannot be seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blindness {
    /// /proc shows only the processes of one container.
    PidNamespace,
    /// We may not look into other users' processes.
    NoPermission,
}

/// None if [`openers`] sees every process of the machine.
pub fn blindness(host: &Host) -> Option<Blindness> {
    /// The kernel's PROC_PID_INIT_INO.
    const INITIAL_NAMESPACE: &str = "pid:[4026531836]";

    // Following a link of the first process takes the same permission as following any other.
    match fs::read_link(host.path("/proc/1/ns/pid")) {
        Ok(name) => (name != Path::new(INITIAL_NAMESPACE)).then_some(Blindness::PidNamespace),
        // A kernel without PID namespaces has no such link, and hides nobody.
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            fs::read_link(host.path("/proc/1/cwd")).is_err().then_some(Blindness::NoPermission)
        }
        Err(_) => Some(Blindness::NoPermission),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_the_first_pid_namespace_or_none_shows_every_process() {
        for (links, expected) in [
            (&[("ns/pid", "pid:[4026531836]")][..], None),
            (&[("ns/pid", "pid:[4026532201]")], Some(Blindness::PidNamespace)),
            (&[("cwd", "/")], None),
            // As with the mount option hidepid.
            (&[], Some(Blindness::NoPermission)),
        ] {
            let root = tempfile::tempdir().unwrap();
            fs::create_dir_all(root.path().join("proc/1/ns")).unwrap();
            for (link, target) in links {
                symlink(target, root.path().join("proc/1").join(link)).unwrap();
            }
            assert_eq!(blindness(&Host::at(root.path())), expected);
        }
    }
}
