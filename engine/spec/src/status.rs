use std::{fmt, num::NonZeroU64};

use crate::{Lba, metadata::PiField, status_code::*};

const TYPE_AND_CODE: u16 = 0x7ff;
/// Marks a status that the driver has made up. The bit lies beyond the 15-bit status field, so no
/// drive can report it.
const FROM_DRIVER: u16 = 1 << 15;

/// The status of a command that failed (Base 2.1, section 4.2.3). `Display` describes it in words.
// Bits 63:16 hold the failed block's LBA plus one, or zero if that is unknown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Status(NonZeroU64);

impl Status {
    /// The Do Not Retry bit (DNR) of the status field.
    pub const DO_NOT_RETRY: u16 = 1 << 14;

    /// The drive did not answer within the timeout, neither at first nor when the command was
    /// retried.
    pub const TIMED_OUT: Self = Self::from_driver(ABORTED_BY_HOST);
    /// The controller reported a fatal error, or could not be reset.
    pub const FATAL: Self = Self::from_driver(CONTROLLER_PATHING_ERROR);
    /// The drive is gone.
    pub const REMOVED: Self = Self::from_driver(HOST_PATHING_ERROR);
    /// Every attempt to run the command was aborted by a controller reset.
    pub const RESET: Self = Self::from_driver(ABORTED_BY_QUEUE_DELETION);
    /// The completion of an append, or of a write to a zone, was lost. The zone's write pointer
    /// tells whether the data was written.
    pub const OUTCOME_UNKNOWN: Self = Self::from_driver(INTERNAL_PATH_ERROR);

    const fn from_driver(code: u16) -> Self {
        Self(NonZeroU64::new((FROM_DRIVER | Self::DO_NOT_RETRY | code) as u64).unwrap())
    }

    /// The status for a mismatch in `field` of the protection information, when the host and not
    /// the controller has found the mismatch.
    pub fn mismatch_on_host(field: PiField) -> Self {
        Self::from_driver(field as u16)
    }

    fn field(self) -> u16 {
        self.0.get() as u16
    }

    /// The part of the protection information that did not match, if that is the failure.
    pub fn mismatch(self) -> Option<PiField> {
        let all = [PiField::Guard, PiField::ApplicationTag, PiField::ReferenceTag];
        all.into_iter().find(|&field| field as u16 == self.code())
    }

    /// The same status, with the block that has failed.
    pub fn at_block(self, lba: Lba) -> Self {
        lba.checked_add(1)
            .and_then(|stored| stored.checked_mul(1 << 16))
            .map_or(self, |bits| Self(self.0 | bits))
    }

    /// The block that has the [mismatch](Self::mismatch), if it could be found.
    pub fn block(self) -> Option<Lba> {
        (self.0.get() >> 16).checked_sub(1)
    }

    /// Whether this status comes from the driver, and not from the drive.
    pub fn is_from_driver(self) -> bool {
        self.field() & FROM_DRIVER != 0
    }

    /// Decodes a completion's 15-bit status field. The result is a success if the status code and
    /// its type are zero, even if flag bits are set.
    #[inline]
    pub fn check(field: u16) -> Result<(), Self> {
        match NonZeroU64::new((field & !FROM_DRIVER).into()) {
            Some(bits) if field & TYPE_AND_CODE != 0 => Err(Self(bits)),
            _ => Ok(()),
        }
    }

    /// Which of the controller's three delays to wait before a retry (CRD). Zero means no delay.
    pub fn retry_delay(self) -> usize {
        usize::from(self.field() >> 11 & 0b11)
    }

    /// The status code type and the status code, as `0xTCC`.
    pub fn code(self) -> u16 {
        self.field() & TYPE_AND_CODE
    }

    /// Whether the drive or the kernel reports that the path to the namespace has failed, and not
    /// the command itself.
    pub fn is_path_related(self) -> bool {
        const PATH_RELATED_TYPE: u16 = 3;
        self.code() >> 8 == PATH_RELATED_TYPE && !self.is_from_driver()
    }

    /// Whether the drive thinks that the same command could succeed later.
    pub fn may_retry(self) -> bool {
        self.field() & Self::DO_NOT_RETRY == 0
    }

    /// Whether the drive says that its media or the namespace is not ready yet.
    pub fn is_not_ready(self) -> bool {
        matches!(self.code(), NAMESPACE_NOT_READY | ADMIN_MEDIA_NOT_READY)
    }

    /// Whether the failure is temporary: the drive has found no fault with the command, and asks
    /// for it to be retried later.
    pub fn is_transient(self) -> bool {
        let is_busy = self.code() == COMMAND_INTERRUPTED || self.is_not_ready();
        self.may_retry() && (is_busy || self.retry_delay() != 0)
    }

    /// The status, in words.
    pub fn words(self) -> &'static str {
        match self.code() {
            _ if self == Self::TIMED_OUT => {
                "the drive did not answer in time, even when asked again"
            }
            _ if self == Self::FATAL => "the controller has stopped with a fatal error",
            _ if self == Self::REMOVED => "the drive is gone: its registers read as all ones",
            _ if self == Self::RESET => "the controller was reset every time",
            _ if self == Self::OUTCOME_UNKNOWN => {
                "the drive's answer was lost, so the data may or may not be in the zone"
            }
            0x001 => "invalid opcode",
            0x002 => "invalid field in the command",
            0x003 => "command ID conflict",
            0x004 => "data transfer error",
            0x005 => "aborted by a power loss",
            0x006 => "internal error",
            0x007 => "aborted on request",
            0x008 => "aborted because its queue was deleted",
            0x009 => "aborted because a fused command failed",
            0x00a => "aborted because a fused command is missing",
            0x00b => "invalid namespace or format",
            0x00c => "command sequence error",
            0x00d => "invalid SGL segment descriptor",
            0x00e => "invalid number of SGL descriptors",
            0x00f => "invalid data SGL length",
            0x010 => "invalid metadata SGL length",
            0x011 => "invalid SGL descriptor type",
            0x012 => "invalid use of the controller memory buffer",
            0x013 => "invalid PRP offset",
            0x014 => "atomic write unit exceeded",
            0x015 => "operation denied",
            0x016 => "invalid SGL offset",
            0x018 => "inconsistent host identifier format",
            0x019 => "keep-alive timer expired",
            0x01a => "invalid keep-alive timeout",
            0x01b => "aborted by a reservation preemption",
            0x01c => "sanitize failed",
            0x01d => "sanitize in progress",
            0x01e => "invalid SGL data block granularity",
            0x01f => "not supported for a queue in the controller memory buffer",
            0x020 => "namespace is write-protected",
            0x021 => "command interrupted",
            0x022 => "transient transport error",
            0x023 => "prohibited by lockdown",
            0x024 => "media not ready for admin commands",
            0x029 => "data placement is disabled",
            0x02a => "invalid list of placement handles",
            0x080 => "LBA out of range",
            0x081 => "capacity exceeded",
            0x082 => "namespace not ready",
            0x083 => "reservation conflict",
            0x084 => "format in progress",
            0x100 => "invalid completion queue",
            0x101 => "invalid queue ID",
            0x102 => "invalid queue size",
            0x103 => "abort limit exceeded",
            0x105 => "asynchronous event request limit exceeded",
            0x106 => "invalid firmware slot",
            0x107 => "invalid firmware image",
            0x108 => "invalid interrupt vector",
            0x109 => "invalid log page",
            0x10a => "invalid format",
            0x10b => "firmware activation needs a conventional reset",
            0x10c => "invalid queue deletion",
            0x10d => "feature cannot be saved",
            0x10e => "feature cannot be changed",
            0x10f => "feature is not per namespace",
            0x110 => "firmware activation needs a subsystem reset",
            0x111 => "firmware activation needs a controller reset",
            0x112 => "firmware activation would take too long",
            0x113 => "firmware activation prohibited",
            0x114 => "overlapping range",
            0x115 => "not enough capacity for the namespace",
            0x116 => "no namespace ID available",
            0x118 => "namespace already attached",
            0x119 => "namespace is private",
            0x11a => "namespace not attached",
            0x11b => "thin provisioning not supported",
            0x11c => "invalid controller list",
            0x11d => "self-test in progress",
            0x11e => "boot partition is write-protected",
            0x11f => "invalid controller ID",
            0x120 => "invalid secondary controller state",
            0x121 => "invalid number of controller resources",
            0x122 => "invalid resource ID",
            0x123 => "sanitize prohibited while persistent memory is enabled",
            0x124 => "invalid ANA group ID",
            0x125 => "ANA attach failed",
            0x126 => "insufficient capacity",
            0x127 => "namespace attachment limit exceeded",
            0x128 => "prohibiting that command is not supported",
            0x129 => "I/O command set not supported",
            0x12a => "I/O command set not enabled",
            0x12b => "I/O command set combination rejected",
            0x12c => "invalid I/O command set",
            0x12d => "identifier unavailable",
            0x180 => "conflicting attributes",
            0x181 => "invalid protection information",
            0x182 => "write to a read-only range",
            0x183 => "command size limit exceeded",
            0x1b8 => "zone boundary error",
            0x1b9 => "zone is full",
            0x1ba => "zone is read-only",
            0x1bb => "zone is offline",
            0x1bc => "the write is not at the zone's write pointer",
            0x1bd => "too many active zones",
            0x1be => "too many open zones",
            0x1bf => "invalid zone state transition",
            0x280 => "write fault",
            0x281 => "unrecovered read error",
            0x282 => "end-to-end guard check error",
            0x283 => "end-to-end application tag check error",
            0x284 => "end-to-end reference tag check error",
            0x285 => "compare failure",
            0x286 => "access denied",
            0x287 => "deallocated or unwritten block",
            0x288 => "end-to-end storage tag check error",
            0x300 => "internal path error",
            0x301 => "asymmetric access: persistent loss",
            0x302 => "asymmetric access: inaccessible",
            0x303 => "asymmetric access: in transition",
            0x360 => "controller pathing error",
            0x370 => "host pathing error",
            0x371 => "aborted by the host",
            code if code >> 8 == 7 || code & 0xff >= 0xc0 => "vendor-specific error",
            0x200..0x300 => "unknown media error",
            _ => "unknown error",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words())?;
        if let Some(lba) = self.block() {
            write!(f, " in block {lba}")?;
        }
        match (self.is_from_driver(), self.mismatch()) {
            (false, _) => write!(f, " (NVMe status {:#05x})", self.code()),
            (true, Some(_)) => f.write_str(" (found by the host)"),
            (true, None) => Ok(()),
        }
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Status {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_not_part_of_the_code() {
        let status = Status::check(0x6281).unwrap_err();
        assert_eq!(status.to_string(), "unrecovered read error (NVMe status 0x281)");
        assert!(!status.may_retry());
        assert_eq!(Status::check(0x2000), Ok(()));
        assert_eq!(Status::check(0x1c5).unwrap_err().words(), "vendor-specific error");
    }
}
