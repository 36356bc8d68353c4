//! The offsets and bits that the driver uses, with their names in the 82574's datasheet.

pub const BAR_BYTES: usize = 128 << 10;

pub const CTRL: usize = 0x0000;
pub const CTRL_GIO_MASTER_DISABLE: u32 = 1 << 2;
pub const CTRL_SLU: u32 = 1 << 6;
pub const CTRL_FRCSPD_FRCDPLX: u32 = 0b11 << 11;
pub const CTRL_RST: u32 = 1 << 26;
pub const CTRL_RFCE_TFCE: u32 = 0b11 << 27;
pub const CTRL_VME: u32 = 1 << 30;

pub const STATUS: usize = 0x0008;
pub const STATUS_FD: u32 = 1 << 0;
pub const STATUS_LU: u32 = 1 << 1;
pub const STATUS_SPEED_SHIFT: u32 = 6;
pub const STATUS_GIO_MASTER_ENABLE: u32 = 1 << 19;

pub const EEC: usize = 0x0010;
pub const EEC_AUTO_RD: u32 = 1 << 9;

pub const MDIC: usize = 0x0020;
/// Register 0, the control register, of the internal PHY at address 1.
pub const MDIC_PHY_CONTROL: u32 = 1 << 21;
pub const MDIC_WRITE: u32 = 1 << 26;
pub const MDIC_READ: u32 = 1 << 27;
pub const MDIC_READY: u32 = 1 << 28;
pub const MDIC_ERROR: u32 = 1 << 30;
pub const PHY_RESTART_AUTONEGOTIATION: u32 = 1 << 9;
pub const PHY_POWER_DOWN: u32 = 1 << 11;
pub const PHY_AUTONEGOTIATION: u32 = 1 << 12;

pub const IMC: usize = 0x00d8;

pub const RCTL: usize = 0x0100;
pub const RCTL_EN: u32 = 1 << 1;
/// UPE, MPE and BAM: every unicast, multicast and broadcast frame.
pub const RCTL_PROMISCUOUS: u32 = 1 << 3 | 1 << 4 | 1 << 15;
pub const RCTL_SECRC: u32 = 1 << 26;
/// Each buffer size, with the BSIZE and BSEX bits that select it.
pub const RCTL_BUFFER_SIZES: [(usize, u32); 5] =
    [(256, 3 << 16), (512, 2 << 16), (1024, 1 << 16), (2048, 0), (4096, 3 << 16 | 1 << 25)];

pub const TCTL: usize = 0x0400;
pub const TCTL_EN: u32 = 1 << 1;
/// The mask of TCTL's collision threshold (CT) and collision distance (COLD). TCTL's other fields
/// keep their reset values.
pub const TCTL_COLLISION_FIELDS: u32 = 0xff << 4 | 0x3ff << 12;
/// Enables the transmitter (EN) and the padding of short frames (PSP), with the collision threshold
/// and distance for full duplex.
pub const TCTL_RUNNING: u32 = TCTL_EN | 1 << 3 | 0x0f << 4 | 0x3f << 12;
pub const TIPG: usize = 0x0410;
pub const TIPG_COPPER: u32 = 8 | 8 << 10 | 6 << 20;

pub const EXTCNF_CTRL: usize = 0x0f00;
pub const EXTCNF_CTRL_MDIO_SW_OWNERSHIP: u32 = 1 << 5;

/// The first register of each ring (RDBAL and TDBAL). `BASE_HIGH`, `LENGTH`, `HEAD` and `TAIL` are
/// offsets from it.
pub const RX_RING: usize = 0x2800;
pub const TX_RING: usize = 0x3800;
pub const BASE_HIGH: usize = 0x04;
pub const LENGTH: usize = 0x08;
pub const HEAD: usize = 0x10;
pub const TAIL: usize = 0x18;

pub const TXDCTL: usize = 0x3828;
/// Makes the card write back each descriptor at once (GRAN, and a WTHRESH of one). The datasheet
/// also requires bit 22 to be set.
pub const TXDCTL_WRITE_BACK_EACH: u32 = 1 << 24 | 1 << 16 | 1 << 22;
pub const TARC0: usize = 0x3840;

/// The first of the statistics registers. Each of them is cleared when it is read.
pub const CRCERRS: usize = 0x4000;
pub const MPC: usize = 0x4010;
pub const TOTL: usize = 0x40c8;
pub const TOTH: usize = 0x40cc;
pub const TPR: usize = 0x40d0;
pub const TPT: usize = 0x40d4;

pub const RFCTL: usize = 0x5008;
/// The hash table of the multicast addresses that are received.
pub const MTA: usize = 0x5200;
pub const MTA_DWORDS: usize = 128;
/// The first receive address register. Each such register holds a unicast address that the card
/// accepts, and the first holds the card's own address.
pub const RAL: usize = 0x5400;
pub const RAH: usize = 0x5404;
pub const RAH_VALID: u32 = 1 << 31;
/// The number of receive address registers (RAL and RAH pairs) that the driver may use. The card
/// has one more pair, which belongs to its management firmware.
pub const ADDRESS_FILTERS: usize = 15;
pub const MRQC: usize = 0x5818;
pub const GCR: usize = 0x5b00;
pub const GCR2: usize = 0x5b64;

/// The bits that Linux sets after every reset of an 82574, as workarounds for its errata.
pub const WORKAROUNDS: [(usize, u32); 3] = [(GCR, 1 << 22 | 1 << 27), (GCR2, 1), (TARC0, 1 << 26)];

/// Bits in the second qword of a legacy descriptor. The low 16 bits of that qword are the length.
pub const DESCRIPTOR_DONE: u64 = 1 << 32;
pub const RX_END_OF_PACKET: u64 = 1 << 33;
/// The descriptor holds a whole frame (EOP), the card appends the CRC (IFCS), and it reports the
/// status when done (RS).
pub const TX_WHOLE_FRAME: u64 = 1 << 24 | 1 << 25 | 1 << 27;
