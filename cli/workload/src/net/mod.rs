//! Load on network cards: a forwarder, and a generator of numbered frames.

mod args;
mod forward;
mod frames;
mod generate;
mod result;
mod session;

use vroom::{
    DeviceName, Error, Location, Result,
    net::{CardSet, Wiring},
    profile::ProfileTarget,
};
use vroom_results::{NetMode, NetResult, NetWorkload};

use self::{args::card_options, result::net_result, session::Session};
use crate::observer::Observer;

pub use self::args::{NetArgs, pool_bytes};
/// Fails if `names` includes an emulated drive, or has the wrong number of cards for the workload.
pub fn check_card_names(workload: &NetWorkload, names: &[DeviceName]) -> Result<()> {
    let is_drive = |name: &&DeviceName| matches!(name.location, Location::Emulated(_));
    if let Some(name) = names.iter().find(is_drive) {
        let cause = format!("{name} is the emulated drive, and this needs network cards");
        return Err(Error::invalid(cause, "name emu-nic in its place"));
    }
    match (workload.net, names.len()) {
        (_, 2) | (NetMode::Gen, 1) => Ok(()),
        (NetMode::Fwd, _) => {
            Err(Error::invalid("forwarding needs two network cards", "name two, or emu-nic twice"))
        }
        (NetMode::Gen, _) => Err(Error::invalid(
            "the generator takes one network card to send on, and may take one to receive on",
            "name one or two",
        )),
    }
}

pub fn open_cards(workload: &NetWorkload, target: &ProfileTarget) -> Result<CardSet> {
    check_card_names(workload, &target.devices)?;
    let targets: Vec<_> = target.devices.iter().map(|name| target.target(name, 0)).collect();
    let wiring = if workload.net == NetMode::Fwd { Wiring::Generators } else { Wiring::Cable };
    CardSet::open(&targets, &card_options(workload, target.protection), wiring)
}

/// Runs a workload on the cards that [`open_cards`] has just returned for `target`.
pub fn run_on_cards(
    workload: &NetWorkload,
    set: &mut CardSet,
    target: &ProfileTarget,
    observer: &dyn Observer,
) -> Result<NetResult> {
    let mut session = Session::start(workload, set, &target.devices, observer)?;
    let arrivals = match workload.net {
        NetMode::Fwd => forward::run(&mut session).map(|()| None)?,
        NetMode::Gen => generate::run(&mut session)?,
    };
    net_result(session, target, arrivals)
}
