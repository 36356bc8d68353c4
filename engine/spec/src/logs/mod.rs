//! Log pages. They serialize with nvme-cli's keys, and no content makes them panic.

mod error;
mod firmware;
mod self_test;
mod smart;

pub use self::{
    error::ErrorEntry,
    firmware::FirmwareLog,
    self_test::{SelfTestLog, SelfTestResult},
    smart::{SmartFields, SmartLog},
};

/// The log page identifiers (LID).
pub mod page {
    /// Error Information.
    pub const ERRORS: u8 = 0x01;
    /// SMART / Health Information.
    pub const SMART: u8 = 0x02;
    /// Firmware Slot Information.
    pub const FIRMWARE: u8 = 0x03;
    /// Changed Namespace List.
    pub const CHANGED_NAMESPACES: u8 = 0x04;
    /// Device Self-test.
    pub const SELF_TEST: u8 = 0x06;
    /// Sanitize Status.
    pub const SANITIZE: u8 = 0x81;
}
