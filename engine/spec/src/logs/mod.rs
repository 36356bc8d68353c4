//! Log pages (Base 2.1, section 5.1.12). They serialize with nvme-cli's keys. Parsing them never
//! panics, whatever data the drive sends.

mod effects;
mod endurance;
mod error;
mod firmware;
mod ocp;
mod persistent;
mod request;
mod sanitize;
mod self_test;
mod smart;
mod telemetry;

pub use self::{
    effects::{Effects, EffectsLog, SupportedCommand},
    endurance::{EnduranceFields, EnduranceLog},
    error::ErrorEntry,
    firmware::FirmwareLog,
    ocp::OcpSmartLog,
    persistent::{PersistentEvent, PersistentEventLog},
    request::LogRequest,
    sanitize::{SanitizeLog, SanitizeState},
    self_test::{SelfTestLog, SelfTestResult},
    smart::{SmartFields, SmartLog},
    telemetry::{Initiator, TelemetryHeader},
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
    /// Commands Supported and Effects.
    pub const EFFECTS: u8 = 0x05;
    /// Device Self-test.
    pub const SELF_TEST: u8 = 0x06;
    /// Telemetry Host-Initiated.
    pub const HOST_TELEMETRY: u8 = 0x07;
    /// Telemetry Controller-Initiated.
    pub const CONTROLLER_TELEMETRY: u8 = 0x08;
    /// Endurance Group Information.
    pub const ENDURANCE: u8 = 0x09;
    /// Persistent Event.
    pub const PERSISTENT_EVENTS: u8 = 0x0d;
    /// Sanitize Status.
    pub const SANITIZE: u8 = 0x81;
    /// The extended SMART log of the Open Compute Project (OCP). Drives that don't follow OCP use
    /// this ID for a vendor-specific page.
    pub const OCP_SMART: u8 = 0xc0;

    /// Whether reading this page can clear an asynchronous event. For any other page, a host should
    /// leave Retain Asynchronous Event clear (Base 2.1, Figure 197).
    pub fn clears_an_event(page: u8) -> bool {
        // These are the logs of predictable latency, ANA, LBA status, endurance group events,
        // reachability, changed allocated namespaces, reservations and changed zones.
        const OTHERS: [u8; 10] = [0x0a, 0x0b, 0x0c, 0x0e, 0x0f, 0x1a, 0x1b, 0x1c, 0x80, 0xbf];
        matches!(
            page,
            ERRORS | SMART | FIRMWARE | CHANGED_NAMESPACES | CONTROLLER_TELEMETRY | SANITIZE
        ) || OTHERS.contains(&page)
    }
}

/// The ratio of two counters. It is `None` if either is zero, which means "not reported".
pub(crate) fn ratio(numerator: u128, denominator: u128) -> Option<f64> {
    (numerator != 0 && denominator != 0).then(|| numerator as f64 / denominator as f64)
}
