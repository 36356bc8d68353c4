//! The opcodes of the admin commands that we send (Base 2.1, section 5).
#![allow(missing_docs, reason = "the names are those of the specification")]

pub const DELETE_SUBMISSION_QUEUE: u8 = 0x00;
pub const CREATE_SUBMISSION_QUEUE: u8 = 0x01;
pub const GET_LOG_PAGE: u8 = 0x02;
pub const DELETE_COMPLETION_QUEUE: u8 = 0x04;
pub const CREATE_COMPLETION_QUEUE: u8 = 0x05;
pub const IDENTIFY: u8 = 0x06;
pub const ABORT: u8 = 0x08;
pub const SET_FEATURES: u8 = 0x09;
pub const GET_FEATURES: u8 = 0x0a;
pub const ASYNC_EVENT_REQUEST: u8 = 0x0c;
pub const NAMESPACE_MANAGEMENT: u8 = 0x0d;
pub const FIRMWARE_COMMIT: u8 = 0x10;
pub const FIRMWARE_DOWNLOAD: u8 = 0x11;
pub const NAMESPACE_ATTACHMENT: u8 = 0x15;
pub const DIRECTIVE_SEND: u8 = 0x19;
pub const DIRECTIVE_RECEIVE: u8 = 0x1a;
pub const DOORBELL_BUFFER_CONFIG: u8 = 0x7c;
