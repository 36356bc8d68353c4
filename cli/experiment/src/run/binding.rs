//! How a case needs its real devices to be bound.

use vroom::{
    BackendKind, DeviceName, Location, PciAddress, Result,
    dma::Host,
    profile::ProfileTarget,
    setup::{BindOptions, Binding},
};

use super::operator::Operator;

/// The memory that rings and PRP lists need, in addition to a case's buffers.
const QUEUE_BYTES: u64 = 72 << 20;

/// The real drives of a target, and how they must be bound.
#[derive(Clone, PartialEq)]
pub struct BindRequest {
    pub addresses: Vec<PciAddress>,
    target: ProfileTarget,
    memory_bytes: u64,
}

impl BindRequest {
    pub fn of(target: &ProfileTarget, buffer_bytes: u64) -> Option<Self> {
        let address = |device: &DeviceName| {
            if let Location::Pci(address) = device.location { Some(address) } else { None }
        };
        let addresses: Vec<_> = target.devices.iter().filter_map(address).collect();
        let target = ProfileTarget {
            backend: target.backend,
            page_size: target.page_size,
            ..Default::default()
        };
        let memory_bytes =
            (buffer_bytes / addresses.len().max(1) as u64).saturating_add(QUEUE_BYTES);
        (!addresses.is_empty()).then_some(Self { addresses, target, memory_bytes })
    }

    /// A copy of this request with `devices` removed.
    pub fn without(&self, devices: &[DeviceName]) -> Self {
        let mut rest = self.clone();
        rest.addresses.retain(|&address| {
            devices.iter().all(|device| device.location != Location::Pci(address))
        });
        rest
    }

    pub fn devices(&self) -> Vec<DeviceName> {
        self.addresses.iter().map(|&address| address.into()).collect()
    }

    /// Whether the binding for `other` can be extended to serve this request, without unbinding
    /// first.
    pub fn can_join(&self, other: &Self) -> bool {
        let driver = |request: &Self| {
            request.target.backend.explicit().unwrap_or(BackendKind::Vfio).kernel_driver()
        };
        // With `page_size: auto`, a case would get the page size of the earlier binding instead of
        // the size that `auto` would choose for it.
        let has_own_pages = self.target.page_size.explicit().is_some()
            && other.target.page_size.explicit().is_some();
        self.addresses == other.addresses
            && driver(self) == driver(other)
            && (has_own_pages || self.target.page_size == other.target.page_size)
    }

    pub fn is_met_by(&self, other: &Self) -> bool {
        self.can_join(other)
            && self.target.page_size == other.target.page_size
            && self.memory_bytes <= other.memory_bytes
    }

    pub fn plan(&self, operator: &dyn Operator) -> Result<Binding> {
        let ProfileTarget { backend, page_size, .. } = self.target;
        let options = BindOptions {
            backend,
            page_size,
            memory_bytes: Some(self.memory_bytes),
            ..Default::default()
        };
        let devices = self.devices();
        let plan = move || Binding::plan(&Host::live(), &devices, &options);
        Ok(operator.wait_for(plan)??.leased())
    }
}
