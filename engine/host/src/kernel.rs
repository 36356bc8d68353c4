//! A drive as the kernel's nvme driver shows it in sysfs.
//!
//! The numbers in a name cannot be relied on: `nvme1n2` need not belong to `nvme1`, nor be namespace 2.

use std::{
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use vroom_dma::{
    Host,
    pci::{Function, PciAddress},
    processes::DeviceNumber,
    units::printable,
};
use vroom_error::{Error, Result};
use vroom_nvme::KernelTransport;

use crate::{
    block::SECTOR_BYTES,
    devices::{KERNEL_DRIVER, controllers},
};

const SUBSYSTEMS: &str = "/sys/class/nvme-subsystem";
const SETTLE_TIME: Duration = Duration::from_secs(15);

/// A controller that the kernel's driver holds.
#[derive(Clone, Debug)]
pub struct KernelView {
    /// The controller's PCI function.
    pub function: Function,
    /// The controller's name, such as `nvme0`.
    pub name: String,
    /// The model number.
    pub model: String,
    /// The serial number.
    pub serial: String,
    /// The controller's state in sysfs, such as `connecting`, `live` or `dead`.
    state: String,
    /// The block devices of its namespaces.
    pub disks: Vec<Disk>,
    /// The character devices of its namespaces, such as `ng0n1`.
    pub(crate) generic_nodes: Vec<String>,
    /// The IDs of the namespaces that can be reached through this controller, whether or not they
    /// have a block device.
    pub namespace_ids: Vec<u32>,
    /// With multipath, this controller's hidden disks. Each is one path to a namespace whose
    /// visible disk belongs to the subsystem.
    pub(crate) paths: Vec<Disk>,
    /// The name of its subsystem, such as `nvme-subsys0`.
    pub(crate) subsystem: Option<String>,
}

/// A namespace's block device.
#[derive(Clone, Debug)]
pub struct Disk {
    /// The disk's name, such as `nvme0n1`.
    pub name: String,
    /// The ID of the disk's namespace.
    pub namespace_id: Option<u32>,
    /// The disk's size.
    pub bytes: u64,
    /// The names of its partitions.
    pub partitions: Vec<String>,
    /// Whether the kernel tracks the disk's zones. False for a zoned namespace whose format the
    /// kernel cannot use.
    pub(crate) is_zoned: bool,
}

impl Disk {
    pub(crate) fn read(host: &Host, name: String) -> Self {
        let directory = Path::new("/sys/class/block").join(&name);
        let mut partitions = host.list(&directory);
        partitions.retain(|entry| host.exists(directory.join(entry).join("partition")));
        let sectors = host.read_number(directory.join("size")).unwrap_or(0);
        let zone_model = host.read(directory.join("queue/zoned"));
        Self {
            is_zoned: sectors > 0 && zone_model.is_some_and(|model| model != "none"),
            namespace_id: host.read_number(directory.join("nsid")).map(|id| id as u32),
            bytes: SECTOR_BYTES * sectors,
            name,
            partitions,
        }
    }

    /// The names of the disk's partitions, followed by the name of the disk itself.
    pub(crate) fn with_partitions(&self) -> impl Iterator<Item = &String> {
        self.partitions.iter().chain([&self.name])
    }

    fn is_hidden(&self, host: &Host) -> bool {
        host.read_number(format!("/sys/class/block/{}/hidden", self.name)) == Some(1)
    }
}

impl KernelView {
    /// Reads the controller's state from sysfs. Returns `None` unless the kernel's nvme driver
    /// holds `function`.
    pub fn of(function: &Function) -> Option<Self> {
        let host = function.host();
        let name = host.list(function.path("nvme")).pop()?;
        let directory = function.path("nvme").join(&name);
        let text = |attribute| printable(&host.read(directory.join(attribute)).unwrap_or_default());
        let is_disk = |entry: &String| host.exists(format!("/sys/class/block/{entry}"));
        let disks_among = |entries: &[String]| -> Vec<Disk> {
            entries.iter().filter(|e| is_disk(e)).map(|e| Disk::read(host, e.clone())).collect()
        };

        // With multipath, sysfs lists only hidden per-path disks under the controller. The visible
        // disks are listed under its subsystem.
        let own = host.list(&directory);
        let is_ours = |subsystem: &String| host.exists(format!("{SUBSYSTEMS}/{subsystem}/{name}"));
        let subsystem = host.list(SUBSYSTEMS).into_iter().find(is_ours);
        let entries_of = |subsystem| host.list(format!("{SUBSYSTEMS}/{subsystem}"));
        let shared = subsystem.as_ref().map(entries_of).unwrap_or_default();
        let (paths, mut disks): (Vec<_>, Vec<_>) =
            disks_among(&own).into_iter().partition(|disk| disk.is_hidden(host));
        let has_path = |disk: &Disk| {
            paths
                .iter()
                .any(|path| path.namespace_id.is_none_or(|id| Some(id) == disk.namespace_id))
        };
        // Skip hidden disks. The kernel hides multipath's per-path disks, and also the disk of any
        // namespace that it cannot serve.
        disks.extend(
            disks_among(&shared).into_iter().filter(|disk| has_path(disk) && !disk.is_hidden(host)),
        );

        Some(Self {
            function: function.clone(),
            model: text("model"),
            serial: text("serial"),
            state: text("state"),
            namespace_ids: disks
                .iter()
                .chain(&paths)
                .filter_map(|disk| disk.namespace_id)
                .collect(),
            paths,
            subsystem,
            disks,
            generic_nodes: own.into_iter().chain(shared).filter(|e| e.starts_with("ng")).collect(),
            name,
        })
    }

    /// Waits until the nvme driver has started the controller `function` and found at least `disks`
    /// disks, and returns the controller's state from sysfs. The wait also ends if the driver gives
    /// up, or takes too long.
    pub fn settled(function: &Function, disks: usize) -> Option<Self> {
        let started = Instant::now();
        loop {
            let view = Self::of(function);
            let has_nodes = |view: &Self| {
                let host = function.host();
                // The kernel creates a namespace's character device (`ngXnY`) a moment after its
                // disk, so wait for that device too.
                let generic =
                    if host.exists("/sys/class/nvme-generic") { view.disks.len() } else { 0 };
                let mut names = view.disks.iter().map(|disk| &disk.name);
                view.generic_nodes.len() >= generic
                    && names.all(|name| host.exists(format!("/dev/{name}")))
            };
            let is_ready =
                |view: &Self| view.state == "live" && view.disks.len() >= disks && has_nodes(view);
            if view.as_ref().is_some_and(|view| is_ready(view) || view.state == "dead")
                || function.driver().as_deref() != Some(KERNEL_DRIVER)
                || started.elapsed() > SETTLE_TIME
            {
                return view;
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Waits as [`settled`](Self::settled) does, and fails unless the driver has started the
    /// controller. Missing disks are not an error, because a namespace may have been deleted.
    pub(crate) fn ensure_started(function: &Function, disks: usize) -> Result<()> {
        let state = match Self::settled(function, disks) {
            Some(view) if view.state == "live" => return Ok(()),
            Some(view) => format!(": its state is {}", view.state),
            None => String::new(),
        };
        let address = function.address();
        Err(Error::not_ready(
            format!("the nvme driver has not started {address}{state}"),
            format!(
                "see `sudo dmesg` for the reason, and try again: sudo vroomctl unbind {address}"
            ),
        ))
    }

    /// Returns the path `/dev/NAME` of one of the nvme driver's character devices. Fails unless the
    /// node's device number matches the one in sysfs.
    pub(crate) fn node(&self, class: &str, name: &str) -> Result<PathBuf> {
        let host = self.function.host();
        let node = format!("/dev/{name}");
        let expected = DeviceNumber::in_sysfs(host, class, name);
        if expected.is_none() || DeviceNumber::of_node(&host.path(&node)) != expected {
            let cause = format!("{node} is missing or another device");
            return Err(Error::not_ready(cause, "run where the machine's own /dev is visible"));
        }
        Ok(host.path(node))
    }

    /// Opens the controller's character device, for admin commands.
    pub fn transport(&self) -> Result<KernelTransport> {
        KernelTransport::open(&self.node("nvme", &self.name)?)
    }

    /// Opens a namespace's character device, such as `ng0n1`. Returns the namespace ID that the
    /// kernel reports for it, and the open device.
    pub(crate) fn open_generic(&self, name: &str) -> Result<(u32, KernelTransport)> {
        let transport = KernelTransport::open_namespace(&self.node("nvme-generic", name)?)?;
        Ok((transport.namespace_id()?, transport))
    }

    /// Makes the kernel's driver reset the controller, and waits for the reset to finish.
    pub fn reset(&self) -> Result<()> {
        self.request("reset_controller")
    }

    /// Makes the driver rescan the namespaces, and waits until the disks satisfy `expected`. The
    /// wait has a time limit, because the driver creates no disk for a namespace that it cannot
    /// serve.
    pub fn rescan(&mut self, expected: impl Fn(&[Disk]) -> bool) -> Result<()> {
        self.request("rescan_controller")?;
        let started = Instant::now();
        while let Some(view) = Self::settled(&self.function, 0) {
            *self = view;
            if expected(&self.disks) || started.elapsed() > SETTLE_TIME {
                break;
            }
            thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    fn request(&self, attribute: &str) -> Result<()> {
        let path = self.function.path("nvme").join(&self.name).join(attribute);
        Ok(self.function.host().write(path, "1")?)
    }

    /// Returns the PCI address of the controller that the device node at `path` belongs to. If the
    /// node is for a namespace, also returns the namespace ID.
    pub fn resolve(host: &Host, path: &Path) -> Result<(PciAddress, Option<u32>)> {
        let by_address = "name the drive by the PCI address that `vroomctl list` shows";
        let shown = printable(&path.to_string_lossy());
        let name = DeviceNumber::of_node(&host.path(path)).and_then(|number| {
            let kind = if number.is_block { "block" } else { "char" };
            host.link_name(format!("/sys/dev/{kind}/{}:{}", number.major, number.minor))
        });
        let Some(name) = name else {
            let cause = format!("{shown} is no device node, and a bound drive has none");
            return Err(Error::invalid(cause, by_address));
        };

        let mut found = Vec::new();
        for view in controllers(host).iter().filter_map(Self::of) {
            if let Some(disk) = view.disks.iter().find(|disk| disk.partitions.contains(&name)) {
                return Err(Error::invalid(
                    format!("{shown} is a partition, and vroom takes only whole drives"),
                    format!("name /dev/{} if all of it is yours to use", disk.name),
                ));
            }
            let disk = view.disks.iter().find(|disk| disk.name == name);
            if view.name == name || disk.is_some() {
                found.push((view.function.address(), disk.and_then(|disk| disk.namespace_id)));
            } else if view.generic_nodes.contains(&name) {
                let (id, _) = view.open_generic(&name)?;
                // With multipath, `generic_nodes` comes from the subsystem, which lists the nodes
                // of all its controllers. So check that this controller has the namespace.
                if view.namespace_ids.contains(&id) {
                    found.push((view.function.address(), Some(id)));
                }
            }
        }
        match found[..] {
            [only] => Ok(only),
            [] => Err(Error::invalid(format!("{shown} is not an NVMe drive on PCIe"), by_address)),
            _ => Err(Error::invalid(format!("several controllers lead to {shown}"), by_address)),
        }
    }
}
