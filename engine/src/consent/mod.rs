//! The rule for writing: nothing changes a real drive's data unless its serial number was named.

mod signatures;

use std::fmt;

use crate::{
    Error, Inventory, NamespaceInfo, PciAddress, Result, dma::pci::Function, setup::Journal,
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
    /// The namespace at stake, or none for all of them.
    pub namespace_id: Option<u32>,
    /// The size of what is at stake.
    pub bytes: u64,
    /// What was recognised in it, in words.
    pub contents: String,
    /// Whether other controllers, perhaps in other machines, can reach what is at stake.
    pub is_shared: bool,
}

impl ConsentNeeded {
    /// The drive and what is on it, without the advice.
    pub fn summary(&self) -> String {
        let Self { address, model, serial, namespace_id, bytes, contents, is_shared } = self;
        let shared =
            if *is_shared { ", a shared namespace that other hosts may be using" } else { "" };
        let namespace_id = namespace_id.map_or("all".into(), |id| id.to_string());
        format!(
            "this would destroy data on {address}\n  model:     {model}\n  serial:    {serial}\n  \
             namespace: {namespace_id}, {}{shared}\n  contents:  {contents}",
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

/// `read` fills memory from a byte offset in a namespace, so that a refusal can say what is there.
pub(crate) fn check(
    function: &Function,
    inventory: &Inventory,
    namespace_id: Option<u32>,
    destroy: &[String],
    read: impl Fn(&NamespaceInfo, u64, &mut [u8]) -> Result<()>,
) -> Result<()> {
    let (identity, address) = (&inventory.controller, function.address());
    let serial = token(&identity.serial(), address);
    let journal = Journal::load(function.host());
    let record = journal.record(function);
    if destroy.iter().any(|named| named.trim() == serial)
        || record.is_some_and(|record| record.may_destroy && record.serial == serial)
    {
        return Ok(());
    }

    let at_stake =
        || inventory.namespaces.iter().filter(|info| namespace_id.is_none_or(|id| id == info.id));
    let describe = |info| match signatures::find(info, |offset, into| read(info, offset, into)) {
        Ok(found) if found.is_empty() => "nothing recognised, which does not mean empty".into(),
        Ok(found) => found.join(", "),
        Err(error) => format!("unknown ({error})"),
    };
    let mut contents: Vec<String> = at_stake().map(describe).collect();
    contents.dedup();
    Err(Error::ConsentNeeded(Box::new(ConsentNeeded {
        address,
        model: identity.model(),
        serial,
        namespace_id,
        bytes: at_stake().filter_map(NamespaceInfo::bytes).fold(0, u64::saturating_add),
        contents: contents.join("; "),
        is_shared: at_stake().any(|info| info.identity.is_shared()),
    })))
}
