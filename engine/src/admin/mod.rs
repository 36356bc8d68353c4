//! Admin commands as typed calls, whichever driver holds the drive.

mod erase;
mod features;
mod kernel;
mod logs;
mod passthrough;
mod self_test;
mod transport;

use std::{
    fs::File,
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::PathBuf,
    sync::OnceLock,
};

use self::kernel::KernelTransport;
pub(crate) use self::transport::{Transport, if_supported};
pub use self::{
    erase::{Erase, Format, Sanitize},
    features::Select,
    passthrough::{QueueKind, RawCommand},
    self_test::SelfTest,
    transport::Data,
};
use crate::{
    Drive, Error, Inventory, NamespaceInfo, Result, Target, consent,
    dma::{Context, Host, pci::Function},
    quirks::Quirks,
    setup::{Claim, KernelView},
};

/// A controller's logs, features and maintenance commands.
///
/// ```
/// let admin = vroom::Admin::open(&"emu".parse()?)?;
/// assert_eq!(admin.smart_log()?.value("media_errors"), 0);
/// # Ok::<(), vroom::Error>(())
/// ```
pub struct Admin(Path);

enum Path {
    Own(Drive),
    Kernel(Box<KernelPath>),
}

struct KernelPath {
    view: KernelView,
    transport: KernelTransport,
    inventory: Inventory,
    namespace_id: Option<u32>,
    /// Taken before the first command that changes data.
    claims: OnceLock<Vec<Claim>>,
}

impl From<Drive> for Admin {
    fn from(drive: Drive) -> Self {
        Self(Path::Own(drive))
    }
}

impl Admin {
    /// Opens a device. Unless a backend is named, a drive that the kernel holds stays with it.
    pub fn open(target: &Target) -> Result<Self> {
        if !target.device.is_emulated()
            && target.backend.explicit().is_none()
            && target.page_size.explicit().is_none()
        {
            let (function, namespace_id) = target.device.resolve(&Host::live())?;
            if let Some(view) = KernelView::settled(&function, 0) {
                let transport = KernelTransport::open(&view)?;
                let quirks = function.ids().map(Quirks::of).unwrap_or_default();
                let inventory = Inventory::read(&mut &transport, None, quirks)?;
                namespace_id.map(|id| inventory.select(Some(id))).transpose()?;
                let path = KernelPath {
                    view,
                    transport,
                    inventory,
                    namespace_id,
                    claims: OnceLock::new(),
                };
                return Ok(Self(Path::Kernel(path.into())));
            }
        }
        Drive::open(target).map(Self::from)
    }

    /// The drive, unless the kernel holds it.
    pub fn drive(&self) -> Option<&Drive> {
        if let Path::Own(drive) = &self.0 { Some(drive) } else { None }
    }

    /// The PCI function, unless the drive is emulated.
    pub fn function(&self) -> Option<&Function> {
        match &self.0 {
            Path::Own(drive) => drive.function(),
            Path::Kernel(path) => Some(&path.view.function),
        }
    }

    /// What the controller says of itself and its namespaces.
    pub fn inventory(&self) -> &Inventory {
        match &self.0 {
            Path::Own(drive) => drive.inventory(),
            Path::Kernel(path) => &path.inventory,
        }
    }

    /// The ID of the namespace that was named, if one was.
    pub fn named_namespace(&self) -> Option<u32> {
        match &self.0 {
            Path::Own(drive) => drive.named_namespace(),
            Path::Kernel(path) => path.namespace_id,
        }
    }

    /// The namespace that was named, or else the only one.
    pub fn namespace(&self) -> Result<&NamespaceInfo> {
        self.inventory().select(self.named_namespace())
    }

    /// What must be named to write to a real drive: its serial number or, if blank, its address.
    pub fn consent_token(&self) -> Option<String> {
        Some(consent::token(&self.inventory().controller.serial(), self.function()?.address()))
    }

    /// Applies the rule for writing to one namespace, or else to all. A drive that the kernel holds
    /// must be unused, and cannot be mounted from now until this is dropped.
    pub fn check_consent(&self, namespace_id: Option<u32>, destroy: &[String]) -> Result<()> {
        let path = match &self.0 {
            Path::Own(drive) => return drive.check_consent(namespace_id, destroy),
            Path::Kernel(path) => path,
        };
        let function = &path.view.function;
        self.claim()?;
        consent::check(function, &path.inventory, namespace_id, destroy, |info, offset, into| {
            self.peek(info.id, offset, into)
        })
    }

    /// Fails if the kernel holds the drive and it is in use. It cannot be mounted until this is dropped.
    pub fn claim(&self) -> Result<()> {
        let Path::Kernel(path) = &self.0 else { return Ok(()) };
        consent::claim_kernel_ports(&path.claims, &path.view.function, &path.inventory)
    }

    /// Copies of the descriptors that make up the claim, for a child process that writes.
    pub fn claim_for_child(&self) -> Result<Vec<OwnedFd>> {
        let Path::Kernel(path) = &self.0 else { return Ok(Vec::new()) };
        let disks = path.claims.get().into_iter().flatten().flat_map(|claim| &claim.disks);
        disks.map(|disk| Ok(disk.try_clone().context("share the claim")?.into())).collect()
    }

    /// The block device of a namespace, if the kernel holds the drive and has one.
    pub fn block_device(&self, namespace_id: u32) -> Option<PathBuf> {
        let Path::Kernel(path) = &self.0 else { return None };
        let disk = path.view.disks.iter().find(|disk| disk.namespace_id == Some(namespace_id))?;
        Some(path.view.function.host().path(format!("/dev/{}", disk.name)))
    }

    /// Fills `into` from a byte offset in a namespace, through whichever driver holds it. Both are
    /// whole blocks. This is for a look at a few blocks, not for speed.
    pub fn peek(&self, namespace_id: u32, offset: u64, into: &mut [u8]) -> Result<()> {
        if let Path::Own(drive) = &self.0 {
            return drive.peek(namespace_id, offset, into);
        }
        let disk = self.block_device(namespace_id);
        let disk = disk
            .ok_or_else(|| Error::Unsupported("the kernel has no disk for the namespace".into()))?;
        Ok(File::open(&disk)
            .and_then(|file| file.read_exact_at(into, offset))
            .context(format!("read {}", disk.display()))?)
    }

    fn with<T>(&self, work: impl FnOnce(&mut dyn Transport) -> Result<T>) -> Result<T> {
        match &self.0 {
            Path::Own(drive) => drive.controller.with_admin(work),
            Path::Kernel(path) => work(&mut &path.transport),
        }
    }

    /// Like `with`, for a command after which blocks may have another size.
    fn changing_namespaces<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Transport) -> Result<T>,
    ) -> Result<T> {
        match &mut self.0 {
            Path::Own(drive) => drive.sole_controller()?.change_namespaces(work),
            Path::Kernel(path) => {
                let outcome = work(&mut &path.transport);
                path.inventory =
                    Inventory::read(&mut &path.transport, None, path.inventory.quirks)?;
                outcome
            }
        }
    }
}

fn require(is_supported: bool, what: &str) -> Result<()> {
    if is_supported {
        Ok(())
    } else {
        Err(Error::Unsupported(format!("the drive does not support {what}")))
    }
}
