//! Finds the network cards that vroom supports, and checks whether the kernel's networking is using
//! a card.

use std::fmt;

use vroom_dma::{
    Host,
    pci::{Function, PciAddress},
};
use vroom_error::{Error, Result};
use vroom_net::Card;

use crate::netlink;

pub(crate) const CARD_DRIVER: &str = "e1000e";
/// The model name of the only network card that vroom supports.
pub const CARD_MODEL: &str = "Intel 82574L";
const IFF_UP: u64 = 1;

/// Whether the function is a network card that we can drive.
pub fn is_card(function: &Function) -> bool {
    function.ids().is_some_and(|ids| Card::PCI_IDS.contains(&ids))
}

/// Every network card in the machine that we can drive.
pub fn cards(host: &Host) -> Vec<Function> {
    Function::all(host).into_iter().filter(is_card).collect()
}

/// The card at `address`.
pub fn find_card(host: &Host, address: PciAddress) -> Result<Function> {
    Some(Function::find(host, address)?).filter(is_card).ok_or_else(|| {
        Error::invalid(
            format!("{address} is not an {CARD_MODEL}, the only network card that vroom drives"),
            "find one with `vroomctl list`, or name emu-nic",
        )
    })
}

/// The kernel's interface for a card.
#[derive(Clone, Debug)]
pub struct Interface {
    /// The interface's name, such as `eth0`.
    pub name: String,
    /// The card's Ethernet address.
    pub mac_address: String,
}

impl Interface {
    /// The card's interface. `None` if the kernel does not hold the card, or if the interface is in
    /// a network namespace that our sysfs does not show.
    pub fn of(function: &Function) -> Option<Self> {
        let name = function.host().list(function.path("net")).pop()?;
        Some(Self { mac_address: function.read(&format!("net/{name}/address"))?, name })
    }
}

/// A sign that a card is in use, so that someone may depend on the card to reach the machine.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum CardUse {
    Up(String),
    HasAddress(String),
    /// The interface belongs to a bridge or a bond, or has a VLAN on top.
    Under {
        name: String,
        upper: String,
    },
    InOtherNamespace,
    Unknown(String),
}

impl fmt::Display for CardUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Up(name) => write!(f, "{name} is up"),
            Self::HasAddress(name) => write!(f, "{name} has an address"),
            Self::Under { name, upper } => write!(f, "{name} belongs to {upper}"),
            Self::InOtherNamespace => f.write_str("its interface is in another network namespace"),
            Self::Unknown(why) => write!(f, "its interface cannot be examined: {why}"),
        }
    }
}

/// Lists the signs that a card on the kernel's driver is in use. If a check cannot be made, the
/// list has an entry for that too.
pub(crate) fn uses(function: &Function) -> Vec<CardUse> {
    let Some(Interface { name, mac_address }) = Interface::of(function) else {
        return vec![CardUse::InOtherNamespace];
    };
    let read = |attribute| function.read(&format!("net/{name}/{attribute}"));
    let flags = read("flags").and_then(|text| u64::from_str_radix(text.get(2..)?, 16).ok());
    let (Some(flags), Some(index)) = (flags, read("ifindex").and_then(|text| text.parse().ok()))
    else {
        return vec![CardUse::Unknown("sysfs has no flags or index for it".into())];
    };
    let mut uses = Vec::from_iter((flags & IFF_UP != 0).then(|| CardUse::Up(name.clone())));
    let entries = function.host().list(function.path(&format!("net/{name}")));
    let uppers = entries.iter().filter_map(|entry| entry.strip_prefix("upper_"));
    uses.extend(uppers.map(|upper| CardUse::Under { name: name.clone(), upper: upper.into() }));

    // sysfs shows the network namespace of whoever mounted it, while netlink shows ours. Comparing
    // the Ethernet addresses checks that both mean the same interface.
    match netlink::mac_address(index).and_then(|seen| Ok((seen, netlink::has_address(index)?))) {
        Ok((seen, _)) if seen != Some(mac_address) => uses.push(CardUse::InOtherNamespace),
        Ok((_, has_address)) => uses.extend(has_address.then_some(CardUse::HasAddress(name))),
        Err(error) => uses.push(CardUse::Unknown(error.to_string())),
    }
    uses
}
