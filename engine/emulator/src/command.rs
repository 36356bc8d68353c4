//! Submission queue entries, and how a command can end.

use crate::bus::DmaFault;

pub(crate) const PAGE: u64 = 4096;

/// The 64 bytes of a submission queue entry.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Command(pub [u8; 64]);

impl Command {
    #[inline]
    pub fn dword(&self, index: usize) -> u32 {
        u32::from_le_bytes(self.0.as_chunks().0[index])
    }

    /// The 64 bits that start at dword `index`.
    #[inline]
    pub fn qword(&self, index: usize) -> u64 {
        u64::from_le_bytes(self.0.as_chunks().0[index / 2])
    }

    pub fn opcode(&self) -> u8 {
        self.0[0]
    }

    /// Fused operation and SGL selection, neither of which this controller has.
    pub fn flags(&self) -> u8 {
        self.0[1]
    }

    pub fn id(&self) -> u16 {
        (self.dword(0) >> 16) as u16
    }

    pub fn namespace_id(&self) -> u32 {
        self.dword(1)
    }

    pub fn prp1(&self) -> u64 {
        self.qword(6)
    }

    pub fn prp2(&self) -> u64 {
        self.qword(8)
    }
}

/// Status code type and status code, as `0xTCC`.
pub(crate) mod status {
    pub const INVALID_OPCODE: u16 = 0x001;
    pub const INVALID_FIELD: u16 = 0x002;
    pub const COMMAND_ID_CONFLICT: u16 = 0x003;
    pub const DATA_TRANSFER_ERROR: u16 = 0x004;
    pub const INVALID_NAMESPACE: u16 = 0x00b;
    pub const SEQUENCE_ERROR: u16 = 0x00c;
    pub const PRP_OFFSET_INVALID: u16 = 0x013;
    pub const LBA_OUT_OF_RANGE: u16 = 0x080;
    pub const CAPACITY_EXCEEDED: u16 = 0x081;
    pub const COMPLETION_QUEUE_INVALID: u16 = 0x100;
    pub const INVALID_QUEUE_ID: u16 = 0x101;
    pub const INVALID_QUEUE_SIZE: u16 = 0x102;
    pub const INVALID_QUEUE_DELETION: u16 = 0x10c;
    pub const WRITE_FAULT: u16 = 0x280;
    pub const UNRECOVERED_READ_ERROR: u16 = 0x281;
    pub const DO_NOT_RETRY: u16 = 0x4000;
}

/// Why a command did not succeed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Failure {
    /// The host could not have known.
    Status(u16),
    /// The host broke a rule.
    Violation(u16, &'static str),
    Dma(DmaFault),
}

impl From<DmaFault> for Failure {
    fn from(fault: DmaFault) -> Self {
        Self::Dma(fault)
    }
}

/// Dword 0 of the completion, or a failure.
pub(crate) type Outcome = Result<u32, Failure>;

#[inline]
pub(crate) fn require(holds: bool, status: u16, broken_rule: &'static str) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(Failure::Violation(status, broken_rule)) }
}
