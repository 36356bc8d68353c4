//! Opens drives, and settles what `auto` means for each.

use std::sync::Arc;

use rustix::fs::{Access, access};
use vroom_host::Journal;
use vroom_nvme::{Controller, Quirks, host_memory_bytes};

use super::{Drive, Origin};
use crate::{
    Admin, BackendKind, CompletionMode, Error, Location, PageSize, Result, Target,
    dma::{
        Domain, Host,
        backend::{HostBackend, checks},
        hugepages::Pool,
        pci::Function,
    },
};

/// What `auto` leaves free for rings and lists, beyond the buffers that the caller expects.
const QUEUE_MEMORY_BYTES: u64 = 8 << 20;

/// Opens drives so that they share a DMA domain: a buffer read from one can be written to another.
///
/// Drives share if they have the same backend and page size. Opening a device a second time
/// returns the same controller. The set keeps its drives open for as long as it lives.
#[derive(Default)]
pub struct DriveSet {
    drives: Vec<(Location, Drive)>,
    real_domains: Vec<(BackendKind, Arc<dyn HostBackend>, Domain)>,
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
                let (controller, origin) = match &location {
                    #[cfg(feature = "emulator")]
                    Location::Emulated(config) => {
                        let (controller, emulator) = self.buses.start(config, target)?;
                        (controller, Origin::Emulated(emulator))
                    }
                    _ => self.start_real(target.device.resolve(&Host::live())?.0, target, 0)?,
                };
                let drive = Drive {
                    controller: controller.into(),
                    other_ports: Arc::default(),
                    stop: Arc::default(),
                    origin: origin.into(),
                    completion: None,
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
        Ok(Drive { namespace_id, completion, ..drive })
    }

    /// `host_memory` is what the drive is known to want, beside its users' buffers.
    fn start_real(
        &mut self,
        function: Function,
        target: &Target,
        host_memory: u64,
    ) -> Result<(Controller, Origin)> {
        let record = Journal::load(function.host()).record(&function).cloned();
        let bound_for_phys = record.as_ref().is_some_and(|record| record.is_phys);
        let bound_page_size = record.map(|record| record.page_size);

        let auto_page_size = |backend, host_memory: u64| {
            let bytes = target.expected_buffer_bytes.saturating_add(host_memory);
            auto_page_size(&function, bytes, backend, bound_page_size)
        };

        let mut failure = None;
        for backend in backends_to_try(&function, target, bound_for_phys)? {
            let page_size = target.page_size.explicit();
            let shared = self.real_domains.iter().find(|(kind, _, domain)| {
                *kind == backend && page_size.is_none_or(|size| size == domain.page_size())
            });
            let is_new = shared.is_none();
            let opened = shared.cloned().map(Ok).unwrap_or_else(|| {
                let page_size = page_size.unwrap_or_else(|| auto_page_size(backend, host_memory));
                let space = backend.open(function.host(), page_size)?;
                Ok((backend, space.clone(), Domain::new(space, page_size)))
            });
            #[allow(unsafe_code)]
            // SAFETY: the device goes to a controller, which gives it only buffers that it owns.
            let attached =
                opened.and_then(|entry| Ok((unsafe { entry.1.attach(&function) }?, entry)));
            match attached {
                Ok((device, entry)) => {
                    let domain = entry.2.on_node(function.numa_node());
                    let quirks = function.ids().map(Quirks::of).unwrap_or_default();
                    let controller = Controller::start(device, quirks, domain, &target.options())?;
                    // Only Identify tells that the pages which `auto` chose must hold this too.
                    let wanted = host_memory_bytes(&controller.inventory.controller);
                    let is_our_choice = is_new && page_size.is_none() && wanted > host_memory;
                    if is_our_choice && auto_page_size(backend, wanted) != entry.2.page_size() {
                        drop((controller, entry));
                        return self.start_real(function, target, wanted);
                    }
                    self.real_domains.extend(is_new.then_some(entry));
                    let origin = Origin::Real { function, backend };
                    return Ok((controller, origin));
                }
                Err(error) => failure = Some(error),
            }
        }
        Err(Error::Host(failure.expect("there is always a backend to try")))
    }
}

fn reuse(drive: &Drive, target: &Target) -> Result<Drive> {
    let page_size = drive.domain().page_size();
    if target.backend.explicit().is_some_and(|backend| Some(backend) != drive.backend())
        || target.page_size.explicit().is_some_and(|size| size != page_size)
        || target.protection != drive.protection()
        || target.data_pointer.explicit() != drive.controller.options.data_pointer
        || target.sq_memory != drive.sq_memory()
        || target.shadow_doorbells.explicit().is_some_and(|it| it != drive.shadow_doorbells())
    {
        let cause = format!(
            "{} is open already, with another backend, page size or other setting",
            target.device
        );
        return Err(Error::invalid(cause, "give the same ones wherever the device is named"));
    }
    Ok(drive.clone())
}

fn backends_to_try(
    function: &Function,
    target: &Target,
    bound_for_phys: bool,
) -> Result<Vec<BackendKind>> {
    let may_open =
        |path| access(function.host().path(path), Access::READ_OK | Access::WRITE_OK).is_ok();
    let iommufd_nodes = BackendKind::Iommufd.nodes(function);
    let backends = match target.backend.explicit() {
        Some(backend) => vec![backend],
        None if bound_for_phys => vec![BackendKind::Phys],
        None if iommufd_nodes.is_some_and(|nodes| nodes.into_iter().all(may_open)) => {
            vec![BackendKind::Iommufd, BackendKind::Vfio]
        }
        None => vec![BackendKind::Vfio],
    };
    if let (BackendKind::Phys, Some(page_size)) = (backends[0], target.page_size.explicit()) {
        checks::phys_page_size(page_size)?;
    }
    vroom_host::ensure_bound(function, backends[0])?;
    if backends[0] != BackendKind::Phys {
        checks::no_firmware_region(function)?;
    }
    Ok(backends)
}

fn auto_page_size(
    function: &Function,
    bytes: u64,
    backend: BackendKind,
    bound_for: Option<PageSize>,
) -> PageSize {
    if backend == BackendKind::Phys {
        return bound_for.unwrap_or(PageSize::Size2M);
    }
    let wanted = bytes.saturating_add(QUEUE_MEMORY_BYTES);
    let suffices = |size: &PageSize| {
        let free = Pool::machine_wide(*size).free(function.host());
        !size.is_huge() || free * size.bytes() as u64 >= wanted
    };
    bound_for.into_iter().chain([PageSize::Size2M]).find(suffices).unwrap_or(PageSize::Size4K)
}
