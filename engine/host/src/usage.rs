//! The one answer to "who uses this drive?", for `list`, `doctor`, `bind` and the rule for writing.
//!
//! The kernel does not protect a drive: it detaches its driver even from a mounted one. Devices are
//! compared by number, because a path means something else in each mount namespace.

use std::{fmt, io};

use rustix::fs::OFlags;
use vroom_dma::{
    Host, Problem, backend,
    pci::{Function, PciAddress},
    processes::{self, Blindness, DeviceNumber, Process},
    units::printable,
};
use vroom_error::{Error, Result};

use crate::{
    block::{ClaimedDisk, loop_backing_device, open_block_device, write_back},
    cards::{self, CARD_DRIVER, CardUse},
    devices::{KERNEL_DRIVER, is_root, is_user_space_driver},
    exports::{Export, Exports},
    journal::Journal,
    kernel::KernelView,
    ports::{self, Identity, Port},
    served::Served,
};

const AS_ROOT: &str = "run as root, where the machine's own /dev is visible";

/// One use of a drive.
#[derive(Clone, Debug, PartialEq)]
enum Use {
    Mounted {
        node: String,
        point: String,
    },
    Swap {
        node: String,
    },
    /// Device mapper, md or a loop device is built on it.
    Stacked {
        node: String,
        by: String,
    },
    Exported {
        node: String,
        by: String,
    },
    Open {
        node: String,
        by: Process,
    },
    /// The kernel refuses an exclusive open, and we cannot see why.
    Claimed {
        node: String,
    },
    /// A process has the port open through VFIO or UIO.
    Held {
        address: PciAddress,
        by: Option<Process>,
    },
    Card(CardUse),
    /// The port has a kernel driver whose users we cannot find.
    Driver {
        address: PciAddress,
        name: String,
    },
    /// The port is behind a block device of ours, whose server may have died.
    Served(Problem),
}

impl fmt::Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&match self {
            Self::Mounted { node, point } => format!("{node} is mounted on {point}"),
            Self::Swap { node } => format!("{node} is swap space"),
            Self::Stacked { node, by } => format!("{node} lies under {by}"),
            Self::Exported { node, by } => format!("{node} is exported by {by}"),
            Self::Open { node, by } => format!("{node} is open in {by}"),
            Self::Claimed { node } => {
                format!("{node} is claimed, perhaps as a journal or by a container's mount")
            }
            Self::Held { address, by: Some(by) } => format!("{address} is held by {by}"),
            Self::Held { address, by: None } => format!("{address} is held by another process"),
            Self::Card(found) => found.to_string(),
            Self::Driver { address, name } => format!("{address} is held by the {name} driver"),
            Self::Served(problem) => problem.cause.clone(),
        }))
    }
}

/// A block or character device of the kernel's driver.
struct Node {
    name: String,
    number: DeviceNumber,
}

impl Node {
    fn find(host: &Host, class: &str, name: &str) -> Option<Self> {
        Some(Self { name: name.into(), number: DeviceNumber::in_sysfs(host, class, name)? })
    }

    fn all_of(view: &KernelView) -> Vec<Self> {
        let host = view.function.host();
        let blocks = view.disks.iter().flat_map(|disk| disk.partitions.iter().chain([&disk.name]));
        let blocks = blocks.map(|name| Self::find(host, "block", name));
        let generic = view.generic_nodes.iter().map(|name| Self::find(host, "nvme-generic", name));
        blocks.chain(generic).chain([Self::find(host, "nvme", &view.name)]).flatten().collect()
    }
}

/// Who uses a drive, through any of its ports and virtual functions. This process does not count.
pub struct Usage {
    drive: String,
    uses: Vec<Use>,
    /// The reasons why a use could have been missed.
    doubts: Vec<Problem>,
}

impl Usage {
    /// Finds the uses of a drive, and changes nothing.
    pub fn of(function: &Function, journal: &Journal) -> Self {
        Self::claiming(function, Identity::of(function, journal), journal, &mut Vec::new())
    }

    /// Finds the uses of a drive, and adds each of its free disks to `claimed`.
    pub(crate) fn claiming(
        function: &Function,
        identity: Option<Identity>,
        journal: &Journal,
        claimed: &mut Vec<ClaimedDisk>,
    ) -> Self {
        let address = function.address();
        let drive =
            identity.as_ref().map_or(address.to_string(), |Identity { model, serial, .. }| {
                format!("{address} ({model}, serial {serial})")
            });
        let mut usage = Self { drive, uses: Vec::new(), doubts: Vec::new() };
        for Port { function, is_certain } in ports::all(function, identity.as_ref(), journal) {
            let known = usage.uses.len();
            usage.look_at(&function, is_certain, claimed);
            if !is_certain && let Some(found) = usage.uses.split_off(known).first() {
                let other = function.address();
                let learn_serial = match identity {
                    None => format!("sudo vroomctl unbind {address}"),
                    Some(_) => format!("sudo vroomctl bind {other}"),
                };
                usage.doubt(
                    format!("{other} may be another port of it, and {found}"),
                    format!("end that use, or have its serial number read first: {learn_serial}"),
                );
            }
        }
        usage
    }

    /// Each use in words. For root, the reasons why one could have been missed follow; for other
    /// users there always are some.
    pub fn describe(&self) -> Vec<String> {
        let doubts = self.doubts.iter().filter(|_| is_root());
        let doubts = doubts.map(|doubt| format!("cannot tell: {}", doubt.cause));
        self.uses.iter().map(Use::to_string).chain(doubts).collect()
    }

    /// Whether every use would have been found.
    pub fn is_certain(&self) -> bool {
        self.doubts.is_empty()
    }

    /// Whether its uses could all be udev, which opens a disk for a moment after each change.
    pub(crate) fn may_soon_end(&self) -> bool {
        let may_end = |found: &Use| matches!(found, Use::Open { .. } | Use::Claimed { .. });
        !self.uses.is_empty() && self.uses.iter().all(may_end)
    }

    /// Fails if a use was found.
    pub(crate) fn ensure_none_found(&self) -> Result<()> {
        if self.uses.is_empty() {
            return Ok(());
        }
        let uses: Vec<_> = self.uses.iter().map(Use::to_string).collect();
        let fix = match &self.uses[0] {
            Use::Card(_) => {
                "take another card or, if this one is not your way into the machine, free it with \
                 `ip link set NAME down nomaster` and `ip address flush NAME`, in this namespace"
            }
            Use::Served(Problem { fix: Some(fix), .. }) => fix,
            _ => {
                "end that use (umount, swapoff, dmsetup remove, or stop the process), or take another drive"
            }
        };
        Err(Error::not_ready(format!("{} is in use: {}", self.drive, uses.join("; ")), fix))
    }

    /// Fails unless the drive is certainly unused.
    pub(crate) fn ensure_unused(&self) -> Result<()> {
        self.ensure_none_found()?;
        self.doubts.first().map_or(Ok(()), |Problem { cause, fix }| {
            let cause = format!("cannot tell whether {} is in use: {cause}", self.drive);
            Err(Error::not_ready(cause, fix.clone().unwrap_or_default()))
        })
    }

    fn note(&mut self, found: Use) {
        // The ports of a drive share its disks.
        if !self.uses.contains(&found) {
            self.uses.push(found);
        }
    }

    fn note_doubt(&mut self, doubt: Problem) {
        if !self.doubts.contains(&doubt) {
            self.doubts.push(doubt);
        }
    }

    fn doubt(&mut self, cause: impl Into<String>, fix: impl Into<String>) {
        self.note_doubt(Problem::new(cause, fix));
    }

    fn look_at(&mut self, port: &Function, is_certain: bool, claimed: &mut Vec<ClaimedDisk>) {
        let (host, address) = (port.host(), port.address());
        if let Some(served) = Served::in_the_way(host, &address.into()) {
            return self.note(Use::Served(served.problem(host)));
        }
        if let Some(view) = KernelView::of(port) {
            self.find_users(host, &Node::all_of(&view));
            // The disks of what may be another drive are tested, and released at once.
            let mut dropped = Vec::new();
            self.claim_disks(&view, if is_certain { claimed } else { &mut dropped });
            return;
        }
        match port.driver() {
            Some(name) if is_user_space_driver(&name) => self.find_holders(port),
            Some(name) if name == CARD_DRIVER => {
                self.uses.extend(cards::uses(port).into_iter().map(Use::Card));
            }
            Some(name) if ![KERNEL_DRIVER, "pci-stub"].contains(&name.as_str()) => {
                self.note(Use::Driver { address, name });
            }
            _ => {}
        }
    }

    fn find_users(&mut self, host: &Host, nodes: &[Node]) {
        self.find_mounts_and_swap(host, nodes);
        self.find_stacked(host, nodes);
        self.find_exports(host, nodes);
        self.find_openers(host, nodes);
    }

    fn find_holders(&mut self, port: &Function) {
        let (address, holders) = (port.address(), backend::holders(port));
        // The kernel is asked only where /proc may hide the holder, because asking opens the device,
        // and a program that opens it at that moment would fail.
        if holders.is_empty() && processes::blindness(port.host()).is_some() {
            match backend::is_held(port) {
                Some(true) => self.note(Use::Held { address, by: None }),
                Some(false) => {}
                None => {
                    self.doubt(format!("the device nodes of {address} cannot be opened"), AS_ROOT)
                }
            }
        }
        for holder in holders.into_iter().filter(|holder| !holder.is_this_one(port.host())) {
            self.note(Use::Held { address, by: Some(holder) });
        }
    }

    fn find_mounts_and_swap(&mut self, host: &Host, nodes: &[Node]) {
        for line in host.read("/proc/self/mountinfo").unwrap_or_default().lines() {
            let fields: Vec<_> = line.split(' ').collect();
            let [_, _, number, _, point, .., source, _] = fields[..] else { continue };
            let by_number = DeviceNumber::parse(number, true);
            // btrfs reports an anonymous device, of major 0, so the mount's source path is used.
            let number = by_number.filter(|number| number.major != 0);
            if let Some(node) = name_of(nodes, number.or_else(|| device_at(host, source))) {
                self.note(Use::Mounted { node, point: point.into() });
            }
        }
        for line in host.read("/proc/swaps").unwrap_or_default().lines().skip(1) {
            let number = line.split_whitespace().next().and_then(|path| device_at(host, path));
            if let Some(node) = name_of(nodes, number) {
                self.note(Use::Swap { node });
            }
        }
    }

    fn find_stacked(&mut self, host: &Host, nodes: &[Node]) {
        for node in nodes.iter().filter(|node| node.number.is_block) {
            for holder in host.list(format!("/sys/class/block/{}/holders", node.name)) {
                let mapped = host.read(format!("/sys/class/block/{holder}/dm/name"));
                let by = mapped.map_or(holder, |name| format!("device mapper's {name}"));
                self.note(Use::Stacked { node: node.name.clone(), by });
            }
        }
        // A loop device does not claim what it lies on. sysfs has only a path, which may be from
        // another mount namespace, so the loop device is asked for the number.
        for device in host.list("/sys/class/block") {
            let Some(path) = host.read(format!("/sys/class/block/{device}/loop/backing_file"))
            else {
                continue;
            };
            let opened = open_block_device(host, &device, OFlags::empty());
            let number =
                opened.and_then(|file| loop_backing_device(&file)).unwrap_or_else(|error| {
                    self.doubt(format!("/dev/{device} may lie on it: {error}"), AS_ROOT);
                    device_at(host, &path)
                });
            if let Some(node) = name_of(nodes, number) {
                self.note(Use::Stacked { node, by: device });
            }
        }
    }

    fn find_exports(&mut self, host: &Host, nodes: &[Node]) {
        let Exports { found, doubts } = Exports::of(host);
        for Export { device, by } in found {
            if let Some(node) = name_of(nodes, Some(device)) {
                self.note(Use::Exported { node, by });
            }
        }
        doubts.into_iter().for_each(|doubt| self.note_doubt(doubt));
    }

    fn find_openers(&mut self, host: &Host, nodes: &[Node]) {
        let numbers: Vec<_> = nodes.iter().map(|node| node.number).collect();
        for (number, by) in processes::openers(host, &numbers) {
            if let Some(node) = name_of(nodes, Some(number)).filter(|_| !by.is_this_one(host)) {
                self.note(Use::Open { node, by });
            }
        }
        match processes::blindness(host) {
            None => {}
            Some(Blindness::PidNamespace) => self.doubt(
                "this PID namespace hides the processes outside it",
                "bind the drive on the host, or share the host's PIDs (docker run --pid=host)",
            ),
            Some(Blindness::NoPermission) => self.doubt(
                "other processes' open files are hidden",
                "run as root, with CAP_SYS_PTRACE",
            ),
            Some(Blindness::Denied(process)) => self.doubt(
                format!("the open files of {process} are hidden"),
                "run as root, unconfined by SELinux or AppArmor, or stop that process",
            ),
        }
    }

    /// An exclusive open fails if the disk or a partition is claimed, in any mount namespace.
    fn claim_disks(&mut self, view: &KernelView, claimed: &mut Vec<ClaimedDisk>) {
        for disk in &view.disks {
            let is_part = |node: &String| *node == disk.name || disk.partitions.contains(node);
            let explains_a_claim = |found: &Use| match found {
                Use::Mounted { node, .. } | Use::Swap { node } | Use::Stacked { node, .. } => {
                    is_part(node)
                }
                _ => false,
            };
            if self.uses.iter().any(explains_a_claim)
                || claimed.iter().any(|it| it.name == disk.name)
            {
                continue;
            }
            match ClaimedDisk::take(view.function.host(), &disk.name) {
                Ok(disk) => claimed.push(disk),
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                    self.note(Use::Claimed { node: disk.name.clone() });
                }
                Err(error) => self.doubt(format!("/dev/{}: {error}", disk.name), AS_ROOT),
            }
        }
    }
}

/// A disk that nothing uses, and that has no dirty pages. While this lives, it cannot be mounted.
pub struct FreeDisk {
    _claim: Option<ClaimedDisk>,
}

impl FreeDisk {
    /// Claims the disk if it is free, and otherwise returns each use in words. A use that is hidden
    /// from us does not count.
    pub fn take(host: &Host, disk: &str) -> Result<Self, Vec<String>> {
        let mut names = host.list(format!("/sys/class/block/{disk}"));
        names.retain(|name| name.starts_with(disk));
        names.push(disk.into());
        let nodes: Vec<_> =
            names.iter().filter_map(|name| Node::find(host, "block", name)).collect();
        let mut usage = Usage { drive: disk.into(), uses: Vec::new(), doubts: Vec::new() };
        usage.find_users(host, &nodes);
        if !usage.uses.is_empty() {
            return Err(usage.uses.iter().map(Use::to_string).collect());
        }
        // The last close writes the dirty pages back, and /proc no longer shows it by then.
        let in_flight = host.read(format!("/sys/class/block/{disk}/inflight")).unwrap_or_default();
        if in_flight.split_whitespace().any(|count| count != "0") {
            return Err(vec![format!("{disk} has I/O in flight")]);
        }
        let claim = match ClaimedDisk::take(host, disk) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                return Err(vec![Use::Claimed { node: disk.into() }.to_string()]);
            }
            claim => claim.ok(),
        };
        for name in &names {
            let _ = open_block_device(host, name, OFlags::empty()).and_then(|it| write_back(&it));
        }
        Ok(Self { _claim: claim })
    }
}

fn device_at(host: &Host, path: &str) -> Option<DeviceNumber> {
    path.starts_with('/').then(|| DeviceNumber::of_node(&host.path(path))).flatten()
}

fn name_of(nodes: &[Node], number: Option<DeviceNumber>) -> Option<String> {
    nodes.iter().find(|node| Some(node.number) == number).map(|node| node.name.clone())
}
