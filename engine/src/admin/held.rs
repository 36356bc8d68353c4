//! Sends admin commands through another process, which holds the drive.

use std::time::Duration;

use vroom_holder::{Address, HeldDrive, Holder, Key};
use vroom_nvme::{KernelTransport, Quirks, Transport};

use crate::{
    Data, Error, Inventory, Result, Target,
    dma::{Host, pci::Function},
    spec::command::Command,
};

/// How long to wait for a reply from the process that holds the drive.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct HeldPath {
    pub holder: Holder,
    pub function: Option<Function>,
    pub inventory: Inventory,
    pub namespace_id: Option<u32>,
}

impl HeldPath {
    /// Connects to the process that holds the drive. Returns `None` if no process answers, or if
    /// `target` asks for a different backend or page size than that process uses.
    pub fn open(target: &Target) -> Result<Option<Self>> {
        let key = target.device.holder_key()?;
        if key == Key::Private {
            return Ok(None);
        }
        let suits = |drive: &HeldDrive| {
            target.backend.explicit().is_none_or(|backend| Some(backend) == drive.backend)
                && target.page_size.explicit().is_none_or(|size| size.bytes() == drive.page_bytes)
        };
        let holder = Holder::of(key, REPLY_TIMEOUT)?;
        let Some(holder) =
            holder.filter(|holder| holder.greeting.drive.as_ref().is_some_and(suits))
        else {
            return Ok(None);
        };
        let (function, namespace_id) = match key {
            Key::Pci(_) => {
                target.device.resolve(&Host::live()).map(|(function, id)| (Some(function), id))?
            }
            _ => (None, target.device.namespace),
        };
        let quirks = function.as_ref().map(Quirks::of_function).unwrap_or_default();
        let inventory = match Inventory::read(&mut &holder, quirks) {
            // The holder has exited meanwhile, so the drive is now free or has another holder.
            Err(_) if !Address::all().contains(&holder.address) => return Self::open(target),
            outcome => outcome?,
        };
        namespace_id.map(|id| inventory.select(Some(id))).transpose()?;
        Ok(Some(Self { holder, function, inventory, namespace_id }))
    }
}

/// Sends admin commands to a drive that the kernel holds. If another process (the `sharer`) has the
/// drive open on the kernel backend, each command is offered to that process first, so that it can
/// record the command in its results.
pub struct KernelRoute<'a> {
    pub sharer: Option<&'a Holder>,
    pub kernel: &'a KernelTransport,
}

impl Transport for KernelRoute<'_> {
    fn execute(
        &mut self,
        command: &Command,
        mut data: Data,
        timeout: Option<Duration>,
    ) -> Result<u32> {
        if let Some(mut sharer) = self.sharer.filter(|_| timeout.is_none())
            && let outcome @ (Ok(_) | Err(Error::Command { .. })) =
                sharer.execute(command, data.reborrow(), None)
        {
            return outcome;
        }
        self.kernel.execute(command, data, timeout)
    }
}
