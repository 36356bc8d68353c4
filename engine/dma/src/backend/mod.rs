//! The ways to give a device memory. They differ only in set-up; I/O never calls them.
#![allow(unsafe_code)]

pub mod checks;
mod iommufd;
mod memory;
pub mod phys;
mod process;
mod translated;
mod vfio;
mod vfio_device;

use std::{
    fmt,
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use self::phys::Phys;
use crate::{
    Context, Error, Host, PageSize, Result,
    pci::Function,
    processes::{self, DeviceNumber},
};

pub use self::memory::{memlock_error, memlock_limit, ordinary_memory};
pub use self::{
    process::{ProcessMemory, ProcessRegion},
    translated::AddressSpace,
    vfio_device::PciDevice,
};
pub use crate::{
    device::{Bar, Device},
    space::{Backend, MIN_SEGMENT_BYTES, Mapped},
};

/// A way to reach real hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    /// Physical addresses of hugepages, with no IOMMU protection.
    Phys,
    /// VFIO's groups and type 1 container.
    Vfio,
    /// The device's own VFIO node and an IOMMUFD address space.
    Iommufd,
    /// Passthrough to the kernel's own driver, which keeps the device.
    Kernel,
}

impl BackendKind {
    /// Every backend for which a device is bound to user space.
    pub const ALL: [Self; 3] = [Self::Phys, Self::Vfio, Self::Iommufd];

    /// The kernel driver that a device must be bound to.
    pub fn kernel_driver(self) -> &'static str {
        match self {
            Self::Phys => "uio_pci_generic",
            Self::Vfio | Self::Iommufd => "vfio-pci",
            Self::Kernel => "its own driver",
        }
    }

    /// Opens an address space with no devices in it yet.
    pub fn open(self, host: &Host, page_size: PageSize) -> Result<Arc<dyn HostBackend>> {
        Ok(match self {
            Self::Phys => Arc::new(Phys::new(host, page_size)?),
            Self::Vfio | Self::Iommufd => Arc::new(AddressSpace::open(host, self, page_size, 64)?),
            Self::Kernel => {
                return Err(Error::malformed(
                    "the kernel backend gives no access to a device itself",
                ));
            }
        })
    }

    /// The device nodes that this backend opens for `function`, if the kernel provides them.
    pub fn nodes(self, function: &Function) -> Option<Vec<PathBuf>> {
        let nodes = match self {
            Self::Phys => vec![Node::Uio],
            Self::Vfio => vec![Node::Container, Node::Group],
            Self::Iommufd => vec![Node::Iommufd, Node::Cdev],
            Self::Kernel => return None,
        };
        let present = |path: &PathBuf| function.host().exists(path);
        nodes.into_iter().map(|node| node.path(function).filter(present)).collect()
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Phys => "phys",
            Self::Vfio => "vfio",
            Self::Iommufd => "iommufd",
            Self::Kernel => "kernel",
        })
    }
}

impl FromStr for BackendKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = |kind: &Self| kind.to_string().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().chain([Self::Kernel]).find(named).ok_or_else(|| {
            Error::malformed(format!(
                "{text:?} is not a backend; use phys, vfio, iommufd or kernel"
            ))
        })
    }
}

/// A file under `/dev` through which user space reaches a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Node {
    /// `/dev/vfio/vfio`.
    Container,
    /// `/dev/vfio/N`.
    Group,
    /// `/dev/iommu`.
    Iommufd,
    /// `/dev/vfio/devices/vfioN`.
    Cdev,
    /// `/dev/uioN`.
    Uio,
}

const CONTAINER_NODE: &str = "/dev/vfio/vfio";
const IOMMUFD_NODE: &str = "/dev/iommu";

impl Node {
    /// The node's path for `function`, as sysfs tells it.
    pub fn path(self, function: &Function) -> Option<PathBuf> {
        let child = |directory| function.host().list(function.path(directory)).pop();
        Some(PathBuf::from(match self {
            Self::Container => CONTAINER_NODE.to_owned(),
            Self::Group => format!("/dev/vfio/{}", function.iommu_group()?),
            Self::Iommufd => IOMMUFD_NODE.to_owned(),
            Self::Cdev => format!("/dev/vfio/devices/{}", child("vfio-dev")?),
            Self::Uio => format!("/dev/{}", child("uio")?),
        }))
    }
}

/// An address space that real devices can join.
pub trait HostBackend: Backend {
    /// Takes exclusive hold of `function`, with bus mastering off.
    ///
    /// # Safety
    /// Through its registers a device reaches all that is mapped for it, and with phys all memory.
    /// The caller must have it use only memory to which no reference is held.
    unsafe fn attach(&self, function: &Function) -> Result<Box<dyn Device>>;
}

/// The processes that hold `function`, or its group, through any backend.
pub fn holders(function: &Function) -> Vec<processes::Process> {
    let host = function.host();
    let own = [Node::Group, Node::Cdev, Node::Uio].map(|node| node.path(function));
    let shared = function.group_neighbours().into_iter().map(|other| Node::Cdev.path(&other));
    let paths = own.into_iter().chain(shared).flatten();
    let devices: Vec<_> =
        paths.filter_map(|path| DeviceNumber::of_node(&host.path(path))).collect();
    let mut holders: Vec<_> =
        processes::openers(host, &devices).into_iter().map(|(_, process)| process).collect();
    holders.dedup();
    holders
}

/// Asks the kernel whether a process holds `function`, even one that we cannot see. None if this
/// user may not ask.
pub fn is_held(function: &Function) -> Option<bool> {
    let host = function.host();
    if function.driver().as_deref() == Some(BackendKind::Phys.kernel_driver()) {
        let bar = File::open(host.path(function.path("resource0"))).ok()?;
        return Some(bar.try_lock().is_err());
    }
    match open_node(host, &Node::Group.path(function)?) {
        Ok(_) => Some(false),
        Err(error) => has_errno(&error, libc::EBUSY).then_some(true),
    }
}

/// Fails if a process holds `function`.
pub fn ensure_not_held(function: &Function) -> Result<()> {
    if is_held(function) == Some(true) || !holders(function).is_empty() {
        return Err(held_elsewhere(function));
    }
    Ok(())
}

/// The error for a device that another process has, naming that process.
fn held_elsewhere(function: &Function) -> Error {
    let names: Vec<_> = holders(function).iter().map(ToString::to_string).collect();
    let who = match names.is_empty() {
        true => "another process (`vroomctl list`, as root, names it)".to_owned(),
        false => names.join(" and "),
    };
    Error::not_ready(
        format!("{} is held by {who}", function.address()),
        "wait for that process, or stop it",
    )
}

fn open_node(host: &Host, path: &Path) -> Result<File> {
    match File::options().read(true).write(true).open(host.path(path)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(Error::not_ready(
            format!("no permission to open {}", path.display()),
            "run as root, or get access with `sudo vroomctl bind DEVICE --user $USER`",
        )),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::not_ready(
            format!("{} does not exist", path.display()),
            "`vroomctl doctor DEVICE` shows what this backend lacks",
        )),
        opened => opened.context(format!("open {}", path.display())),
    }
}

fn bar_address(function: &Function, index: u32) -> Result<u64> {
    let range = function.bar_range(index).ok_or(io::ErrorKind::NotFound);
    Ok(range.context(format!("find BAR {index} of {}", function.address()))?.start)
}

fn has_errno(error: &Error, errno: i32) -> bool {
    matches!(error, Error::System { error, .. } if error.raw_os_error() == Some(errno))
}

/// Enables the BARs, silences INTx and sets bus mastering, in a config space at `base` in `file`.
fn write_pci_command(file: &File, base: u64, bus_master: bool) -> Result<()> {
    const COMMAND: u64 = 4;
    const MEMORY: u16 = 1 << 1;
    const BUS_MASTER: u16 = 1 << 2;
    const INTX_DISABLE: u16 = 1 << 10;

    let mut bytes = [0; 2];
    file.read_exact_at(&mut bytes, base + COMMAND).context("read the PCI command register")?;
    let kept = u16::from_le_bytes(bytes) & !BUS_MASTER;
    let command = kept | MEMORY | INTX_DISABLE | if bus_master { BUS_MASTER } else { 0 };
    file.write_all_at(&command.to_le_bytes(), base + COMMAND)
        .context("write the PCI command register")
}
