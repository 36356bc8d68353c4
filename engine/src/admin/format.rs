//! The Format NVM command. A format changes only the settings that the user asked to change, and
//! only on the namespaces that the user named.

use std::time::Duration;

use vroom_nvme::{Transport, if_supported};

use super::{Admin, erase::Scope, require};
use crate::{
    Data, Error, NamespaceInfo, Result,
    spec::{
        IdentifyNamespace, LbaFormat, admin_opcode,
        command::{ALL_NAMESPACES, Cns, Command},
    },
};

/// The timeout of Format NVM. It is long, because erasing a large drive can take hours.
const FORMAT_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// What a format does to the old data: its Secure Erase Settings (SES).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Erase {
    /// The data becomes unreachable, but may stay on the media.
    #[default]
    None,
    /// The data is erased.
    UserData,
    /// The data's encryption key is erased.
    Crypto,
}

/// How to format.
#[derive(Clone, Copy, Debug, Default)]
pub struct Format {
    /// The new block size, or `None` to keep the current size.
    pub block_bytes: Option<u32>,
    /// The secure erase.
    pub erase: Erase,
    /// Whether to format every namespace, and not just the one that was named.
    pub all_namespaces: bool,
}

/// Changes to a namespace's metadata and protection information. A field that is `None` keeps its
/// current setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockLayout {
    /// LBAF: the index of the format to use.
    pub lba_format: Option<u8>,
    /// MSET: whether metadata is interleaved with the data.
    pub is_interleaved: Option<bool>,
    /// PI: the type of protection information, from 1 to 3, or 0 for none.
    pub protection_type: Option<u8>,
    /// PIL: whether the protection information comes first in the metadata.
    pub is_protection_first: Option<bool>,
}

/// The fields of Format NVM that say how blocks are laid out.
#[derive(Clone, Copy, Debug, PartialEq)]
struct FormatFields {
    lba_format: usize,
    is_interleaved: bool,
    protection_type: u8,
    is_protection_first: bool,
}

impl FormatFields {
    fn of(identity: &IdentifyNamespace) -> Self {
        Self::without_unused(
            identity,
            Self {
                lba_format: identity.format_index(),
                is_interleaved: identity.has_interleaved_metadata(),
                protection_type: identity.protection_type(),
                is_protection_first: identity.is_protection_first(),
            },
        )
    }

    /// Returns `fields` with MSET, PI and PIL cleared if the LBA format has no metadata, because a
    /// drive may refuse those settings for such a format.
    fn without_unused(identity: &IdentifyNamespace, fields: Self) -> Self {
        match identity.formats().nth(fields.lba_format) {
            Some(LbaFormat { metadata_bytes: 0, .. }) => Self {
                is_interleaved: false,
                protection_type: 0,
                is_protection_first: false,
                ..fields
            },
            _ => fields,
        }
    }

    fn wanted(
        info: &NamespaceInfo,
        block_bytes: Option<u32>,
        layout: &BlockLayout,
    ) -> Result<Self> {
        let old = Self::of(&info.identity);
        let asked = Self {
            lba_format: choose_lba_format(info, block_bytes, layout.lba_format)?,
            is_interleaved: layout.is_interleaved.unwrap_or(old.is_interleaved),
            protection_type: layout.protection_type.unwrap_or(old.protection_type),
            is_protection_first: layout.is_protection_first.unwrap_or(old.is_protection_first),
        };
        let fields = Self::without_unused(&info.identity, asked);
        if asked.protection_type > 3 {
            return Err(Error::invalid("there is no such protection type", "use --pi 0 to 3"));
        }
        if layout.protection_type.is_some_and(|kind| kind != fields.protection_type) {
            let cause =
                format!("format {} has no room for protection information", fields.lba_format);
            return Err(Error::invalid(cause, "choose one with metadata, with --lbaf"));
        }
        Ok(fields)
    }

    fn command(self, erase: Erase, namespace_id: u32) -> Command {
        let index = self.lba_format as u32;
        let dword_10 = index & 0xf
            | u32::from(self.is_interleaved) << 4
            | u32::from(self.protection_type) << 5
            | u32::from(self.is_protection_first) << 8
            | (erase as u32) << 9
            | index >> 4 << 12;
        Command::new("Format NVM", admin_opcode::FORMAT_NVM, dword_10, 0).on(namespace_id)
    }
}

/// The Format NVM commands to send, in order, and whether they change any namespace's block layout.
struct Plan {
    commands: Vec<Command>,
    changes_layout: bool,
}

impl Admin {
    /// Returns the commands that carry out `format`. Fails unless the format is possible, and would
    /// erase exactly the namespaces that were asked for.
    fn plan_format(&self, format: &Format, layout: &BlockLayout) -> Result<Plan> {
        let inventory = self.inventory();
        let identity = &inventory.controller;
        require(identity.can_format(), "format")?;
        require(
            format.erase != Erase::Crypto || identity.can_crypto_erase(),
            "a cryptographic erase",
        )?;
        // FNA has one bit which says that a format affects all namespaces, and another which says
        // that a secure erase does. If the two bits differ, a drive may follow either, so assume
        // the worse outcome for this request.
        let erases_securely = format.erase != Erase::None;
        let reach = Scope::all_if(if format.all_namespaces {
            identity.surely_erases_all_namespaces(erases_securely)
        } else {
            identity.formats_all_namespaces(erases_securely)
        });
        self.check_scope("a format", Scope::all_if(format.all_namespaces), reach)?;
        let namespaces: Vec<_> = if format.all_namespaces && !inventory.namespaces.is_empty() {
            inventory.namespaces.iter().collect()
        } else {
            vec![self.namespace()?]
        };

        let mut commands = Vec::new();
        let mut changes_layout = false;
        for info in namespaces {
            let fields = FormatFields::wanted(info, format.block_bytes, layout)?;
            changes_layout |= fields != FormatFields::of(&info.identity);
            commands.push(fields.command(format.erase, info.id));
        }
        if format.all_namespaces && identity.formats_all_namespaces(false) {
            if commands.iter().any(|command| command.dwords != commands[0].dwords) {
                return Err(Error::invalid(
                    "this drive gives all namespaces one format, and theirs differ",
                    "name that format with --lbaf, --pi, --pil and --ms",
                ));
            }
            if identity.can_format_by_broadcast() {
                commands = vec![commands[0].on(ALL_NAMESPACES)];
            }
        }
        Ok(Plan { commands, changes_layout })
    }

    /// Runs the checks of [`format`](Self::format), without formatting.
    pub fn check_format(&self, format: &Format, destroy: &[String]) -> Result<()> {
        self.check_format_as(format, &BlockLayout::default(), destroy)
    }

    /// Runs the checks of [`format_as`](Self::format_as), without formatting.
    pub fn check_format_as(
        &self,
        format: &Format,
        layout: &BlockLayout,
        destroy: &[String],
    ) -> Result<()> {
        self.plan_format(format, layout)?;
        self.check_consent(
            if format.all_namespaces { None } else { Some(self.namespace()?.id) },
            destroy,
        )
    }

    /// Formats, and keeps each namespace's settings for metadata and protection information.
    /// `progress` is called with the fraction done, from 0 to 1, and must not use the drive.
    ///
    /// To change the block size, `self` must be the only handle to the drive. The change makes all
    /// handles to the drive's namespaces invalid.
    pub fn format(
        &mut self,
        format: &Format,
        destroy: &[String],
        progress: impl FnMut(f64),
    ) -> Result<()> {
        self.format_as(format, &BlockLayout::default(), destroy, progress)
    }

    /// Like [`format`](Self::format), with changes to metadata and protection information.
    pub fn format_as(
        &mut self,
        format: &Format,
        layout: &BlockLayout,
        destroy: &[String],
        mut progress: impl FnMut(f64),
    ) -> Result<()> {
        self.check_format_as(format, layout, destroy)?;
        let Plan { commands, changes_layout } = self.plan_format(format, layout)?;
        let first_id = self.inventory().namespaces[0].id;
        let stop = self.stop.clone();

        let mut formatted = Vec::new();
        let run = |transport: &mut dyn Transport| {
            for (index, command) in commands.iter().enumerate() {
                stop.check()?;
                let id = command.namespace_id;
                let watched = if id == ALL_NAMESPACES { first_id } else { id };
                transport.execute_watched(command, FORMAT_TIMEOUT, &mut |transport| {
                    if let Some(done) = share_formatted(transport, watched)? {
                        progress((index as f64 + done) / commands.len() as f64);
                    }
                    Ok(())
                })?;
                formatted.push(id);
            }
            Ok(())
        };
        let outcome = if changes_layout { self.changing_namespaces(run) } else { self.with(run) };
        let reread = self.reread_disks();
        match outcome {
            Err(cause) if (1..commands.len()).contains(&formatted.len()) => {
                Err(Error::PartlyFormatted { formatted, cause: cause.into() })
            }
            outcome => outcome.and(reread),
        }
    }
}

/// The progress of a namespace's running format, from 0 to 1, or `None` if the drive does not
/// report it (FPI).
fn share_formatted(transport: &mut dyn Transport, namespace_id: u32) -> Result<Option<f64>> {
    let mut identity = IdentifyNamespace(Box::new([0; _]));
    let identify = Command::identify(Cns::Namespace, namespace_id);
    // Give Identify the format's long timeout, because a drive may not complete Identify until the
    // format is done.
    let page = Data::FromDrive(&mut *identity.0);
    if_supported(transport.execute(&identify, page, Some(FORMAT_TIMEOUT)))?;
    Ok(identity.format_percent_left().map(|left| 1.0 - f64::from(left) / 100.0))
}

/// Chooses the LBA format. It is the `named` format if one is given, and otherwise the current
/// format. If the current format does not have the wanted block size, the choice is the format that
/// has that block size and the current metadata size.
fn choose_lba_format(
    info: &NamespaceInfo,
    block_bytes: Option<u32>,
    named: Option<u8>,
) -> Result<usize> {
    const BY_INDEX: &str = "choose a format from `vroomctl identify` with --lbaf";
    let (id, identity) = (info.id, &info.identity);
    let fits = |format: &LbaFormat| {
        format.block_bytes().is_some_and(|bytes| block_bytes.is_none_or(|wanted| wanted == bytes))
    };
    let index = named.map_or(identity.format_index(), usize::from);
    if identity.formats().nth(index).as_ref().is_some_and(fits) {
        return Ok(index);
    }
    if named.is_some() || block_bytes.is_none() {
        let size = if block_bytes.is_some() { " with that block size" } else { "" };
        let cause = format!("namespace {id} has no usable format {index}{size}");
        return Err(Error::invalid(cause, BY_INDEX));
    }

    let metadata_bytes = identity.format().map_or(0, |format| format.metadata_bytes);
    let mut alike: Vec<_> = identity.formats().enumerate().collect();
    alike.retain(|(_, format)| format.metadata_bytes == metadata_bytes);
    let mut sizes: Vec<_> =
        alike.iter().filter_map(|(_, format)| Some(format.block_bytes()?.to_string())).collect();
    sizes.dedup();
    alike.retain(|(_, format)| fits(format));
    alike.sort_by_key(|(_, format)| format.relative_performance);
    let wanted = format!("that block size and {metadata_bytes} bytes of metadata");
    match alike[..] {
        [] => Err(Error::invalid(
            format!("namespace {id} has no format with {wanted}"),
            format!("choose a block size of {}, or {BY_INDEX}", sizes.join(" or ")),
        )),
        // LBA formats with metadata may differ in their guard (the checksum in the protection
        // information), so the user has to choose the format.
        [_, _, ..] if metadata_bytes > 0 => Err(Error::invalid(
            format!("namespace {id} has several formats with {wanted}"),
            BY_INDEX,
        )),
        [(fastest, _), ..] => Ok(fastest),
    }
}
