//! The rule for writing: nothing changes a real drive's data unless its serial number was named.

mod signatures;

use std::fmt;

use crate::{
    Drive, Error, Inventory, Namespace, PciAddress, Result,
    dma::pci::Function,
    setup::{self, Claim, Journal, KernelView},
    units::format_size,
};

/// The refusal to write to a drive whose serial number was not named.
#[derive(Clone, Debug, thiserror::Error)]
pub struct ConsentNeeded {
    /// The drive's address.
    pub address: PciAddress,
    /// Its model.
    pub model: String,
    /// What must be named: its serial number or, if that is blank, its address.
    pub serial: String,
    /// The namespace at stake.
    pub namespace_id: u32,
    /// That namespace's size.
    pub bytes: u64,
    /// What was recognised in it, in words.
    pub contents: String,
}

impl ConsentNeeded {
    /// The drive and what is on it, without the advice.
    pub fn summary(&self) -> String {
        let Self { address, model, serial, namespace_id, bytes, contents } = self;
        format!(
            "this would destroy data on {address}\n  model:     {model}\n  serial:    {serial}\n  \
             namespace: {namespace_id}, {}\n  contents:  {contents}",
            format_size(*bytes)
        )
    }
}

impl fmt::Display for ConsentNeeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  fix: if that is the right drive, add --destroy SERIAL", self.summary())
    }
}

/// What stands for a drive in `--destroy`.
pub(crate) fn token(serial: &str, address: PciAddress) -> String {
    if serial.is_empty() { address.to_string() } else { serial.to_owned() }
}

pub(crate) fn check(
    drive: &Drive,
    function: &Function,
    namespace: &Namespace,
    destroy: &[String],
) -> Result<()> {
    let (identity, address) = (&drive.inventory().controller, function.address());
    let serial = token(&identity.serial(), address);
    let journal = Journal::load(function.host())?;
    let record = journal.record(function);
    if destroy.iter().any(|named| named.trim() == serial)
        || record.is_some_and(|record| record.may_destroy && record.serial == serial)
    {
        return Ok(());
    }
    let contents = match signatures::find(drive, namespace) {
        Ok(found) if found.is_empty() => "nothing recognised, which does not mean empty".into(),
        Ok(found) => found.join(", "),
        Err(error) => format!("unknown ({error})"),
    };
    Err(Error::ConsentNeeded(Box::new(ConsentNeeded {
        address,
        model: identity.model(),
        serial,
        namespace_id: namespace.id(),
        bytes: namespace.bytes(),
        contents,
    })))
}

/// A dual-port or SR-IOV drive can be ours at one address and mounted through another. This
/// refuses that, and keeps the kernel from mounting it while we write.
pub(crate) fn claim_other_ports(function: &Function, inventory: &Inventory) -> Result<Vec<Claim>> {
    let identity = &inventory.controller;
    let others = setup::controllers(function.host());
    let views = others.iter().filter_map(KernelView::of);
    let same =
        views.filter(|view| view.serial == identity.serial() && view.model == identity.model());
    same.map(|view| Claim::take(&view)).collect()
}
