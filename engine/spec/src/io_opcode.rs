//! The opcodes of I/O commands as plain numbers, for classifying a command that a user has given.
#![allow(missing_docs, reason = "the names are those of the specification")]

use crate::command::Opcode;

pub const FLUSH: u8 = Opcode::Flush as u8;
pub const WRITE: u8 = Opcode::Write as u8;
pub const READ: u8 = Opcode::Read as u8;
pub const WRITE_UNCORRECTABLE: u8 = 0x04;
pub const COMPARE: u8 = Opcode::Compare as u8;
pub const WRITE_ZEROES: u8 = Opcode::WriteZeroes as u8;
pub const DATASET_MANAGEMENT: u8 = Opcode::DatasetManagement as u8;
pub const VERIFY: u8 = 0x0c;
pub const RESERVATION_REGISTER: u8 = 0x0d;
pub const RESERVATION_REPORT: u8 = 0x0e;
pub const RESERVATION_ACQUIRE: u8 = 0x11;
pub const IO_MANAGEMENT_RECEIVE: u8 = Opcode::IoManagementReceive as u8;
pub const RESERVATION_RELEASE: u8 = 0x15;
pub const COPY: u8 = 0x19;
pub const IO_MANAGEMENT_SEND: u8 = Opcode::IoManagementSend as u8;
pub const ZONE_MANAGEMENT_SEND: u8 = Opcode::ZoneManagementSend as u8;
pub const ZONE_MANAGEMENT_RECEIVE: u8 = Opcode::ZoneManagementReceive as u8;
pub const ZONE_APPEND: u8 = Opcode::ZoneAppend as u8;
