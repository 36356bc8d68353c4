//! The status codes that the driver acts on, as [`Status::code`](crate::Status::code) returns them.
//!
//! The first hexadecimal digit is the status code type, and the other two are the status code
//! (Base 2.1, section 4.2.3).
#![allow(missing_docs, reason = "the names are those of the specification")]

pub const ABORTED_ON_REQUEST: u16 = 0x007;
pub const ABORTED_BY_QUEUE_DELETION: u16 = 0x008;
pub const ACTIVATION_NEEDS_CONVENTIONAL_RESET: u16 = 0x10b;
pub const ACTIVATION_NEEDS_SUBSYSTEM_RESET: u16 = 0x110;
pub const ACTIVATION_NEEDS_CONTROLLER_RESET: u16 = 0x111;
pub const ZONE_IS_FULL: u16 = 0x1b9;
pub const ZONE_INVALID_WRITE: u16 = 0x1bc;
pub const COMPARE_FAILURE: u16 = 0x285;
pub const INTERNAL_PATH_ERROR: u16 = 0x300;
pub const CONTROLLER_PATHING_ERROR: u16 = 0x360;
pub const HOST_PATHING_ERROR: u16 = 0x370;
pub const ABORTED_BY_HOST: u16 = 0x371;
