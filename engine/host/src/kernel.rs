//! A drive as the kernel's nvme driver shows it in sysfs.
//!
//! The numbers in a name cannot be relied on: `nvme1n2` need not belong to `nvme1`, nor be namespace 2.

use std::{
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use vroom_dma::{Host, processes::DeviceNumber, units::printable};
use vroom_error::{Error, Problem, Result};
use vroom_nvme::KernelTransport;

use crate::{block::SECTOR_BYTES, devices::is_on_nvme_driver, paths::PathState, port::Port};

const SUBSYSTEMS: &str = "/sys/class/nvme-subsystem";
const SETTLE_TIME: Duration = Duration::from_secs(15);

/// A controller that the kernel's driver holds.
#[derive(Clone, Debug)]
pub struct KernelView {
    /// The controller.
    pub port: Port,
    /// The controller's name, such as `nvme0`.
    pub name: String,
    /// The controller's directory in sysfs.
    pub(crate) directory: PathBuf,
    /// The model number.
    pub model: String,
    /// The serial number.
    pub serial: String,
    /// The controller's state in sysfs, such as `connecting`, `live` or `dead`.
    pub state: String,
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
    /// The revision of the firmware that the controller runs.
    pub fn firmware(&self) -> Option<String> {
        self.port.attribute("firmware_rev").map(|revision| printable(&revision))
    }

    /// Reads the controller's state from sysfs. Returns `None` unless the kernel's nvme driver
    /// holds `port`.
    pub fn of(port: impl Into<Port>) -> Option<Self> {
        let port = port.into();
        let host = port.host();
        let (directory, name) = port.in_sysfs()?;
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
            directory,
            port,
        })
    }

    /// The NQN of the controller's subsystem.
    pub fn subsystem_nqn(&self) -> Option<String> {
        self.port.attribute("subsysnqn").map(|nqn| printable(&nqn))
    }

    /// Where the target of a controller on a fabric is, such as `traddr=10.0.0.2,trsvcid=4420`.
    pub fn target_address(&self) -> Option<String> {
        let address = self.port.attribute("address").filter(|_| self.port.is_on_fabrics())?;
        Some(printable(&address)).filter(|address| !address.is_empty())
    }

    /// How well this controller reaches a namespace.
    pub(crate) fn path_state(&self, namespace_id: u32) -> PathState {
        let mut disks = self.paths.iter().chain(&self.disks);
        let disk = disks.find(|disk| disk.namespace_id == Some(namespace_id));
        disk.map_or(PathState::Down, |disk| PathState::of(self.port.host(), &self.name, &disk.name))
    }

    /// Fails if the kernel has lost its connection to a controller on a fabric.
    pub fn ensure_connected(&self) -> Result<()> {
        if self.state == "live" || !self.port.is_on_fabrics() {
            return Ok(());
        }
        Err(Error::Kernel(Problem::new(
            format!("the kernel has no connection to {}: its state is {}", self.port, self.state),
            "check the target and the network; `sudo dmesg` has the reason",
        )))
    }

    /// Waits until the nvme driver has started the controller `port` and found at least `disks`
    /// disks, and returns the controller's state from sysfs. The wait also ends if the driver gives
    /// up, or takes too long.
    pub fn settled(port: impl Into<Port>, disks: usize) -> Option<Self> {
        let port = port.into();
        let started = Instant::now();
        loop {
            let view = Self::of(&port);
            let has_nodes = |view: &Self| {
                let host = port.host();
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
            let is_given_up = match port.function() {
                Some(function) => !is_on_nvme_driver(function),
                None => view.is_none(),
            };
            if view.as_ref().is_some_and(|view| is_ready(view) || view.state == "dead")
                || is_given_up
                || started.elapsed() > SETTLE_TIME
            {
                return view;
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Waits as [`settled`](Self::settled) does, and fails unless the driver has started the
    /// controller. Missing disks are not an error, because a namespace may have been deleted.
    pub(crate) fn ensure_started(port: impl Into<Port>, disks: usize) -> Result<()> {
        let port = port.into();
        let state = match Self::settled(&port, disks) {
            Some(view) if view.state == "live" => return Ok(()),
            Some(view) => format!(": its state is {}", view.state),
            None => String::new(),
        };
        Err(Error::not_ready(
            format!("the nvme driver has not started {port}{state}"),
            format!("see `sudo dmesg` for the reason, and try again: sudo vroomctl unbind {port}"),
        ))
    }

    /// Returns the path `/dev/NAME` of one of the nvme driver's character devices. Fails unless the
    /// node's device number matches the one in sysfs.
    pub(crate) fn node(&self, class: &str, name: &str) -> Result<PathBuf> {
        let host = self.port.host();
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
        self.ensure_connected()?;
        let transport = KernelTransport::open(&self.node("nvme", &self.name)?)?;
        Ok(transport.on_fabrics(self.port.is_on_fabrics()))
    }

    /// Opens a namespace's character device, such as `ng0n1`. Returns the namespace ID that the
    /// kernel reports for it, and the open device.
    pub(crate) fn open_generic(&self, name: &str) -> Result<(u32, KernelTransport)> {
        let transport = KernelTransport::open_namespace(&self.node("nvme-generic", name)?)?;
        // The kernel answers the ioctl only while the namespace has a path. The disk `nvmeXnY` of
        // the same namespace can always be asked.
        let disk = Disk::read(self.port.host(), name.replacen("ng", "nvme", 1));
        let id = transport.namespace_id().or_else(|error| disk.namespace_id.ok_or(error))?;
        Ok((id, transport.on_fabrics(self.port.is_on_fabrics())))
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
        while let Some(view) = Self::settled(&self.port, 0) {
            *self = view;
            if expected(&self.disks) || started.elapsed() > SETTLE_TIME {
                break;
            }
            thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    fn request(&self, attribute: &str) -> Result<()> {
        Ok(self.port.host().write(self.directory.join(attribute), "1")?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{cards::find_card, made_up::machine};

    #[test]
    fn the_nvme_driver_is_not_waited_for_on_a_network_card() {
        let (_root, host) = machine(&[
            ("DRIVE/vendor", "0x8086"),
            ("DRIVE/device", "0x10d3"),
            ("DRIVE/driver", "-> ../../drivers/e1000e"),
        ]);
        let card = find_card(&host, "0000:01:00.0".parse().unwrap()).unwrap();
        let started = Instant::now();
        KernelView::settled(&card, 0);
        assert!(started.elapsed() < SETTLE_TIME);
    }
}
