//! Puts the emulator behind the same traits as real hardware.

mod backend;
mod device;

use std::sync::Arc;

use vroom_nvme::{Controller, Quirks};

use self::{backend::EmulatedBackend, device::EmulatedDevice};
use crate::{
    Error, PageSize, Protection, Result, Target,
    dma::Domain,
    emulator::{Bus, Config, Emulator, IommuConfig, IommuKind},
};

/// The buses of a set of emulators. Those with the same IOMMU and page size share one.
#[derive(Default)]
pub struct Buses(Vec<(Option<IommuConfig>, Arc<Bus>, Domain)>);

impl Buses {
    /// Powers an emulator on, and starts its controller.
    pub fn start(
        &mut self,
        config: &Config,
        target: &Target,
    ) -> Result<(Controller, Arc<Emulator>)> {
        refuse_backend_for_emulator(target)?;
        let page_size = target.page_size.explicit().unwrap_or(PageSize::Size4K);
        let (bus, domain) = self.bus(iommu_for(config.iommu, target.protection), page_size);
        let emulator = Arc::new(Emulator::new(config.clone(), bus)?);
        let device = Box::new(EmulatedDevice::new(emulator.clone()));
        let quirks = Quirks::of(config.pci_id);
        Ok((Controller::start(device, quirks, domain, &target.options())?, emulator))
    }

    fn bus(&mut self, iommu: Option<IommuConfig>, page_size: PageSize) -> (Arc<Bus>, Domain) {
        let mut known = self.0.iter();
        if let Some((_, bus, domain)) =
            known.find(|(model, _, domain)| (*model, domain.page_size()) == (iommu, page_size))
        {
            return (bus.clone(), domain.clone());
        }
        let bus = Arc::new(Bus::new(iommu));
        let domain = Domain::new(Arc::new(EmulatedBackend(bus.clone())), page_size);
        self.0.push((iommu, bus.clone(), domain.clone()));
        (bus, domain)
    }
}

/// A protection mode needs one design of IOMMU. The rest of what the name says of it still holds.
fn iommu_for(named: Option<IommuConfig>, protection: Protection) -> Option<IommuConfig> {
    let kind = match (protection, named.map(|named| named.kind)) {
        (Protection::Static, _) | (Protection::Ring, Some(IommuKind::Ring { .. })) => return named,
        (Protection::Strict | Protection::Deferred, _) => IommuKind::Table,
        (Protection::Ring, _) => IommuKind::Ring { is_coherent: true },
    };
    Some(IommuConfig::with_kind(named, kind))
}

fn refuse_backend_for_emulator(target: &Target) -> Result<()> {
    target.backend.explicit().map_or(Ok(()), |backend| {
        let cause =
            format!("the emulator is no PCI device, so it cannot use the {backend} backend");
        Err(Error::invalid(cause, "name a real drive, or leave the backend on auto"))
    })
}
