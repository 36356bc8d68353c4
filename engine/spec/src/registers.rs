//! The controller's properties, at their offsets in BAR 0.

#![allow(missing_docs, reason = "the names are those of the specification")]

use std::time::Duration;

pub const CAP: usize = 0x00;
pub const VS: usize = 0x08;
pub const CC: usize = 0x14;
pub const CSTS: usize = 0x1c;
pub const AQA: usize = 0x24;
pub const ASQ: usize = 0x28;
pub const ACQ: usize = 0x30;
pub const CMBLOC: usize = 0x38;
pub const CMBSZ: usize = 0x3c;
pub const CMBMSC: usize = 0x50;
pub const CMBSTS: usize = 0x58;
pub const CRTO: usize = 0x68;
pub const DOORBELLS: usize = 0x1000;

pub mod cc {
    pub const ENABLE: u32 = 1;
    pub const ALL_COMMAND_SETS: u32 = 0b110 << 4;
    pub const SHUTDOWN_MASK: u32 = 0b11 << 14;
    pub const NORMAL_SHUTDOWN: u32 = 0b01 << 14;
    /// Submission entries of 2^6 bytes and completion entries of 2^4.
    pub const ENTRY_SIZES: u32 = 6 << 16 | 4 << 20;
}

pub mod csts {
    pub const READY: u32 = 1;
    pub const FATAL: u32 = 1 << 1;
    pub const SHUTDOWN_MASK: u32 = 0b11 << 2;
    pub const SHUTDOWN_COMPLETE: u32 = 0b10 << 2;
    /// NSSRO. Writing it clears it.
    pub const SUBSYSTEM_WAS_RESET: u32 = 1 << 4;
    /// What a read returns when no device answers. It has the ready bit set.
    pub const GONE: u32 = u32::MAX;
}

pub mod cmbmsc {
    /// CRE: CMBLOC and CMBSZ can be read.
    pub const REGISTERS_ENABLED: u64 = 1;
    /// CMSE: addresses from the base in the upper bits lead to the buffer.
    pub const MEMORY_ENABLED: u64 = 1 << 1;
}

/// The CMBLOC and CMBSZ registers, which describe the controller memory buffer.
#[derive(Clone, Copy, Debug)]
pub struct CmbLayout {
    pub location: u32,
    pub size: u32,
}

impl CmbLayout {
    /// SZU.
    fn unit_bytes(self) -> u64 {
        4096 << (4 * (self.size >> 8 & 0xf).min(6))
    }

    /// BIR.
    pub fn bar(self) -> u32 {
        self.location & 0b111
    }

    /// OFST, in bytes.
    pub fn offset(self) -> u64 {
        u64::from(self.location >> 12) * self.unit_bytes()
    }

    /// SZ, in bytes.
    pub fn bytes(self) -> u64 {
        u64::from(self.size >> 12) * self.unit_bytes()
    }

    /// SQS.
    pub fn takes_submission_queues(self) -> bool {
        self.size & 1 == 1
    }
}

/// The VS register's value for a revision of the specification.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor << 8
}

/// CAP.TO and CRTO count in these.
pub const TIMEOUT_UNIT: Duration = Duration::from_millis(500);

/// The CAP register.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities(pub u64);

impl Capabilities {
    fn bits(self, first: u32, count: u32) -> u32 {
        (self.0 >> first) as u32 & ((1 << count) - 1)
    }

    /// MQES, which counts from zero.
    pub fn max_queue_entries(self) -> usize {
        self.bits(0, 16) as usize + 1
    }

    /// TO. Zero would leave no time at all, so it counts as one.
    pub fn ready_timeout(self) -> Duration {
        TIMEOUT_UNIT * self.bits(24, 8).max(1)
    }

    /// DSTRD, in bytes.
    pub fn doorbell_stride(self) -> usize {
        4 << self.bits(32, 4)
    }

    /// CSS bit 0.
    pub fn has_nvm_command_set(self) -> bool {
        self.bits(37, 1) == 1
    }

    /// CSS bit 6: each namespace says which command set it uses.
    pub fn has_several_command_sets(self) -> bool {
        self.bits(43, 1) == 1
    }

    /// MPSMIN, in bytes.
    pub fn min_page_bytes(self) -> usize {
        4096 << self.bits(48, 4)
    }

    /// CMBS: it has a controller memory buffer, which is hidden until CMBMSC enables it.
    pub fn has_cmb_control(self) -> bool {
        self.bits(57, 1) == 1
    }

    /// CRMS.CRWMS: the CRTO register holds a timeout as well.
    pub fn has_ready_timeout_register(self) -> bool {
        self.bits(59, 1) == 1
    }
}
