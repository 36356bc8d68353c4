//! Format and sanitize. Neither ever erases more than was asked for.

use std::{thread, time::Duration};

use super::{Admin, Transport, if_supported, require, self_test::POLL_INTERVAL};
use crate::{
    Error, NamespaceInfo, Result, inventory,
    spec::{
        IdentifyNamespace,
        command::{ALL_NAMESPACES, Cns, Command},
        logs::page,
    },
};

/// An erase of a large drive can take hours.
const FORMAT_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// What a format does to the old data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Erase {
    /// It becomes unreachable, and may stay on the media.
    #[default]
    None,
    /// It is erased.
    UserData,
    /// Its key is erased.
    Crypto,
}

/// How to format.
#[derive(Clone, Copy, Debug, Default)]
pub struct Format {
    /// The new block size. Unless given, the old one.
    pub block_bytes: Option<u32>,
    /// The secure erase.
    pub erase: Erase,
    /// Every namespace, and not just the one that was named.
    pub all_namespaces: bool,
}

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
    /// Fails if `what` would erase other namespaces than the selected one, attached or not.
    fn ensure_no_other_namespace(&self, what: &str) -> Result<()> {
        let own = self.namespace()?.id;
        let mut ids: Vec<_> = self.inventory().namespaces.iter().map(|info| info.id).collect();
        // The lists also have those that the drive would not describe. When in doubt, this refuses.
        if self.inventory().controller.manages_namespaces() {
            ids.extend(
                self.with(|transport| inventory::listed_ids(transport, Cns::AllocatedNamespaces))?,
            );
        }
        ids.extend(
            self.with(|transport| {
                if_supported(inventory::listed_ids(transport, Cns::ActiveNamespaces))
            })?
            .into_iter()
            .flatten(),
        );
        ids.retain(|&id| id != own);
        ids.sort_unstable();
        ids.dedup();
        if ids.is_empty() {
            return Ok(());
        }
        let ids: Vec<_> = ids.iter().map(u32::to_string).collect();
        Err(Error::not_ready(
            format!("on this drive, {what} erases namespace {} as well", ids.join(", ")),
            "if those may go too, ask for that with --all-namespaces",
        ))
    }

    /// The commands of a format, if it is possible and stays within what was asked for.
    fn format_commands(&self, format: &Format) -> Result<Vec<Command>> {
        let (inventory, identity) = (self.inventory(), &self.inventory().controller);
        require(identity.can_format(), "format")?;
        require(
            format.erase != Erase::Crypto || identity.can_crypto_erase(),
            "a cryptographic erase",
        )?;
        let command = |info: &NamespaceInfo| {
            let index = choose_format(info, format.block_bytes)? as u32;
            let dword_10 = index & 0xf | (format.erase as u32) << 9 | index >> 4 << 12;
            Ok(Command::new("Format NVM", 0x80, dword_10, 0).on(info.id))
        };
        let hits_all = identity.formats_all_namespaces(format.erase != Erase::None);
        if !format.all_namespaces {
            if hits_all {
                self.ensure_no_other_namespace("a format")?;
            }
            return Ok(vec![command(self.namespace()?)?]);
        }
        let mut commands = inventory.namespaces.iter().map(command).collect::<Result<Vec<_>>>()?;
        if commands.is_empty() {
            return Err(inventory.select(None).expect_err("there is no namespace"));
        }
        if identity.formats_all_namespaces(false) && identity.can_format_by_broadcast() {
            commands = vec![commands[0].on(ALL_NAMESPACES)];
        }
        Ok(commands)
    }

    /// Fails as [`format`](Self::format) would before it changes anything.
    pub fn check_format(&self, format: &Format, destroy: &[String]) -> Result<()> {
        self.format_commands(format)?;
        self.check_consent(
            if format.all_namespaces { None } else { Some(self.namespace()?.id) },
            destroy,
        )
    }

    /// Formats, telling `progress`, which must not use the drive, how far it is, from 0 to 1. To
    /// change the block size, this must be the only handle to the drive, and all handles to its
    /// namespaces become void.
    pub fn format(
        &mut self,
        format: &Format,
        destroy: &[String],
        mut progress: impl FnMut(f64),
    ) -> Result<()> {
        self.check_format(format, destroy)?;
        let commands = self.format_commands(format)?;
        let namespaces = &self.inventory().namespaces;
        let is_hit = |info: &&NamespaceInfo| {
            commands.iter().any(|command| [info.id, ALL_NAMESPACES].contains(&command.namespace_id))
        };
        let index_of =
            |command: &Command| (command.dwords[0] & 0xf | command.dwords[0] >> 8 & 0x30) as usize;
        let keeps_shape = namespaces.iter().filter(is_hit).all(|info| {
            commands.iter().all(|command| index_of(command) == info.identity.format_index())
        });
        let first_id = namespaces[0].id;

        let run = |transport: &mut dyn Transport| {
            for (done, command) in commands.iter().enumerate() {
                let watched = Some(command.namespace_id)
                    .filter(|&id| id != ALL_NAMESPACES)
                    .unwrap_or(first_id);
                transport.execute_watched(command, FORMAT_TIMEOUT, &mut |transport| {
                    // A drive that is too busy to tell is not at fault, so this waits as long.
                    let mut identity = IdentifyNamespace(Box::new([0; _]));
                    let (ask, page) = (
                        Command::identify(Cns::Namespace, watched),
                        super::Data::FromDrive(&mut *identity.0),
                    );
                    if_supported(transport.execute(&ask, page, Some(FORMAT_TIMEOUT)))?;
                    if let Some(left) = identity.format_percent_left() {
                        progress(
                            (done as f64 + 1.0 - f64::from(left) / 100.0) / commands.len() as f64,
                        );
                    }
                    Ok(())
                })?;
            }
            Ok(())
        };
        if keeps_shape { self.with(run) } else { self.changing_namespaces(run) }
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
        mut progress: impl FnMut(f64) -> Result<()>,
    ) -> Result<()> {
        self.best_sanitize()?;
        require(self.inventory().controller.can_sanitize(kind as u32), "that kind of sanitize")?;
        if !all_namespaces {
            self.ensure_no_other_namespace("a sanitize")?;
        }
        self.check_consent(None, destroy)?;
        let dword_10 = match kind {
            Sanitize::BlockErase => 2,
            // One pass.
            Sanitize::Overwrite => 3 | 1 << 4,
            Sanitize::CryptoErase => 4,
        };
        self.with(|transport| transport.run(&Command::new("Sanitize", 0x84, dword_10, 0)))?;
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

/// The present format if it will do, and otherwise the fastest one without metadata.
fn choose_format(info: &NamespaceInfo, block_bytes: Option<u32>) -> Result<usize> {
    let wanted = block_bytes.or(info.block_bytes());
    let plain =
        || info.identity.formats().enumerate().filter(|(_, format)| format.metadata_bytes == 0);
    let fitting = plain().filter(|(_, format)| wanted.is_some() && format.block_bytes() == wanted);
    let best = fitting.min_by_key(|(index, format)| {
        (*index != info.identity.format_index(), format.relative_performance)
    });
    best.map(|(index, _)| index).ok_or_else(|| {
        let mut sizes: Vec<_> =
            plain().filter_map(|(_, format)| Some(format.block_bytes()?.to_string())).collect();
        sizes.dedup();
        Error::invalid(
            format!("namespace {} has no format with that block size and no metadata", info.id),
            format!("choose a block size of {}", sizes.join(" or ")),
        )
    })
}
