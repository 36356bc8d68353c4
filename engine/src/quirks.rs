//! Drives that depart from the specification, by PCI ID, as Linux and SPDK know them.
//!
//! Other known quirks need no entry, because we do for every drive what they ask for: PRP lists
//! start on a page, the admin ring fills one, addresses are handed out from the bottom, and there
//! are no SGLs. Function level resets go through the kernel, which applies its own quirks.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    /// It hangs if it is asked for its status soon after a reset.
    PausesAfterReset,
    /// It needs time after the function level reset that opening it brings.
    PausesAfterOpening,
    /// It reports an MQES of zero, and takes 64 entries.
    HidesQueueSize,
    /// A command is slow if it crosses a multiple of the largest transfer.
    Stripes,
    BrokenWriteZeroes,
    /// It heeds priorities even under round robin, and the default one is "urgent".
    NeedsMediumPriority,
    /// It never answers Identify for a namespace's descriptors.
    NoDescriptors,
    /// It only answers the first two kinds of Identify.
    NoIdentifyLists,
    /// It shuts down without ever saying so.
    NeverConfirmsShutdown,
    Refused(&'static str),
}

use Quirk::*;

pub const PAUSE_AFTER_RESET: Duration = Duration::from_millis(2500);
pub const PAUSE_AFTER_OPENING: Duration = Duration::from_secs(2);
pub const HIDDEN_QUEUE_ENTRIES: usize = 64;

/// The vendor's ID, then the device's.
#[rustfmt::skip]
const TABLE: &[(Quirk, &[u32])] = &[
    (PausesAfterReset, &[
        0x144d_a821, 0x144d_a822, 0x144d_a826, 0x1bb1_0100, 0x1c58_0003, 0x1c58_0023, 0x1c5f_0540,
    ]),
    (PausesAfterOpening, &[0x8086_0953, 0x8086_0a53, 0x8086_0a54]),
    (HidesQueueSize, &[0x144d_a821, 0x144d_a822]),
    (Stripes, &[0x8086_0953, 0x8086_0a53, 0x8086_0a54, 0x8086_0a55]),
    (BrokenWriteZeroes, &[
        0x144d_a809, 0x144d_a80b, 0x144d_a822, 0x15b7_2001, 0x1987_5019, 0x1987_5021, 0x1c5c_1504,
        0x1c5c_1d59, 0x1cc4_6302, 0x1cc4_6303, 0x1d97_2263, 0x2646_5016, 0x2646_5018, 0x2646_501a,
        0x2646_501b, 0x2646_501e, 0x2646_502f, 0x8086_5845, 0x8086_f1a5,
    ]),
    (NeedsMediumPriority, &[0x8086_f1a5]),
    (NoDescriptors, &[0x126f_2263, 0x1b4b_1092, 0x1bb1_0100]),
    (NoIdentifyLists, &[0x106b_2005]),
    (NeverConfirmsShutdown, &[0x15ad_07f0]),
    (Refused("its queues work only at a depth of one"), &[0x106b_2001]),
    (Refused("it has 128-byte commands, and shares their IDs between queues"), &[0x106b_2005]),
];

/// One drive's quirks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quirks(u32);

impl Quirks {
    pub fn of((vendor, device): (u16, u16)) -> Self {
        Self(u32::from(vendor) << 16 | u32::from(device))
    }

    fn all(self) -> impl Iterator<Item = Quirk> {
        TABLE.iter().filter(move |(_, ids)| ids.contains(&self.0)).map(|(quirk, _)| *quirk)
    }

    pub fn has(self, quirk: Quirk) -> bool {
        self.all().any(|known| known == quirk)
    }

    pub fn refusal(self) -> Option<&'static str> {
        self.all().find_map(|quirk| if let Refused(why) = quirk { Some(why) } else { None })
    }
}
