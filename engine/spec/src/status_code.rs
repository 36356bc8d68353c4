//! The status codes that vroom acts on, as [`Status::code`](crate::Status::code) returns them.
//!
//! The first hexadecimal digit is the status code type, and the other two are the status code
//! (Base 2.1, section 4.2.3).
#![allow(missing_docs, reason = "the names are those of the specification")]

pub const INVALID_OPCODE: u16 = 0x001;
pub const INVALID_FIELD: u16 = 0x002;
pub const ABORTED_ON_REQUEST: u16 = 0x007;
pub const ABORTED_BY_QUEUE_DELETION: u16 = 0x008;
pub const INVALID_NAMESPACE: u16 = 0x00b;
pub const COMMAND_SEQUENCE_ERROR: u16 = 0x00c;
pub const OPERATION_DENIED: u16 = 0x015;
pub const SANITIZE_FAILED: u16 = 0x01c;
pub const SANITIZE_IN_PROGRESS: u16 = 0x01d;
pub const NAMESPACE_WRITE_PROTECTED: u16 = 0x020;
pub const PROHIBITED_BY_LOCKDOWN: u16 = 0x023;
pub const CAPACITY_EXCEEDED: u16 = 0x081;
pub const RESERVATION_CONFLICT: u16 = 0x083;
pub const FORMAT_IN_PROGRESS: u16 = 0x084;
pub const INVALID_FIRMWARE_SLOT: u16 = 0x106;
pub const INVALID_FIRMWARE_IMAGE: u16 = 0x107;
pub const INVALID_FORMAT: u16 = 0x10a;
pub const ACTIVATION_NEEDS_CONVENTIONAL_RESET: u16 = 0x10b;
pub const ACTIVATION_NEEDS_SUBSYSTEM_RESET: u16 = 0x110;
pub const ACTIVATION_NEEDS_CONTROLLER_RESET: u16 = 0x111;
pub const ACTIVATION_EXCEEDS_TIME_LIMIT: u16 = 0x112;
pub const ACTIVATION_PROHIBITED: u16 = 0x113;
pub const OVERLAPPING_RANGE: u16 = 0x114;
pub const NAMESPACE_INSUFFICIENT_CAPACITY: u16 = 0x115;
pub const NAMESPACE_ID_UNAVAILABLE: u16 = 0x116;
pub const NAMESPACE_ALREADY_ATTACHED: u16 = 0x118;
pub const NAMESPACE_IS_PRIVATE: u16 = 0x119;
pub const NAMESPACE_NOT_ATTACHED: u16 = 0x11a;
pub const THIN_PROVISIONING_NOT_SUPPORTED: u16 = 0x11b;
pub const INVALID_CONTROLLER_LIST: u16 = 0x11c;
pub const BOOT_PARTITION_WRITE_PROHIBITED: u16 = 0x11e;
pub const SANITIZE_PROHIBITED_BY_PMR: u16 = 0x123;
pub const INVALID_ANA_GROUP: u16 = 0x124;
pub const ATTACHMENT_LIMIT_EXCEEDED: u16 = 0x127;
pub const COMMAND_SET_NOT_SUPPORTED: u16 = 0x129;
pub const COMMAND_SET_NOT_ENABLED: u16 = 0x12a;
pub const ZONE_IS_FULL: u16 = 0x1b9;
pub const ZONE_INVALID_WRITE: u16 = 0x1bc;
pub const COMPARE_FAILURE: u16 = 0x285;
pub const ACCESS_DENIED: u16 = 0x286;
pub const INTERNAL_PATH_ERROR: u16 = 0x300;
pub const CONTROLLER_PATHING_ERROR: u16 = 0x360;
pub const HOST_PATHING_ERROR: u16 = 0x370;
pub const ABORTED_BY_HOST: u16 = 0x371;
