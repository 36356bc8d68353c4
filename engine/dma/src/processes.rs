//! Finds the processes that have a device open, under whatever name they opened it.

use std::{collections::HashSet, fmt, fs, io, iter, path::Path};

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};

use crate::{Host, units::printable};

/// The identity of the device behind a device node: its type, and its major and minor numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceNumber {
    /// Whether this is a block device rather than a character device.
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

    /// Parses a device number in the `major:minor` form that sysfs uses, such as `259:0`.
    pub fn parse(text: &str, is_block: bool) -> Option<Self> {
        let (major, minor) = text.split_once(':')?;
        Some(Self { is_block, major: major.parse().ok()?, minor: minor.parse().ok()? })
    }
}

/// A running process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    /// The process ID.
    pub pid: u32,
    /// The command's name.
    pub name: String,
}

impl Process {
    /// The process with this ID.
    pub fn of(host: &Host, pid: u32) -> Self {
        Self { pid, name: printable(&host.read(format!("/proc/{pid}/comm")).unwrap_or_default()) }
    }

    /// Whether this is the calling process.
    pub fn is_this_one(&self, host: &Host) -> bool {
        own_pid(host) == Some(self.pid)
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

/// Our process ID as /proc shows it. It differs from `getpid` if /proc belongs to another PID
/// namespace.
pub fn own_pid(host: &Host) -> Option<u32> {
    host.link_name("/proc/self")?.parse().ok()
}

/// The fields of `/proc/PID/stat` that we read, by their numbers in proc(5).
#[derive(Clone, Copy)]
enum StatField {
    Parent = 4,
    Flags = 9,
    StartTime = 22,
}

fn stat_field(host: &Host, pid: u32, field: StatField) -> Option<u64> {
    // The second field is the command's name, in parentheses, and may itself hold any character.
    let stat = host.read(format!("/proc/{pid}/stat"))?;
    stat.rsplit_once(") ")?.1.split(' ').nth(field as usize - 3)?.parse().ok()
}

/// The time at which a process was started. It distinguishes the process from a later one with the
/// same ID.
pub fn start_time(host: &Host, pid: u32) -> Option<u64> {
    stat_field(host, pid, StatField::StartTime)
}

/// The state of a process that has not exited yet: running normally, or about to exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    /// The process is running, sleeping or stopped.
    Running,
    /// The process has been killed or is exiting, and may still have its files open.
    Ending,
}

/// Whether the process is running or ending. `None` once all its threads have exited, and so have
/// closed their files.
pub fn life(host: &Host, pid: u32) -> Option<Life> {
    const PF_EXITING: u64 = 4;
    let status = host.read(format!("/proc/{pid}/status"))?;
    let line = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let is_zombie = line("State:")?.starts_with(['Z', 'X']);
    if is_zombie && line("Threads:").is_none_or(|threads| threads == "1") {
        return None;
    }
    let pending = line("ShdPnd:").and_then(|mask| u64::from_str_radix(mask, 16).ok());
    let is_killed = pending.is_some_and(|mask| mask >> (libc::SIGKILL - 1) & 1 != 0);
    let is_exiting = stat_field(host, pid, StatField::Flags)? & PF_EXITING != 0;
    Some(if is_killed || is_exiting { Life::Ending } else { Life::Running })
}

/// If process `pid` was forked and has not called `exec` since, returns its parent's ID. Otherwise
/// returns `None`.
fn forked_from(host: &Host, pid: u32) -> Option<u32> {
    const PF_FORKNOEXEC: u64 = 0x40;
    stat_field(host, pid, StatField::Flags).filter(|flags| flags & PF_FORKNOEXEC != 0)?;
    stat_field(host, pid, StatField::Parent)?.try_into().ok()
}

/// The text of `mountinfo` for each mount namespace that has a process which we can see.
pub fn mount_tables(host: &Host) -> Vec<String> {
    let mut namespaces = HashSet::new();
    let is_first = |pid: &u32| namespaces.insert(host.link_name(format!("/proc/{pid}/ns/mnt")));
    pids(host)
        .filter(is_first)
        .filter_map(|pid| host.read(format!("/proc/{pid}/mountinfo")))
        .collect()
}

/// The devices that process `pid` has open, or still has mapped after closing them. Each device is
/// paired with the link in `/proc` that leads to it.
fn devices_of(host: &Host, pid: u32) -> Vec<(DeviceNumber, String)> {
    let descriptors = |thread: &str| host.list(format!("/proc/{thread}/fd"));
    let mut thread = pid.to_string();
    let mut open = descriptors(&thread);
    if open.is_empty() {
        // Once the main thread has exited, the process's open files are listed only under its other
        // threads.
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
        // The names in `map_files` have no leading zeroes, unlike the addresses in `maps`.
        let [start, end] = [start, end].map(|address| address.trim_start_matches('0'));
        (rest.get(3..4) == Some("s")).then(|| format!("map_files/{start}-{end}"))
    };
    let links = open.chain(maps.lines().filter_map(shared_mapping));
    let device = |link: &str| DeviceNumber::of_node(&host.path(format!("/proc/{thread}/{link}")));
    links.filter_map(|link| Some((device(&link)?, link))).collect()
}

/// Finds the processes that have any of `devices` open, and returns pairs of a device and a
/// process. Some processes may be missed, for the reason that [`blindness`] returns. Descriptors
/// that our own forks have inherited from us do not count, because any of our threads may be
/// spawning a program at this moment.
pub fn openers(host: &Host, devices: &[DeviceNumber]) -> Vec<(DeviceNumber, Process)> {
    let mut found = Vec::new();
    let own = own_pid(host);
    for pid in pids(host).filter(|_| !devices.is_empty()) {
        // Check whether the process is a fork before listing its descriptors. In the other order,
        // an `exec` between the two steps would clear PF_FORKNOEXEC, and the inherited descriptors
        // that we had listed would look like the process's own.
        let mut origins = iter::successors(forked_from(host, pid), |&pid| forked_from(host, pid));
        let inherited = origins.find(|&pid| Some(pid) == own).map(|own| devices_of(host, own));
        let mut open = devices_of(host, pid);
        open.retain(|link| !inherited.as_ref().is_some_and(|ours| ours.contains(link)));
        for &device in
            devices.iter().filter(|&device| open.iter().any(|(opened, _)| opened == device))
        {
            found.push((device, Process::of(host, pid)));
        }
    }
    found
}

/// The ID of a process that has a file descriptor for `device`. Unlike [`openers`], this does not
/// read any process's memory mappings, because reading them can block on a page that was swapped
/// out.
pub fn first_with_descriptor(host: &Host, device: DeviceNumber) -> Option<u32> {
    pids(host).find(|pid| {
        let is_device = |descriptor: &String| {
            DeviceNumber::of_node(&host.path(format!("/proc/{pid}/fd/{descriptor}")))
                == Some(device)
        };
        host.list(format!("/proc/{pid}/fd")).iter().any(is_device)
    })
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

/// The target of `/proc/PID/ns/pid` for a process in the host's own PID namespace. The number is
/// the kernel's `PROC_PID_INIT_INO`.
const INITIAL_NAMESPACE: &str = "pid:[4026531836]";

/// Whether this process is in a container's PID namespace. The answer does not depend on which
/// namespace's `/proc` is mounted.
pub fn is_in_pid_namespace(host: &Host) -> bool {
    host.link_name("/proc/self/ns/pid").is_some_and(|name| name != INITIAL_NAMESPACE)
}

/// Why [`openers`] may miss a process, or `None` if it sees every process of the machine.
pub fn blindness(host: &Host) -> Option<Blindness> {
    // Use PID 1 to test whether we may look into all processes. Without a security module, reading
    // PID 1's links in `/proc` needs the same permission as reading the links of any other process.
    let of_all = match fs::read_link(host.path("/proc/1/ns/pid")) {
        Ok(name) => (name != Path::new(INITIAL_NAMESPACE)).then_some(Blindness::PidNamespace),
        // A kernel without PID namespaces has no `ns/pid` link, and no process can be hidden in
        // another namespace. So check only the permission.
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            fs::read_link(host.path("/proc/1/cwd")).is_err().then_some(Blindness::NoPermission)
        }
        Err(_) => Some(Blindness::NoPermission),
    };
    // Probe each process's `cwd` link instead of its open files. Even root may not examine a file
    // on another user's FUSE mount, or many sockets under SELinux. Those refusals do not matter,
    // because neither kind of file can be a disk.
    let is_denied = |pid: u32| {
        let link = fs::read_link(host.path(format!("/proc/{pid}/cwd")));
        link.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    };
    // Check twice. A process that exits during the first check also gives EACCES, but it does not
    // give EACCES again.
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
            // No links of PID 1 are visible, as when `/proc` is mounted with `hidepid`.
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
        // Drop this thread's capabilities, so that file modes apply to root too.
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
        // A thread has its own directory, `/proc/TID`, although a listing of `/proc` does not show
        // it.
        for directory in ["proc/7/fd", "proc/7/task/7", "proc/7/task/8", "proc/8/fd"] {
            fs::create_dir_all(root.path().join(directory)).unwrap();
        }
        symlink("/dev/null", root.path().join("proc/8/fd/3")).unwrap();
        let null = DeviceNumber::of_node("/dev/null".as_ref()).unwrap();
        assert_eq!(devices_of(&Host::at(root.path()), 7), [(null, "fd/3".into())]);
    }

    #[test]
    fn only_what_a_fork_has_inherited_from_us_does_not_count() {
        let root = tempfile::tempdir().unwrap();
        let forked = 0x40_0040;
        let execed = 0x40_0000;
        let processes = [
            (10, 1, execed, 3, true), // This one.
            (11, 10, forked, 3, false),
            (12, 11, forked, 3, false),
            (13, 10, forked, 4, true),
            (14, 10, execed, 3, true),
            (15, 14, forked, 3, true),
            (16, 1, forked, 3, true),
        ];
        for (pid, parent, flags, descriptor, _) in processes {
            let process = root.path().join(format!("proc/{pid}"));
            fs::create_dir_all(process.join("fd")).unwrap();
            let stat = format!("{pid} (a) S 10 b) S {parent} 1 1 0 -1 {flags} 0 0");
            fs::write(process.join("stat"), stat).unwrap();
            symlink("/dev/null", process.join(format!("fd/{descriptor}"))).unwrap();
        }
        symlink("10", root.path().join("proc/self")).unwrap();
        let null = DeviceNumber::of_node("/dev/null".as_ref()).unwrap();
        let found = openers(&Host::at(root.path()), &[null]);
        for (pid, .., counts) in processes {
            assert_eq!(found.iter().any(|(_, process)| process.pid == pid), counts, "{pid}");
        }
    }
}
