//! The controller's registers, at their offsets in BAR 0. The specification calls them properties
//! (Base 2.1, section 3.1.4).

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
    /// The IOSQES and IOCQES fields of CC, set for submission queue entries of 2^6 bytes and
    /// completion queue entries of 2^4 bytes.
    pub const ENTRY_SIZES: u32 = 6 << 16 | 4 << 20;
}

pub mod csts {
    pub const READY: u32 = 1;
    pub const FATAL: u32 = 1 << 1;
    pub const SHUTDOWN_MASK: u32 = 0b11 << 2;
    pub const SHUTDOWN_COMPLETE: u32 = 0b10 << 2;
    /// An NVM subsystem reset has occurred (NSSRO). Writing a one clears the bit.
    pub const SUBSYSTEM_WAS_RESET: u32 = 1 << 4;
    /// The controller has paused its processing of commands (PP), as during a firmware activation.
    pub const PAUSED: u32 = 1 << 5;
    /// The value that a read of CSTS returns when no device answers. Check for this value before
    /// testing any bit, because it has the ready bit set.
    pub const GONE: u32 = u32::MAX;
}

pub mod cmbsts {
    /// The controller has refused the base address in CMBMSC (CBAI).
    pub const BASE_ADDRESS_INVALID: u32 = 1;
}

pub mod cmbmsc {
    /// Makes the CMBLOC and CMBSZ registers readable (CRE).
    pub const REGISTERS_ENABLED: u64 = 1;
    /// Enables the controller memory buffer, at the base address in the upper bits of CMBMSC
    /// (CMSE).
    pub const MEMORY_ENABLED: u64 = 1 << 1;
}

/// The CMBLOC and CMBSZ registers, which describe the controller memory buffer.
#[derive(Clone, Copy, Debug)]
pub struct CmbLayout {
    pub location: u32,
    pub size: u32,
}

impl CmbLayout {
    /// The unit of the buffer's offset and size (SZU).
    fn unit_bytes(self) -> u64 {
        4096 << (4 * (self.size >> 8 & 0xf).min(6))
    }

    /// The number of the BAR that holds the buffer (BIR).
    pub fn bar(self) -> u32 {
        self.location & 0b111
    }

    /// The buffer's offset in its BAR, in bytes (OFST).
    pub fn offset(self) -> u64 {
        u64::from(self.location >> 12) * self.unit_bytes()
    }

    /// The buffer's size in bytes (SZ).
    pub fn bytes(self) -> u64 {
        u64::from(self.size >> 12) * self.unit_bytes()
    }

    /// Whether the buffer can hold submission queues (SQS).
    pub fn takes_submission_queues(self) -> bool {
        self.size & 1 == 1
    }
}

/// The VS register's value for a revision of the specification.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor << 8
}

/// The unit of the timeouts in CAP.TO and CRTO.
pub const TIMEOUT_UNIT: Duration = Duration::from_millis(500);

/// The Controller Capabilities register (CAP).
#[derive(Clone, Copy, Debug)]
pub struct Capabilities(pub u64);

impl Capabilities {
    fn bits(self, first: u32, count: u32) -> u32 {
        (self.0 >> first) as u32 & ((1 << count) - 1)
    }

    /// The most entries that a queue can have. The MQES field holds that number minus one.
    pub fn max_queue_entries(self) -> usize {
        self.bits(0, 16) as usize + 1
    }

    /// How long the controller may take to get ready (TO). A value of zero would leave no time at
    /// all, so it counts as one unit.
    pub fn ready_timeout(self) -> Duration {
        TIMEOUT_UNIT * self.bits(24, 8).max(1)
    }

    /// The distance between two doorbells, in bytes (DSTRD).
    pub fn doorbell_stride(self) -> usize {
        4 << self.bits(32, 4)
    }

    /// Whether the controller supports the NVM command set (CSS bit 0).
    pub fn has_nvm_command_set(self) -> bool {
        self.bits(37, 1) == 1
    }

    /// Whether the controller supports several command sets (CSS bit 6). Each namespace then says
    /// which one it uses.
    pub fn has_several_command_sets(self) -> bool {
        self.bits(43, 1) == 1
    }

    /// The smallest memory page that the controller supports, in bytes (MPSMIN).
    pub fn min_page_bytes(self) -> usize {
        4096 << self.bits(48, 4)
    }

    /// Whether the controller has a memory buffer that stays hidden until CMBMSC enables it (CMBS).
    pub fn has_cmb_control(self) -> bool {
        self.bits(57, 1) == 1
    }

    /// Whether the controller reports a ready timeout in CRTO as well as in CAP.TO (CRMS.CRWMS).
    pub fn has_ready_timeout_register(self) -> bool {
        self.bits(59, 1) == 1
    }
}
