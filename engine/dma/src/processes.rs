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

    /// The device that sysfs knows by this class and name, such as `block` and `nvme0n1`.
    pub fn in_sysfs(host: &Host, class: &str, name: &str) -> Option<Self> {
        Self::parse(&host.read(format!("/sys/class/{class}/{name}/dev"))?, class == "block")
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
    /// The process with this ID.
    pub fn of(host: &Host, pid: u32) -> Self {
        Self { pid, name: printable(&host.read(format!("/proc/{pid}/comm")).unwrap_or_default()) }
    }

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
    let descriptors = |thread: &str| host.list(format!("/proc/{thread}/fd"));
    let mut thread = pid.to_string();
    let mut open = descriptors(&thread);
    if open.is_empty() {
        // Once the main thread has exited, only the others show what the process has open.
        let mut others =
            host.list(format!("/proc/{pid}/task")).into_iter().filter(|id| *id != thread);
        if let Some(living) = others.find(|id| !descriptors(id).is_empty()) {
            (open, thread) = (descriptors(&living), living);
        }
    }
    let open = open.into_iter().map(|fd| format!("fd/{fd}"));
    let maps = host.read(format!("/proc/{thread}/maps")).unwrap_or_default();
    let shared_mapping = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let (end, rest) = rest.split_once(' ')?;
        // map_files has no leading zeroes.
        let [start, end] = [start, end].map(|address| address.trim_start_matches('0'));
        (rest.get(3..4) == Some("s")).then(|| format!("map_files/{start}-{end}"))
    };
    let links = open.chain(maps.lines().filter_map(shared_mapping));
    links
        .filter_map(|link| DeviceNumber::of_node(&host.path(format!("/proc/{thread}/{link}"))))
        .collect()
}

/// Who has each of `devices` open, unless [`blindness`] hides them.
pub fn openers(host: &Host, devices: &[DeviceNumber]) -> Vec<(DeviceNumber, Process)> {
    let mut found = Vec::new();
    for pid in pids(host).filter(|_| !devices.is_empty()) {
        let open = devices_of(host, pid);
        for &device in devices.iter().filter(|device| open.contains(device)) {
            found.push((device, Process::of(host, pid)));
        }
    }
    found
}

/// Why some processes' open files cannot be seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blindness {
    /// /proc shows only the processes of one container.
    PidNamespace,
    /// We may not look into other users' processes.
    NoPermission,
    /// A security module keeps us from looking into this process.
    Denied(Process),
}

/// None if [`openers`] sees every process of the machine.
pub fn blindness(host: &Host) -> Option<Blindness> {
    /// The kernel's PROC_PID_INIT_INO.
    const INITIAL_NAMESPACE: &str = "pid:[4026531836]";

    // Without a security module, the first process's links take the same permission as any other's.
    let of_all = match fs::read_link(host.path("/proc/1/ns/pid")) {
        Ok(name) => (name != Path::new(INITIAL_NAMESPACE)).then_some(Blindness::PidNamespace),
        // A kernel without PID namespaces has no such link, and hides nobody.
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            fs::read_link(host.path("/proc/1/cwd")).is_err().then_some(Blindness::NoPermission)
        }
        Err(_) => Some(Blindness::NoPermission),
    };
    // This asks about processes, and not about their files: even root is denied a look at a file on
    // another user's FUSE mount, and under SELinux at many sockets. Neither can be a disk.
    let is_denied = |pid: u32| {
        let link = fs::read_link(host.path(format!("/proc/{pid}/cwd")));
        link.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    };
    // A process that exits during the call also gives EACCES, but only once.
    let denied = || pids(host).find(|&pid| is_denied(pid) && is_denied(pid));
    of_all.or_else(|| denied().map(|pid| Blindness::Denied(Process::of(host, pid))))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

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

    #[test]
    fn one_process_that_cannot_be_looked_into_is_named() {
        let root = tempfile::tempdir().unwrap();
        let [first, guarded] = ["proc/1", "proc/7"].map(|path| root.path().join(path));
        for process in [&first, &guarded] {
            fs::create_dir_all(process).unwrap();
            symlink("/", process.join("cwd")).unwrap();
        }
        // Capabilities belong to a thread, and without them modes bind root too.
        let sets = capabilities(None).unwrap();
        let without = rustix::thread::CapabilitySets { effective: CapabilitySet::empty(), ..sets };
        fs::set_permissions(&guarded, fs::Permissions::from_mode(0o0)).unwrap();
        set_capabilities(None, without).unwrap();
        let found = blindness(&Host::at(root.path()));
        set_capabilities(None, sets).unwrap();
        fs::set_permissions(&guarded, fs::Permissions::from_mode(0o700)).unwrap();
        assert!(matches!(found, Some(Blindness::Denied(Process { pid: 7, .. }))), "{found:?}");
    }

    #[test]
    fn a_process_whose_main_thread_has_exited_is_still_an_opener() {
        let root = tempfile::tempdir().unwrap();
        // /proc does not list a thread's own directory, but it does have one.
        for directory in ["proc/7/fd", "proc/7/task/7", "proc/7/task/8", "proc/8/fd"] {
            fs::create_dir_all(root.path().join(directory)).unwrap();
        }
        symlink("/dev/null", root.path().join("proc/8/fd/3")).unwrap();
        let null = DeviceNumber::of_node("/dev/null".as_ref()).unwrap();
        assert_eq!(devices_of(&Host::at(root.path()), 7), [null]);
    }
}
