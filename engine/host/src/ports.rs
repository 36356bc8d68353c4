//! The PCI functions that lead to one drive: its other ports, and its virtual functions.

use rustix::fs::OFlags;
use vroom_dma::pci::{Function, PciAddress};
use vroom_nvme::Transport;
use vroom_spec::{IdentifyController, command::Cns};

use crate::{block, devices::controllers, journal::Journal, kernel::KernelView};

/// The Identify data that distinguishes one drive from another.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The model number (MN).
    pub model: String,
    /// The serial number (SN).
    pub serial: String,
    /// Whether CMIC says that the drive may have other controllers. `None` if that is unknown
    /// without sending an Identify command.
    pub has_other_controllers: Option<bool>,
}

impl From<&IdentifyController> for Identity {
    fn from(controller: &IdentifyController) -> Self {
        Self {
            model: controller.model(),
            serial: controller.serial(),
            has_other_controllers: Some(controller.may_have_other_controllers()),
        }
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        (&self.model, &self.serial) == (&other.model, &other.serial)
    }
}

impl Identity {
    /// Reads the identity from sysfs or the journal. `None` for a drive that another tool has
    /// bound, or that has no driver.
    pub(crate) fn of(function: &Function, journal: &Journal) -> Option<Self> {
        if let Some(KernelView { model, serial, .. }) = KernelView::of(function) {
            return Some(Self { model, serial, has_other_controllers: None });
        }
        journal.record(function).map(|record| Self {
            model: record.model.clone(),
            // If the drive's serial number is blank, the journal's record holds the PCI address
            // instead.
            serial: if record.serial == function.address().to_string() {
                String::new()
            } else {
                record.serial.clone()
            },
            has_other_controllers: record.has_other_controllers,
        })
    }
}

pub(crate) struct Port {
    pub function: Function,
    /// Whether this function is known to be a port of the drive. False if the PCI IDs match, but
    /// the serial number of this function or of the drive is unknown.
    pub is_certain: bool,
}

/// Returns `function` itself, followed by each controller that is or may be another port of the
/// same drive.
pub(crate) fn all(
    function: &Function,
    identity: Option<&Identity>,
    journal: &Journal,
) -> Vec<Port> {
    let as_port = |other: Function| {
        let theirs = Identity::of(&other, journal);
        let is_certain = match (identity, &theirs) {
            _ if physical_function(&other) == physical_function(function) => true,
            (Some(ours), Some(theirs)) if ours == theirs => true,
            (Some(_), Some(_)) => return None,
            // One of the two serial numbers is unknown, so only the PCI IDs and CMIC can show that
            // the two functions belong to different drives.
            _ if other.ids() != function.ids()
                || is_only_controller(function, identity)
                || is_only_controller(&other, theirs.as_ref()) =>
            {
                return None;
            }
            _ => false,
        };
        Some(Port { function: other, is_certain })
    };
    let mut others = controllers(function.host());
    others.retain(|other| other.address() != function.address());
    let own = Port { function: function.clone(), is_certain: true };
    [own].into_iter().chain(others.into_iter().filter_map(as_port)).collect()
}

/// Returns `function` itself, followed by each controller that is known to be another port of the
/// same drive.
pub fn known_ports(function: &Function, identity: &Identity) -> Vec<Function> {
    if identity.has_other_controllers == Some(false) {
        return vec![function.clone()];
    }
    let ports = all(function, Some(identity), &Journal::load(function.host()));
    ports.into_iter().filter(|port| port.is_certain).map(|port| port.function).collect()
}

/// Makes the kernel write back the dirty pages of the drive's disks. Our commands bypass the page
/// cache, and would otherwise read stale data.
pub fn write_dirty_pages(function: &Function, identity: &Identity) {
    let views =
        known_ports(function, identity).into_iter().filter_map(|port| KernelView::of(&port));
    for disk in views.flat_map(|view| view.disks) {
        for name in disk.with_partitions() {
            // Failures are ignored. A user who was given only one port cannot open the kernel's
            // disks. If a page cannot be written, its writer gets the error, and we read what the
            // drive really holds.
            let device = block::open_block_device(function.host(), name, OFlags::empty());
            let _ = device.and_then(|device| block::write_dirty_pages(&device));
        }
    }
}

/// Whether CMIC says that the drive has no other controller. False if CMIC cannot be read.
fn is_only_controller(function: &Function, identity: Option<&Identity>) -> bool {
    let ask = || {
        let transport = KernelView::of(function)?.transport().ok()?;
        let page = (&transport).identify(Cns::Controller, 0).ok()?;
        Some(IdentifyController(page).may_have_other_controllers())
    };
    identity.and_then(|known| known.has_other_controllers).or_else(ask) == Some(false)
}

fn physical_function(function: &Function) -> PciAddress {
    let parent = function.host().link_name(function.path("physfn"));
    parent.and_then(|name| name.parse().ok()).unwrap_or(function.address())
}
