//! The PCI functions that lead to one drive: its other ports, and its virtual functions.

use vroom_dma::pci::{Function, PciAddress};
use vroom_nvme::Transport;
use vroom_spec::{IdentifyController, command::Cns};

use crate::{devices::controllers, journal::Journal, kernel::KernelView};

/// What tells a drive from others.
#[derive(Clone, Debug)]
pub struct Identity {
    /// MN.
    pub model: String,
    /// SN.
    pub serial: String,
    /// CMIC, if it is known without asking the drive.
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
    /// None for a drive that another tool has bound.
    pub(crate) fn of(function: &Function, journal: &Journal) -> Option<Self> {
        if let Some(KernelView { model, serial, .. }) = KernelView::of(function) {
            return Some(Self { model, serial, has_other_controllers: None });
        }
        journal.record(function).map(|record| Self {
            model: record.model.clone(),
            // The record has the address in place of a blank serial number.
            serial: match record.serial == function.address().to_string() {
                true => String::new(),
                false => record.serial.clone(),
            },
            has_other_controllers: record.has_other_controllers,
        })
    }
}

pub(crate) struct Port {
    pub function: Function,
    /// Otherwise it is the same make of controller, and its serial number is unknown.
    pub is_certain: bool,
}

/// `function` itself, and then the others.
pub(crate) fn all(
    function: &Function,
    identity: Option<&Identity>,
    journal: &Journal,
) -> Vec<Port> {
    let may_have_others = || {
        let ask = || {
            let transport = KernelView::of(function)?.transport().ok()?;
            let page = (&transport).identify(Cns::Controller, 0).ok()?;
            Some(IdentifyController(page).may_have_other_controllers())
        };
        identity.and_then(|it| it.has_other_controllers).or_else(ask).unwrap_or(true)
    };
    let as_port = |other: Function| {
        let theirs = Identity::of(&other, journal);
        let is_certain = match identity.zip(theirs.as_ref()) {
            _ if physical_function(&other) == physical_function(function) => true,
            Some((ours, theirs)) if ours == theirs => true,
            Some(_) => return None,
            None if other.ids() != function.ids() => return None,
            None if theirs.as_ref().is_some_and(|it| it.has_other_controllers == Some(false)) => {
                return None;
            }
            None if !may_have_others() => return None,
            None => false,
        };
        Some(Port { function: other, is_certain })
    };
    let mut others = controllers(function.host());
    others.retain(|other| other.address() != function.address());
    let own = Port { function: function.clone(), is_certain: true };
    [own].into_iter().chain(others.into_iter().filter_map(as_port)).collect()
}

fn physical_function(function: &Function) -> PciAddress {
    let parent = function.host().link_name(function.path("physfn"));
    parent.and_then(|name| name.parse().ok()).unwrap_or(function.address())
}
