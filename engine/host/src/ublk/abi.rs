//! The structures and numbers of `linux/ublk_cmd.h`, under the names that they have there.
#![allow(missing_docs)]

use rustix::ioctl::opcode::{read, read_write};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const GET_QUEUE_AFFINITY: u32 = read::<ControlCommand>(b'u', 0x01);
pub const GET_DEV_INFO: u32 = read::<ControlCommand>(b'u', 0x02);
pub const ADD_DEV: u32 = read_write::<ControlCommand>(b'u', 0x04);
pub const DEL_DEV: u32 = read_write::<ControlCommand>(b'u', 0x05);
pub const START_DEV: u32 = read_write::<ControlCommand>(b'u', 0x06);
pub const STOP_DEV: u32 = read_write::<ControlCommand>(b'u', 0x07);
pub const SET_PARAMS: u32 = read_write::<ControlCommand>(b'u', 0x08);
pub const START_USER_RECOVERY: u32 = read_write::<ControlCommand>(b'u', 0x10);
pub const END_USER_RECOVERY: u32 = read_write::<ControlCommand>(b'u', 0x11);
pub const GET_FEATURES: u32 = read::<ControlCommand>(b'u', 0x13);
pub const TRY_STOP_DEV: u32 = read_write::<ControlCommand>(b'u', 0x17);
pub const FETCH_REQ: u32 = read_write::<IoCommand>(b'u', 0x20);
pub const COMMIT_AND_FETCH_REQ: u32 = read_write::<IoCommand>(b'u', 0x21);

/// While the device has no server, new I/O waits.
pub const F_USER_RECOVERY: u64 = 1 << 3;
/// The I/O that a dead server had in flight is issued again to the next server.
pub const F_USER_RECOVERY_REISSUE: u64 = 1 << 4;
/// We do not use this feature. It only shows that the driver is from Linux 6.13 or later.
pub const F_USER_RECOVERY_FAIL_IO: u64 = 1 << 9;
/// The driver has [`TRY_STOP_DEV`], which stops a device only if nobody has it open.
pub const F_SAFE_STOP_DEV: u64 = 1 << 17;
/// Starting the device does not read its partition table.
pub const F_NO_AUTO_PART_SCAN: u64 = 1 << 18;
/// The feature flags that a device needs in order to outlive its server.
pub const RECOVERY: u64 = F_USER_RECOVERY | F_USER_RECOVERY_REISSUE;

pub const S_DEV_QUIESCED: u16 = 2;
pub const MAX_QUEUE_DEPTH: usize = 4096;
pub const SECTOR_SHIFT: u32 = 9;

pub const OP_READ: u8 = 0;
pub const OP_WRITE: u8 = 1;
pub const OP_FLUSH: u8 = 2;
pub const OP_DISCARD: u8 = 3;
pub const OP_WRITE_ZEROES: u8 = 5;
pub const IO_F_FUA: u32 = 1 << 13;

pub const ATTR_READ_ONLY: u32 = 1 << 0;
pub const ATTR_VOLATILE_CACHE: u32 = 1 << 2;
pub const ATTR_FUA: u32 = 1 << 3;
pub const PARAM_TYPE_BASIC: u32 = 1 << 0;
pub const PARAM_TYPE_DISCARD: u32 = 1 << 1;

/// `ublksrv_ctrl_cmd`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct ControlCommand {
    pub dev_id: u32,
    pub queue_id: u16,
    pub len: u16,
    pub addr: u64,
    pub data: u64,
    pub reserved: u64,
}

/// `ublksrv_ctrl_dev_info`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct DeviceInfo {
    pub nr_hw_queues: u16,
    pub queue_depth: u16,
    pub state: u16,
    pub pad0: u16,
    pub max_io_buf_bytes: u32,
    pub dev_id: u32,
    pub ublksrv_pid: i32,
    pub pad1: u32,
    pub flags: u64,
    /// A value for the server's own use. The kernel stores it, but never interprets it.
    pub ublksrv_flags: u64,
    pub rest: [u64; 3],
}

/// The start of `ublk_params`, up to and including `ublk_param_discard`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Params {
    pub len: u32,
    pub types: u32,

    pub attrs: u32,
    pub logical_bs_shift: u8,
    pub physical_bs_shift: u8,
    pub io_opt_shift: u8,
    pub io_min_shift: u8,
    pub max_sectors: u32,
    pub chunk_sectors: u32,
    pub dev_sectors: u64,
    pub virt_boundary_mask: u64,

    pub discard_alignment: u32,
    pub discard_granularity: u32,
    pub max_discard_sectors: u32,
    pub max_write_zeroes_sectors: u32,
    pub max_discard_segments: u16,
    pub reserved: [u16; 3],
}

/// `ublksrv_io_desc`: a request.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct IoDescriptor {
    /// The operation code in the lowest byte, and flags in the other bytes.
    pub op_flags: u32,
    pub nr_sectors: u32,
    pub start_sector: u64,
    pub addr: u64,
}

/// `ublksrv_io_cmd`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct IoCommand {
    pub q_id: u16,
    pub tag: u16,
    pub result: i32,
    pub addr: u64,
}

const _: () = assert!(size_of::<ControlCommand>() == 32 && size_of::<DeviceInfo>() == 64);
const _: () = assert!(size_of::<Params>() == 64 && size_of::<IoDescriptor>() == 24);
