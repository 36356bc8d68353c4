//! The kernel's ublk driver, as Linux 6.12 has it in `ublk_drv.c`. Nothing here knows NVMe.

pub mod abi;
mod channel;
mod control;

pub use channel::{Channel, Event, Wait, open_character_device};
pub use control::Control;
