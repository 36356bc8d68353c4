//! Starts a drive that stays bound to the kernel's driver.

use std::sync::Arc;

use vroom_host::{Claim, KernelView};
use vroom_nvme::{Controller, Quirks};

use crate::{
    BackendKind, Error, PageSize, Result, Target,
    dma::{Domain, backend::ProcessMemory, pci::Function},
};

/// The buffer memory of drives on the kernel backend. Drives with the same page size share it.
#[derive(Default)]
pub struct KernelMemory(Vec<(Arc<ProcessMemory>, Domain)>);

impl KernelMemory {
    /// Starts the drive, and returns its controller and an exclusive claim on the drive that has
    /// not been taken yet. The caller must take the claim before writing. The claim then lasts
    /// until the kernel has completed every command.
    pub fn start(&mut self, function: &Function, target: &Target) -> Result<(Controller, Claim)> {
        vroom_host::ensure_bound(function, BackendKind::Kernel)?;
        let view = KernelView::settled(function, 0).ok_or_else(|| {
            let cause = format!("the kernel's nvme driver has not started {}", function.address());
            Error::not_ready(cause, "see `sudo dmesg` for the reason")
        })?;
        let page_size = target.page_size.explicit().unwrap_or(PageSize::Size4K);
        let index = self.0.iter().position(|(_, domain)| domain.page_size() == page_size);
        let index = index.unwrap_or_else(|| {
            let memory = Arc::new(ProcessMemory::new(function.host()));
            self.0.push((memory.clone(), Domain::new(memory, page_size)));
            self.0.len() - 1
        });
        let (memory, domain) = &self.0[index];
        let memory = (memory.clone(), domain.on_node(function.numa_node()));
        let quirks = Quirks::of_function(function);
        let (claim, claim_socket) = Claim::outlasting()?;
        let device = view.open_for_io(claim_socket)?;
        Ok((Controller::through_kernel(device, quirks, memory, &target.options())?, claim))
    }
}

/// Whether to open `function` on the kernel backend. That is so if `target` asks for that backend,
/// or if `target` allows `auto` to choose it and the drive is bound to the kernel's driver.
pub fn is_meant(function: &Function, target: &Target) -> bool {
    match target.backend.explicit() {
        Some(backend) => backend == BackendKind::Kernel,
        None => {
            !target.must_be_bound && vroom_host::ensure_bound(function, BackendKind::Kernel).is_ok()
        }
    }
}
