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

use self::session::Session;
pub use self::{
    args::{NetArgs, NetMode, NetWorkload},
    result::{NetFigures, NetResult},
};
use crate::observer::Observer;

impl NetWorkload {
    /// Fails unless it can run on these devices, as far as their names tell.
    pub fn check_cards(&self, names: &[DeviceName]) -> Result<()> {
        let is_drive = |name: &&DeviceName| matches!(name.location, Location::Emulated(_));
        if let Some(name) = names.iter().find(is_drive) {
            let cause = format!("{name} is the emulated drive, and this needs network cards");
            return Err(Error::invalid(cause, "name emu-nic in its place"));
        }
        match (self.net, names.len()) {
            (_, 2) | (NetMode::Gen, 1) => Ok(()),
            (NetMode::Fwd, _) => Err(Error::invalid(
                "forwarding needs two network cards",
                "name two, or emu-nic twice",
            )),
            (NetMode::Gen, _) => Err(Error::invalid(
                "the generator takes one network card to send on, and may take one to receive on",
                "name one or two",
            )),
        }
    }

    pub fn open(&self, target: &ProfileTarget) -> Result<CardSet> {
        self.check_cards(&target.devices)?;
        let targets: Vec<_> = target.devices.iter().map(|name| target.target(name, 0)).collect();
        let wiring = if self.net == NetMode::Fwd { Wiring::Generators } else { Wiring::Cable };
        CardSet::open(&targets, &self.options(target.protection), wiring)
    }

    /// Runs on cards that [`open`](Self::open) has just returned for `target`.
    pub fn run(
        &self,
        set: &mut CardSet,
        target: &ProfileTarget,
        observer: &dyn Observer,
    ) -> Result<NetResult> {
        let mut session = Session::start(self, set, &target.devices, observer)?;
        let arrivals = match self.net {
            NetMode::Fwd => forward::run(&mut session).map(|()| None)?,
            NetMode::Gen => generate::run(&mut session)?,
        };
        NetResult::of(session, target, arrivals)
    }
}
