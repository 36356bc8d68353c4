//! Sanitize, and the check that an erase covers exactly the namespaces that were named.

use std::thread;

use vroom_error::list;
use vroom_nvme::{if_supported, listed_ids};

use super::{Admin, require, self_test::POLL_INTERVAL};
use crate::{
    Error, Result,
    spec::{
        command::{Cns, Command},
        logs::page,
    },
};

/// A kind of sanitize.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sanitize {
    /// Erases the keys.
    CryptoErase,
    /// Erases the flash.
    BlockErase,
    /// Writes zeroes over everything, once.
    Overwrite,
}

impl Admin {
    /// Every namespace, including those that are detached or that the drive would not describe.
    fn all_namespace_ids(&self) -> Result<Vec<u32>> {
        let inventory = self.inventory();
        let mut ids: Vec<_> = inventory.namespaces.iter().map(|info| info.id).collect();
        self.with(|transport| {
            if inventory.controller.manages_namespaces() {
                ids.extend(listed_ids(transport, Cns::AllocatedNamespaces)?);
            }
            if inventory.has_namespace_lists {
                let active = if_supported(listed_ids(transport, Cns::ActiveNamespaces))?;
                ids.extend(active.unwrap_or_default());
            }
            Ok(())
        })?;
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    /// Fails if `what` would erase more namespaces than were asked for, or fewer. A command that
    /// `erases_all` reaches every namespace, and any other only one that is attached.
    pub(super) fn check_scope(&self, what: &str, wants_all: bool, erases_all: bool) -> Result<()> {
        if let Some(id) = self.named_namespace().filter(|_| wants_all) {
            return Err(Error::invalid(
                format!("the device names namespace {id}, and --all-namespaces all of them"),
                "leave one out: for all namespaces, name the controller or its address",
            ));
        }
        if wants_all == erases_all {
            return Ok(());
        }
        let mut ids = self.all_namespace_ids()?;
        if wants_all {
            ids.retain(|&id| self.inventory().namespaces.iter().all(|info| info.id != id));
        } else {
            let own = self.namespace()?.id;
            ids.retain(|&id| id != own);
        }
        match (ids.is_empty(), wants_all) {
            (true, _) => Ok(()),
            (false, true) => Err(Error::not_ready(
                format!("{what} would skip namespace {}, which is not attached here", list(&ids)),
                "attach it with `nvme attach-ns`, sanitize the drive, or name each namespace",
            )),
            (false, false) => Err(Error::not_ready(
                format!("on this drive, {what} erases namespace {} as well", list(&ids)),
                "if those may go too, ask for that with --all-namespaces",
            )),
        }
    }

    /// The quickest kind of sanitize that the drive has.
    pub fn best_sanitize(&self) -> Result<Sanitize> {
        let kinds = [Sanitize::CryptoErase, Sanitize::BlockErase, Sanitize::Overwrite];
        let best =
            kinds.into_iter().find(|&kind| self.inventory().controller.can_sanitize(kind as u32));
        require(best.is_some(), "sanitize").map(|()| best.expect("there is one"))
    }

    /// Sanitizes the whole drive, telling `progress` how far it is, from 0 to 1. If that returns an
    /// error, only the waiting ends: nothing stops a sanitize.
    pub fn sanitize(
        &self,
        kind: Sanitize,
        all_namespaces: bool,
        destroy: &[String],
        progress: impl FnMut(f64) -> Result<()>,
    ) -> Result<()> {
        self.best_sanitize()?;
        require(self.inventory().controller.can_sanitize(kind as u32), "that kind of sanitize")?;
        self.check_scope("a sanitize", all_namespaces, true)?;
        self.check_consent(None, destroy)?;
        let dword_10 = match kind {
            Sanitize::BlockErase => 2,
            // One pass.
            Sanitize::Overwrite => 3 | 1 << 4,
            Sanitize::CryptoErase => 4,
        };
        self.with(|transport| transport.run(&Command::new("Sanitize", 0x84, dword_10, 0)))?;
        let outcome = self.await_sanitize(progress);
        outcome.and(self.tell_kernel())
    }

    fn await_sanitize(&self, mut progress: impl FnMut(f64) -> Result<()>) -> Result<()> {
        loop {
            let [low, high, state, ..] = self.log::<512>(page::SANITIZE)?;
            match state & 0b111 {
                1 | 4 => return Ok(()),
                2 => progress(f64::from(u16::from_le_bytes([low, high])) / 65536.0)?,
                _ => {
                    return Err(Error::Protocol(
                        "its log says that the sanitize has failed".into(),
                    ));
                }
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}
