//! The backends by name.

use std::{fmt, path::PathBuf, str::FromStr};

use serde::{Deserialize, Serialize};

use super::node::Node;
use crate::{Error, Result, pci::Function};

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
    /// The backends that need the device bound to user space, which is all but `Kernel`.
    pub const ALL: [Self; 3] = [Self::Phys, Self::Vfio, Self::Iommufd];

    /// The name of the kernel driver that a device must be bound to for this backend.
    pub fn kernel_driver(self) -> &'static str {
        match self {
            Self::Phys => "uio_pci_generic",
            Self::Vfio | Self::Iommufd => "vfio-pci",
            Self::Kernel => "its own driver",
        }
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
