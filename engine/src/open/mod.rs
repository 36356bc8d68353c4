//! Opens drives by their names.

mod bound;
mod kernel;

use std::sync::{Arc, Mutex};

use vroom_host::{DriveKey, Served};
use vroom_nvme::Controller;

pub(crate) use self::bound::{auto_page_size, backends_to_try};
use self::{bound::Spaces, kernel::KernelMemory};
use crate::{
    Admin, BackendKind, CompletionMode, Drive, Error, Location, Result, Target, dma::Host,
    drive::Origin,
};

impl Drive {
    /// Opens a device for reading. A drive that is not [bound](crate::setup::Binding) stays with the
    /// kernel, and is reached through that.
    pub fn open(target: &Target) -> Result<Self> {
        DriveSet::new().open(target)
    }
}

/// Opens drives so that they share a DMA domain: a buffer read from one can be written to another.
///
/// Drives share if they have the same backend and page size. Opening a device a second time
/// returns the same controller. The set keeps its drives open for as long as it lives.
#[derive(Default)]
pub struct DriveSet {
    drives: Vec<(Location, Drive)>,
    spaces: Spaces,
    kernel_memory: KernelMemory,
    #[cfg(feature = "emulator")]
    buses: crate::emulated::Buses,
}

impl DriveSet {
    /// A set with no drives.
    pub fn new() -> Self {
        Self::default()
    }

    /// [Closes](Drive::close) every drive, and returns the first failure.
    pub fn close(self) -> Result<()> {
        let outcomes: Vec<_> = self.drives.into_iter().map(|(_, drive)| drive.close()).collect();
        outcomes.into_iter().collect()
    }

    /// Opens a device for reading.
    pub fn open(&mut self, target: &Target) -> Result<Drive> {
        let (location, namespace_id) = match &target.device.location {
            #[cfg(feature = "emulator")]
            emulated @ Location::Emulated(_) => (emulated.clone(), target.device.namespace),
            _ => {
                let (function, namespace_id) = target.device.resolve(&Host::live())?;
                (Location::Pci(function.address()), namespace_id)
            }
        };
        let drive = match self.drives.iter().find(|(open, _)| *open == location) {
            Some((_, drive)) => reuse(drive, target)?,
            None => {
                let (mut controller, origin) = self.start(target)?;
                let claim = Arc::new(Mutex::default());
                controller.keep(claim.clone());
                let (controller, origin) = (controller.into(), origin.into());
                let (stop, holding) = (Arc::default(), Arc::default());
                let drive = Drive {
                    holding,
                    controller,
                    claim,
                    stop,
                    origin,
                    completion: None,
                    pi_mode: None,
                    namespace_id,
                };
                Admin::from(drive.clone()).set_kept_features();
                self.drives.push((location, drive.clone()));
                drive
            }
        };
        if namespace_id.is_some() {
            drive.inventory().select(namespace_id)?;
        }
        let completion = target.completion.explicit();
        if completion.is_some_and(|mode| mode != CompletionMode::Poll) {
            drive.controller.enable_interrupts()?;
        }
        Ok(Drive { namespace_id, completion, pi_mode: target.pi_mode.explicit(), ..drive })
    }

    fn start(&mut self, target: &Target) -> Result<(Controller, Origin)> {
        if let Some(key) = target.device.image().and_then(DriveKey::of_image) {
            Served::ensure_not(&Host::live(), &key)?;
        }
        #[cfg(feature = "emulator")]
        if let Location::Emulated(config) = &target.device.location {
            let (controller, emulator) = self.buses.start(config, target)?;
            return Ok((controller, Origin::Emulated(emulator)));
        }
        let (function, _) = target.device.resolve(&Host::live())?;
        Served::ensure_not(function.host(), &function.address().into())?;
        let (controller, backend) = match kernel::is_meant(&function, target) {
            true => (self.kernel_memory.start(&function, target)?, BackendKind::Kernel),
            false => self.spaces.start(&function, target)?,
        };
        Ok((controller, Origin::Real { function, backend }))
    }
}

fn reuse(drive: &Drive, target: &Target) -> Result<Drive> {
    if target.clashes_with(drive) {
        let cause = format!(
            "{} is open already, with another backend, page size, timeout or other setting",
            target.device
        );
        return Err(Error::invalid(cause, "give the same ones wherever the device is named"));
    }
    Ok(drive.clone())
}
