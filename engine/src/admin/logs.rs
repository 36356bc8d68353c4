//! Reading log pages.

use vroom_nvme::MAX_ADMIN_BYTES;

use super::{Admin, require};
use crate::{
    Data, Error, Result,
    spec::{
        ErrorEntry, FirmwareLog, PAGE_BYTES, SelfTestLog, SmartLog, command::Command, logs::page,
    },
};

const RETAIN_EVENT: u16 = 1 << 15;

impl Admin {
    /// Fills `into` from `offset` in any log page, in pieces where the drive allows. Both must be
    /// multiples of 4. `specific` is the LSP field.
    pub fn read_log(&self, page: u8, specific: u8, offset: u64, into: &mut [u8]) -> Result<()> {
        if !(offset | into.len() as u64).is_multiple_of(4) || specific > 0x7f || offset > 1 << 62 {
            return Err(Error::invalid(
                "a log is read in dwords, with an LSP of 7 bits",
                "use multiples of 4 bytes",
            ));
        }
        let identity = &self.inventory().controller;
        let piece = match identity.can_read_logs_in_pieces() {
            true => PAGE_BYTES,
            // Without extended data (LPA bit 2), NUMD has only 12 bits.
            false => self.inventory().max_command_bytes().min(MAX_ADMIN_BYTES).min(4 << 12),
        };
        let fits = identity.can_read_logs_in_pieces() || offset == 0 && into.len() <= piece;
        require(fits, &format!("reading a log beyond its first {piece} bytes, or from an offset"))?;

        // RAE keeps a pending asynchronous event for the driver that is waiting for it.
        let retain = if identity.version() >= [1, 3, 0] { RETAIN_EVENT } else { 0 };
        let namespace_id =
            self.named_namespace().filter(|_| page >= 0x80 && page != page::SANITIZE);
        for (offset, piece) in (offset..).step_by(piece).zip(into.chunks_mut(piece)) {
            let command =
                Command::get_log(page, retain | u16::from(specific) << 8, offset, piece.len());
            let command = namespace_id.map_or(command, |id| command.on(id));
            self.with(|transport| transport.execute(&command, Data::FromDrive(piece), None))?;
        }
        Ok(())
    }

    pub(super) fn log<const BYTES: usize>(&self, page: u8) -> Result<[u8; BYTES]> {
        let mut bytes = [0; BYTES];
        self.read_log(page, 0, 0, &mut bytes).map(|()| bytes)
    }

    /// The health of the whole controller.
    pub fn smart_log(&self) -> Result<SmartLog> {
        self.log(page::SMART).map(SmartLog)
    }

    /// Every entry of the error log, used or not, newest first.
    pub fn error_log(&self) -> Result<Vec<ErrorEntry>> {
        let inventory = self.inventory();
        let mut bytes = 64 * inventory.controller.error_log_entries();
        if !inventory.controller.can_read_logs_in_pieces() {
            bytes = bytes.min(inventory.max_command_bytes());
        }
        let mut log = vec![0; bytes];
        self.read_log(page::ERRORS, 0, 0, &mut log)?;
        Ok(log.as_chunks().0.iter().copied().map(ErrorEntry).collect())
    }

    /// The firmware slots.
    pub fn firmware_log(&self) -> Result<FirmwareLog> {
        self.log(page::FIRMWARE).map(FirmwareLog)
    }

    /// The running self-test, and the last results.
    pub fn self_test_log(&self) -> Result<SelfTestLog> {
        require(self.inventory().controller.can_self_test(), "self-tests")?;
        self.log(page::SELF_TEST).map(SelfTestLog)
    }
}
