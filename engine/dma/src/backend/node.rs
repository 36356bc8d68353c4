//! The device nodes that the backends open.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{Context, Error, Host, Result, pci::Function};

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

pub(super) const CONTAINER_NODE: &str = "/dev/vfio/vfio";
pub(super) const IOMMUFD_NODE: &str = "/dev/iommu";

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

pub(super) fn open_node(host: &Host, path: &Path) -> Result<File> {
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

pub(super) fn has_errno(error: &Error, errno: i32) -> bool {
    matches!(error, Error::System { error, .. } if error.raw_os_error() == Some(errno))
}
