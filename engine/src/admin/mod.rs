//! Admin commands as typed calls, whichever driver holds the drive.

mod erase;
mod features;
mod format;
mod logs;
mod passthrough;
mod self_test;

use std::{
    fs::File,
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use vroom_host::{Claim, KernelView};
use vroom_nvme::{KernelTransport, Quirks, Transport};

use crate::{
    BackendKind, Drive, Error, Inventory, NamespaceInfo, Result, Target, consent,
    dma::{Context, Host, pci::Function},
};

pub use self::{
    erase::Sanitize,
    features::Select,
    format::{BlockLayout, Erase, Format},
    passthrough::{QueueKind, RawCommand},
    self_test::SelfTest,
};

/// A controller's logs, features and maintenance commands.
///
/// ```
/// let admin = vroom::Admin::open(&"emu".parse()?)?;
/// assert_eq!(admin.smart_log()?.fields().media_errors.get(), 0);
/// # Ok::<(), vroom::Error>(())
/// ```
pub struct Admin {
    path: Path,
    stop: StopFlag,
}

#[derive(Clone, Default)]
struct StopFlag(Arc<AtomicBool>);

impl StopFlag {
    fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }
}

/// The driver that commands go through.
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
    claim: Mutex<Claim>,
}

impl From<Drive> for Admin {
    fn from(drive: Drive) -> Self {
        Self { stop: StopFlag(drive.stop.clone()), path: Path::Own(drive) }
    }
}

impl Admin {
    /// Opens a device. Unless a backend is named, a drive that the kernel holds stays with it.
    pub fn open(target: &Target) -> Result<Self> {
        if !target.device.is_emulated()
            && target.backend.explicit().is_none_or(|backend| backend == BackendKind::Kernel)
        {
            let (function, namespace_id) = target.device.resolve(&Host::live())?;
            if let Some(view) = KernelView::settled(&function, 0) {
                let transport = view.transport()?;
                let quirks = function.ids().map(Quirks::of).unwrap_or_default();
                let inventory = Inventory::read(&mut &transport, quirks)?;
                namespace_id.map(|id| inventory.select(Some(id))).transpose()?;
                let path = KernelPath {
                    view,
                    transport,
                    inventory,
                    namespace_id,
                    claim: Mutex::default(),
                };
                return Ok(Self { path: Path::Kernel(path.into()), stop: StopFlag::default() });
            }
        }
        Drive::open(target).map(Self::from)
    }

    /// Once `flag` is set, as by a signal handler, no further command that changes data is sent.
    /// The call that would send it fails with [`Error::Interrupted`].
    pub fn stop_on(&mut self, flag: Arc<AtomicBool>) {
        self.stop = StopFlag(flag);
    }

    /// Whether the kernel's driver holds the drive.
    pub fn is_held_by_kernel(&self) -> bool {
        self.drive().is_none_or(|drive| drive.backend() == Some(BackendKind::Kernel))
    }

    /// The drive, unless [`open`](Self::open) has left it to the kernel.
    pub fn drive(&self) -> Option<&Drive> {
        if let Path::Own(drive) = &self.path { Some(drive) } else { None }
    }

    /// The PCI function, unless the drive is emulated.
    pub fn function(&self) -> Option<&Function> {
        match &self.path {
            Path::Own(drive) => drive.function(),
            Path::Kernel(path) => Some(&path.view.function),
        }
    }

    /// The Identify data of the controller and its namespaces.
    pub fn inventory(&self) -> &Inventory {
        match &self.path {
            Path::Own(drive) => drive.inventory(),
            Path::Kernel(path) => &path.inventory,
        }
    }

    /// The ID of the namespace that was named, if one was.
    pub fn named_namespace(&self) -> Option<u32> {
        match &self.path {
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
        Some(vroom_host::consent_token(
            &self.inventory().controller.serial(),
            self.function()?.address(),
        ))
    }

    /// Applies the rule for writing to one namespace, or else to all. It also [claims](Self::claim)
    /// the drive.
    pub fn check_consent(&self, namespace_id: Option<u32>, destroy: &[String]) -> Result<()> {
        if let Some(function) = self.function() {
            self.claim()?;
            let read =
                |info: &NamespaceInfo, offset, into: &mut [u8]| self.peek(info.id, offset, into);
            consent::check(function, self.inventory(), namespace_id, destroy, read)?;
            self.held_claim().expect_writes();
        }
        // This comes last, because a signal can arrive during the second that claiming may take.
        self.stop.check()
    }

    /// Fails if the drive is in use, and keeps it from being mounted until this is dropped. That
    /// covers all its ports: a bound dual-port or SR-IOV drive can be mounted through another.
    pub fn claim(&self) -> Result<()> {
        let Some(function) = self.function() else { return Ok(()) };
        self.held_claim().take(function, Some((&self.inventory().controller).into()))
    }

    fn held_claim(&self) -> MutexGuard<'_, Claim> {
        let claim = match &self.path {
            Path::Own(drive) => &drive.claim,
            Path::Kernel(path) => &path.claim,
        };
        claim.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Copies of the descriptors that make up the claim, for a child process that writes.
    pub fn claim_for_child(&self) -> Result<Vec<OwnedFd>> {
        self.held_claim().descriptors()
    }

    /// After an erase, the kernel must forget the partitions and the cache of its disks.
    fn reread_disks(&self) -> Result<()> {
        self.held_claim().reread_disks()
    }

    /// The block device of a namespace, if the kernel holds the drive and has one.
    pub fn block_device(&self, namespace_id: u32) -> Option<PathBuf> {
        let Path::Kernel(path) = &self.path else { return None };
        let disk = path.view.disks.iter().find(|disk| disk.namespace_id == Some(namespace_id))?;
        Some(path.view.function.host().path(format!("/dev/{}", disk.name)))
    }

    /// Fills `into` from a byte offset in a namespace, through whichever driver holds it. Both are
    /// whole blocks. This is for a look at a few blocks, not for speed.
    pub fn peek(&self, namespace_id: u32, offset: u64, into: &mut [u8]) -> Result<()> {
        if let Path::Own(drive) = &self.path {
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
        match &self.path {
            Path::Own(drive) => drive.controller.with_admin(work),
            Path::Kernel(path) => work(&mut &path.transport),
        }
    }

    /// Like `with`, for a command that can change namespaces. They are identified anew afterwards.
    fn changing_namespaces<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Transport) -> Result<T>,
    ) -> Result<T> {
        match &mut self.path {
            Path::Own(drive) => drive.sole_controller()?.change_namespaces(work),
            Path::Kernel(path) => {
                let outcome = work(&mut &path.transport);
                path.inventory = Inventory::read(&mut &path.transport, path.inventory.quirks)?;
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
