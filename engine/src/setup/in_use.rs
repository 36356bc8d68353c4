//! Whether anything uses a drive that the kernel holds. The kernel itself lets go of a mounted one.

use std::{fs::File, io, os::unix::fs::OpenOptionsExt, path::Path, thread, time::Duration};

use rustix::fs::OFlags;

use super::KernelView;
use crate::{
    Error, Result,
    dma::{
        Host,
        processes::{self, DeviceNumber},
    },
    units::printable,
};

/// udev opens a disk for a moment whenever it appears or was written to.
const PATIENCE: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_millis(200), Duration::from_millis(750)];

const OPEN_IN: &str = "is open in";

struct Node {
    name: String,
    number: DeviceNumber,
}

fn node(host: &Host, class: &str, name: &str) -> Option<Node> {
    let text = host.read(format!("/sys/class/{class}/{name}/dev"))?;
    Some(Node { name: name.to_owned(), number: DeviceNumber::parse(&text, class == "block")? })
}

fn nodes(view: &KernelView) -> Vec<Node> {
    let host = view.function.host();
    let blocks = view.disks.iter().flat_map(|disk| disk.partitions.iter().chain([&disk.name]));
    let blocks = blocks.map(|name| node(host, "block", name));
    let generic = view.generic_nodes.iter().map(|name| node(host, "nvme-generic", name));
    blocks.chain(generic).chain([node(host, "nvme", &view.name)]).flatten().collect()
}

/// Every use of the drive that can be seen without touching it, in words.
pub fn uses(view: &KernelView) -> Vec<String> {
    let (host, nodes) = (view.function.host(), nodes(view));
    let behind = |path: &str| DeviceNumber::of_node(&host.path(Path::new(path)));
    let mut found = Vec::new();
    let mut note = |number: Option<DeviceNumber>, what: String| {
        if let Some(node) = nodes.iter().find(|node| Some(node.number) == number) {
            found.push(printable(&format!("{} {what}", node.name)));
        }
    };

    for line in host.read("/proc/self/mountinfo").unwrap_or_default().lines() {
        let fields: Vec<_> = line.split(' ').collect();
        if let [_, _, number, _, point, .., source, _] = fields[..] {
            // btrfs reports a made-up number, so its source has to tell.
            let source = source.starts_with("/dev/").then(|| behind(source)).flatten();
            note(source.or(DeviceNumber::parse(number, true)), format!("is mounted on {point}"));
        }
    }
    for line in host.read("/proc/swaps").unwrap_or_default().lines().skip(1) {
        note(line.split_whitespace().next().and_then(behind), "is swap space".into());
    }
    for node in nodes.iter().filter(|node| node.number.is_block) {
        for holder in host.list(format!("/sys/class/block/{}/holders", node.name)) {
            let mapped = host.read(format!("/sys/class/block/{holder}/dm/name"));
            let holder = mapped.map_or(holder, |name| format!("device mapper's {name}"));
            note(Some(node.number), format!("lies under {holder}"));
        }
    }
    for device in host.list("/sys/class/block") {
        if let Some(backing) = host.read(format!("/sys/class/block/{device}/loop/backing_file")) {
            note(behind(&backing), format!("lies under {device}"));
        }
    }
    const EXPORTS: &str = "/sys/kernel/config/nvmet/subsystems";
    for subsystem in host.list(EXPORTS) {
        let directory = Path::new(EXPORTS).join(&subsystem).join("namespaces");
        let namespaces = host.list(&directory).into_iter();
        let paths = namespaces.map(|id| directory.join(id).join("device_path"));
        for path in paths.chain([directory.with_file_name("passthru/device_path")]) {
            note(
                host.read(path).as_deref().and_then(behind),
                format!("is exported as {subsystem}"),
            );
        }
    }
    let numbers: Vec<_> = nodes.iter().map(|node| node.number).collect();
    for (number, process) in processes::openers(host, &numbers) {
        if process.pid != std::process::id() {
            note(Some(number), format!("{OPEN_IN} {process}"));
        }
    }
    found
}

/// Proof that a drive is unused. While it lives, the kernel lets nothing mount or stack on it.
pub struct Claim {
    pub(crate) disks: Vec<File>,
}

impl Claim {
    /// Claims every namespace of the drive, or says who uses it. When in doubt, it refuses.
    pub fn take(view: &KernelView) -> Result<Self> {
        for pause in PATIENCE {
            match Self::try_take(view) {
                Err(_) if uses(view).iter().all(|found| found.contains(OPEN_IN)) => {
                    thread::sleep(pause)
                }
                claimed => return claimed,
            }
        }
        Self::try_take(view)
    }

    fn try_take(view: &KernelView) -> Result<Self> {
        let host = view.function.host();
        refuse_if_used(view, &uses(view))?;
        let claim = |name: &String| {
            let path = host.path(format!("/dev/{name}"));
            let expected = node(host, "block", name).map(|node| node.number);
            if expected.is_none() || DeviceNumber::of_node(&path) != expected {
                return Err(unverifiable(
                    view,
                    format!("/dev/{name} is missing or another device"),
                ));
            }
            // This fails if the disk or a partition is claimed, in any mount namespace.
            let exclusive = OFlags::EXCL.bits() as i32;
            File::options().read(true).custom_flags(exclusive).open(path).map_err(|error| {
                match error.kind() {
                    io::ErrorKind::ResourceBusy => in_use(
                        view,
                        &[format!("{name} is claimed, perhaps by a container's mount")],
                    ),
                    _ => unverifiable(view, format!("/dev/{name}: {error}")),
                }
            })
        };
        Ok(Self { disks: view.disks.iter().map(|disk| claim(&disk.name)).collect::<Result<_>>()? })
    }
}

pub(super) fn refuse_if_used(view: &KernelView, uses: &[String]) -> Result<()> {
    if uses.is_empty() { Ok(()) } else { Err(in_use(view, uses)) }
}

fn in_use(view: &KernelView, uses: &[String]) -> Error {
    let (address, KernelView { model, serial, .. }) = (view.function.address(), view);
    Error::not_ready(
        format!("{address} ({model}, serial {serial}) is in use: {}", uses.join("; ")),
        "end that use (umount, swapoff, dmsetup remove, or stop the process), or take another drive",
    )
}

fn unverifiable(view: &KernelView, why: String) -> Error {
    Error::not_ready(
        format!("cannot tell whether {} is in use: {why}", view.function.address()),
        "run as root, where the machine's own /dev is visible",
    )
}
