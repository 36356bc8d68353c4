//! Passthrough: commands given as an opcode and dwords.

use std::time::Duration;

use vroom_host::KernelView;
use vroom_nvme::if_supported;

use super::{Admin, Among};
use crate::{
    Data, Error, Result,
    spec::{
        Feature, PAGE_BYTES,
        command::{ALL_NAMESPACES, Command},
    },
};

/// Which kind of queue a command goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueKind {
    /// The admin queue.
    Admin,
    /// An I/O queue.
    Io,
}

impl QueueKind {
    /// Whether this opcode is known to change no data on this kind of queue.
    pub fn is_read_only(self, opcode: u8) -> bool {
        match self {
            // Get Log Page, Identify, Get Features and Get LBA Status.
            Self::Admin => matches!(opcode, 0x02 | 0x06 | 0x0a | 0x86),
            // Flush, Read, Compare, Verify, Reservation Report, and I/O and Zone Management Receive.
            Self::Io => matches!(opcode, 0x00 | 0x02 | 0x05 | 0x0c | 0x0e | 0x12 | 0x7a),
        }
    }
}

/// A command, without its command ID and its data pointer.
#[derive(Clone, Copy, Debug)]
pub struct RawCommand {
    /// Where it goes.
    pub queue: QueueKind,
    /// Its opcode.
    pub opcode: u8,
    /// Its NSID.
    pub namespace_id: u32,
    /// Dwords 2 and 3.
    pub dwords_2_3: [u32; 2],
    /// Dwords 10 to 15.
    pub dwords: [u32; 6],
    /// How long it may take, if not the usual time.
    pub timeout: Option<Duration>,
}

impl RawCommand {
    /// Whether it is known to change no data.
    pub fn is_read_only(&self) -> bool {
        self.queue.is_read_only(self.opcode)
    }

    /// Whether it is the admin command Set Features, Firmware Commit or Firmware Image Download.
    fn only_configures(&self) -> bool {
        matches!(self.opcode, 0x09 | 0x10 | 0x11)
    }

    /// Whether the specification says what its dwords mean, so that none of them is an address.
    fn is_standard(&self) -> bool {
        let is_vendor_feature = Feature(self.dwords[0] as u8).is_vendor_specific();
        match (self.queue, self.opcode) {
            (QueueKind::Admin, 0x09 | 0x0a) => !is_vendor_feature,
            (QueueKind::Admin, opcode) => matches!(
                opcode,
                0x02 | 0x06 | 0x08 | 0x0d | 0x10 | 0x11 | 0x14 | 0x15 | 0x18..=0x1a | 0x1c..=0x1e
                    | 0x20 | 0x24 | 0x80..=0x82 | 0x84 | 0x86
            ),
            (QueueKind::Io, opcode) => matches!(
                opcode,
                0x00..=0x02 | 0x04 | 0x05 | 0x08 | 0x09 | 0x0c..=0x0e | 0x11 | 0x12 | 0x15 | 0x19
                    | 0x1d | 0x79 | 0x7a | 0x7d
            ),
        }
    }

    /// How many bytes its dwords say that it moves, for the commands whose layout we know.
    fn transfer_bytes(&self, block_bytes: u64) -> Option<u64> {
        let [dword_10, dword_11, dword_12, ..] = self.dwords.map(u64::from);
        Some(match (self.queue, self.opcode) {
            (QueueKind::Admin, 0x02) => 4 * (((dword_11 & 0xffff) << 16 | dword_10 >> 16) + 1),
            // Identify and Namespace Attachment.
            (QueueKind::Admin, 0x06 | 0x15) => PAGE_BYTES as u64,
            // Security Send and Security Receive.
            (QueueKind::Admin, 0x81 | 0x82) => dword_11,
            // Dataset Management.
            (QueueKind::Io, 0x09) => 16 * ((dword_10 & 0xff) + 1),
            (QueueKind::Admin, 0x86) | (QueueKind::Io, 0x7a) => 4 * (dword_12 + 1),
            (QueueKind::Io, 0x01 | 0x02 | 0x05 | 0x7d) => ((dword_12 & 0xffff) + 1) * block_bytes,
            // Firmware Image Download and Reservation Report.
            (QueueKind::Admin, 0x11) | (QueueKind::Io, 0x0e) => 4 * (dword_10 + 1),
            _ => return None,
        })
    }

    /// Whether it would give the drive memory to keep, or take queues from under their driver.
    fn belongs_to_the_driver(&self) -> bool {
        let sets_host_memory =
            self.opcode == 0x09 && self.dwords[0] as u8 == Feature::HOST_MEMORY.0;
        self.queue == QueueKind::Admin
            && (matches!(self.opcode, 0x00 | 0x01 | 0x04 | 0x05 | 0x0c | 0x7c) || sets_host_memory)
    }
}

impl Admin {
    /// Whether a command is known to change no data, and the drive's effects log does not say
    /// otherwise. The log cannot vouch for a command that we do not know.
    pub fn is_read_only(&self, raw: &RawCommand) -> Result<bool> {
        if !raw.is_read_only() || !self.inventory().controller.has_effects_log() {
            return Ok(raw.is_read_only());
        }
        if self.effects.get().is_none() {
            let log = if_supported(self.effects_log(0))?;
            self.effects.get_or_init(|| log);
        }
        let Some(Some(log)) = self.effects.get() else { return Ok(true) };
        let listed = match raw.queue {
            QueueKind::Admin => log.admin_commands(),
            QueueKind::Io => log.io_commands(),
        };
        Ok(!listed.iter().any(|it| it.opcode == raw.opcode && it.effects.changes_data()))
    }

    /// Runs a standard command, and returns dword 0 of its completion. One that is not known to be
    /// read-only falls under the rule for writing; if it is an admin command, this must also be
    /// the only handle to the drive.
    ///
    /// A command that is known to move more than `data` holds is refused. On our own queues, any
    /// other stays inside memory of its own; through the kernel it is as unconfined as with nvme-cli.
    #[allow(unsafe_code)]
    pub fn pass_through(
        &mut self,
        raw: &RawCommand,
        data: Data,
        destroy: &[String],
    ) -> Result<u32> {
        if !raw.is_standard() && !raw.belongs_to_the_driver() {
            let cause =
                format!("the command {:#04x} could take an address in its dwords", raw.opcode);
            return Err(Error::invalid(cause, "send it with `Admin::pass_through_any`"));
        }
        // SAFETY: the dwords of a standard command that is not the driver's hold no address.
        unsafe { self.pass_through_any(raw, data, destroy) }
    }

    /// Like [`pass_through`](Self::pass_through), for a vendor-specific or unknown command as well.
    ///
    /// # Safety
    /// Its dwords must not hold the address of any memory that the program uses.
    #[allow(unsafe_code)]
    pub unsafe fn pass_through_any(
        &mut self,
        raw: &RawCommand,
        data: Data,
        destroy: &[String],
    ) -> Result<u32> {
        let is_read_only = self.is_read_only(raw)?;
        self.check_raw(raw, is_read_only, &data)?;
        let block_bytes = self
            .inventory()
            .select(Some(raw.namespace_id))
            .ok()
            .and_then(|info| info.block_bytes());
        let given = data.bytes().len();
        let moved = raw.transfer_bytes(block_bytes.unwrap_or(u32::MAX).into());
        let data = match (moved, data) {
            (Some(moved), _) if moved > given as u64 => {
                let cause = format!("the command moves {moved} bytes, and its buffer has {given}");
                return Err(Error::invalid(cause, "make the data length match its dwords"));
            }
            (Some(moved), Data::FromDrive(all)) => Data::FromDrive(&mut all[..moved as usize]),
            (Some(moved), Data::ToDrive(all)) => Data::ToDrive(&all[..moved as usize]),
            (_, data) => data,
        };
        self.check_timeout(raw)?;
        match raw.queue {
            QueueKind::Io if is_read_only => self.write_dirty_pages(),
            QueueKind::Admin if is_read_only => {}
            QueueKind::Admin if raw.only_configures() => {
                self.check_consent_to_configure(destroy)?
            }
            QueueKind::Admin => self.check_consent(None, destroy)?,
            QueueKind::Io => {
                if !raw.is_read_only() {
                    self.ensure_kernel_keeps_no_zones(raw.namespace_id)?;
                }
                self.check_consent(Some(raw.namespace_id), destroy)?;
            }
        }
        let RawCommand { opcode, namespace_id, dwords_2_3, dwords, timeout, .. } = *raw;
        let command = Command {
            name: "the command",
            opcode,
            namespace_id,
            kept_memory: [0, 0],
            has_unknown_length: moved.is_none(),
            dwords_2_3,
            dwords,
        };
        match raw.queue {
            QueueKind::Io if is_read_only => self.run_io(&command, data, timeout),
            QueueKind::Io => {
                let outcome = self.run_io(&command, data, timeout);
                let reread = self.held_claim()?.reread_disks();
                outcome.and_then(|result| reread.map(|()| result))
            }
            _ if is_read_only => self.with(|transport| transport.execute(&command, data, timeout)),
            _ => {
                let outcome = self
                    .changing_namespaces(|transport| transport.execute(&command, data, timeout));
                let reread = self.reread_disks();
                outcome.and_then(|result| reread.map(|()| result))
            }
        }
    }

    /// On the kernel's driver, a timeout below the kernel's own needs a drive that nothing uses.
    fn check_timeout(&self, raw: &RawCommand) -> Result<()> {
        let view = self.function().filter(|_| self.is_held_by_kernel()).and_then(KernelView::of);
        let Some((view, timeout)) = view.zip(raw.timeout) else { return Ok(()) };
        let kernels = match raw.queue {
            QueueKind::Admin => view.admin_timeout(),
            QueueKind::Io => view.io_timeout(),
        };
        if timeout < kernels { self.claim_for_timeout(timeout, kernels) } else { Ok(()) }
    }

    /// Whether a command formats or deletes by the NSID that stands for all namespaces, or erases a
    /// whole drive that has several.
    pub fn erases_several_namespaces(&self, raw: &RawCommand) -> Result<bool> {
        // Format NVM, or Namespace Management with SEL 1.
        let erases = raw.opcode == 0x80 || raw.opcode == 0x0d && raw.dwords[0] & 0xf == 1;
        if raw.queue == QueueKind::Admin && erases && raw.namespace_id == ALL_NAMESPACES {
            return Ok(true);
        }
        Ok(self.erase_of_whole_drive(raw).is_some()
            && self.namespace_ids(Among::Allocated, None)?.len() > 1)
    }

    /// What to call a command that erases every namespace, whichever it names.
    fn erase_of_whole_drive(&self, raw: &RawCommand) -> Option<&'static str> {
        let (controller, dword_10) = (&self.inventory().controller, raw.dwords[0]);
        Some(match (raw.queue, raw.opcode) {
            // Format NVM, with SES in bits 11:9.
            (QueueKind::Admin, 0x80)
                if controller.formats_all_namespaces(dword_10 >> 9 & 7 != 0) =>
            {
                "a format"
            }
            // Sanitize, whose other actions (SANACT) only leave a state.
            (QueueKind::Admin, 0x84) if matches!(dword_10 & 7, 2..=4) => "a sanitize",
            _ => return None,
        })
    }

    /// Fails if the device or the command names one namespace, and the command erases them all.
    fn check_erase_scope(&self, raw: &RawCommand) -> Result<()> {
        let Some(erase) = self.erase_of_whole_drive(raw) else { return Ok(()) };
        let in_command = Some(raw.namespace_id).filter(|id| ![0, ALL_NAMESPACES].contains(id));
        let fix =
            "if those may go too, name the controller or its address, and no single namespace";
        let named = self.named_namespace().or(in_command);
        named.map_or(Ok(()), |id| self.ensure_only_namespace(id, erase, fix))
    }

    fn check_raw(&self, raw: &RawCommand, is_read_only: bool, data: &Data) -> Result<()> {
        if raw.belongs_to_the_driver() {
            let cause =
                "only the driver may manage queues, events, doorbell buffers and host memory";
            return Err(Error::invalid(cause, "check the opcode"));
        }
        let is_elsewhere = |&named: &u32| ![0, named].contains(&raw.namespace_id);
        if let Some(named) = self.named_namespace().filter(is_elsewhere).filter(|_| !is_read_only) {
            return Err(Error::invalid(
                format!(
                    "the device names namespace {named}, but the command has NSID {:#x}",
                    raw.namespace_id
                ),
                "make them agree, or name the controller or its address",
            ));
        }
        self.check_erase_scope(raw)?;
        self.check_data_bytes(data.bytes().len())?;
        // The low bits of an opcode say which way its data goes.
        match (data, raw.opcode & 0b11) {
            (Data::None, _) | (Data::ToDrive(_), 1 | 3) | (Data::FromDrive(_), 2 | 3) => {}
            (_, direction) => {
                let moves =
                    ["no data", "data to the drive", "data from the drive"][usize::from(direction)];
                let cause = format!("the opcode {:#04x} moves {moves}", raw.opcode);
                return Err(Error::invalid(cause, "check the opcode and the direction"));
            }
        }
        if raw.queue == QueueKind::Admin {
            return Ok(());
        }
        // We give the drive no memory for metadata.
        let format = self.inventory().select(Some(raw.namespace_id))?.identity.format();
        let has_no_metadata = format.is_some_and(|format| format.metadata_bytes == 0);
        super::require(has_no_metadata, "passthrough without metadata there")
    }
}
