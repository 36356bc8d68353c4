//! Admin commands through the process that holds a drive.

use std::time::Duration;

use vroom_holder::{Address, HeldDrive, Holder, Key};
use vroom_nvme::{KernelTransport, Quirks, Transport};

use crate::{
    Data, Error, Inventory, Result, Target,
    dma::{Host, pci::Function},
    spec::command::Command,
};

/// How long a holder may take over an answer.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct HeldPath {
    pub holder: Holder,
    pub function: Option<Function>,
    pub inventory: Inventory,
    pub namespace_id: Option<u32>,
}

impl HeldPath {
    /// None unless a holder answers, and has the backend and page size that `target` may name.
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
        let Some(holder) = holder.filter(|it| it.greeting.drive.as_ref().is_some_and(suits)) else {
            return Ok(None);
        };
        let (function, namespace_id) = match key {
            Key::Pci(_) => target.device.resolve(&Host::live()).map(|(it, id)| (Some(it), id))?,
            _ => (None, target.device.namespace),
        };
        let quirks = function.as_ref().map(Quirks::of_function).unwrap_or_default();
        let inventory = match Inventory::read(&mut &holder, quirks) {
            // It has ended meanwhile, and the drive is free or has another holder.
            Err(_) if !Address::all().contains(&holder.address) => return Self::open(target),
            outcome => outcome?,
        };
        namespace_id.map(|id| inventory.select(Some(id))).transpose()?;
        Ok(Some(Self { holder, function, inventory, namespace_id }))
    }
}

/// Offers each command first to a process that has the drive open on the kernel backend, so that its
/// results can record it.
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
        if let Some(mut sharer) = self.sharer.filter(|_| timeout.is_none()) {
            let lent = match &mut data {
                Data::None => Data::None,
                Data::FromDrive(into) => Data::FromDrive(into),
                Data::ToDrive(bytes) => Data::ToDrive(bytes),
            };
            if let outcome @ (Ok(_) | Err(Error::Command { .. })) =
                sharer.execute(command, lent, None)
            {
                return outcome;
            }
        }
        self.kernel.execute(command, data, timeout)
    }
}
