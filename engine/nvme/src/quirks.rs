//! Drives that depart from the specification, by PCI ID, as Linux and SPDK know them.
//!
//! Other known quirks need no entry, because we do for every drive what they ask for: PRP lists
//! start on a page, the admin ring fills one, addresses are handed out from the bottom, and trims
//! never use an SGL. We don't suspend, don't use autonomous power states or subsystem names, and
//! never rely on trimmed blocks being zeroes. Function level resets go through the kernel, which
//! applies its own quirks.

use std::time::Duration;

use vroom_dma::pci::Function;

/// One way in which a drive departs from the specification.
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
    /// It is many times slower with short rings, however few commands are in flight.
    NeedsLongRings,
    /// It needs a moment before a new queue takes commands.
    PausesAfterQueueCreation,
    /// It may never wake up from its deepest power state.
    NoDeepestPowerState,
    /// Changing a temperature threshold hangs it.
    FixedTemperatureThresholds,
    /// The same, but only for the thresholds of its single sensors.
    FixedSensorThresholds,
    /// Write Zeroes fails or corrupts data.
    BrokenWriteZeroes,
    /// It heeds priorities even under round robin, and the default one is "urgent".
    NeedsMediumPriority,
    /// It never answers Identify for a namespace's descriptors.
    NoDescriptors,
    /// It only answers the first two kinds of Identify.
    NoIdentifyLists,
    /// It shuts down without ever saying so.
    NeverConfirmsShutdown,
    /// Its shadow doorbells cost it more DMA than they save register writes.
    SlowShadowDoorbells,
    /// We cannot drive it, for this reason.
    Refused(&'static str),
}

use Quirk::*;

pub const PAUSE_AFTER_RESET: Duration = Duration::from_millis(2500);
pub const PAUSE_AFTER_OPENING: Duration = Duration::from_secs(2);
pub const PAUSE_AFTER_QUEUE_CREATION: Duration = Duration::from_micros(100);
pub const LONG_RING_ENTRIES: usize = 1024;
pub const HIDDEN_QUEUE_ENTRIES: usize = 64;

/// The vendor's ID, then the device's.
#[rustfmt::skip]
const TABLE: &[(Quirk, &[u32])] = &[
    (PausesAfterReset, &[
        0x144d_a821, 0x144d_a822, 0x144d_a826, 0x1bb1_0100, 0x1c58_0003, 0x1c58_0023, 0x1c5f_0540,
    ]),
    (PausesAfterOpening, &[0x8086_0953, 0x8086_0a53, 0x8086_0a54]),
    (HidesQueueSize, &[0x144d_a821, 0x144d_a822]),
    (Stripes, &[0x8086_0953, 0x8086_0a53, 0x8086_0a54, 0x8086_0a55, 0x8086_0b60]),
    (NeedsLongRings, &[0x8086_0953, 0x8086_0a53, 0x8086_0a54, 0x8086_0a55, 0x8086_0b60]),
    (PausesAfterQueueCreation, &[0x80ee_4e56]),
    // 144d:a802 is known to fail only in some laptops.
    (NoDeepestPowerState, &[
        0x025e_f1ac, 0x126f_1001, 0x126f_2262, 0x144d_a802, 0x15b7_5009, 0x1cc1_8201, 0x1e49_0021,
        0x1e49_0041, 0x2646_2262, 0x2646_2263, 0x8086_f1a5,
    ]),
    (FixedTemperatureThresholds, &[0x8086_f1a5]),
    (FixedSensorThresholds, &[0x1fa0_2283, 0x2646_5013]),
    (BrokenWriteZeroes, &[
        0x144d_a809, 0x144d_a80b, 0x144d_a822, 0x15b7_2001, 0x1987_5019, 0x1987_5021, 0x1c5c_1504,
        0x1c5c_1d59, 0x1cc4_6302, 0x1cc4_6303, 0x1d97_2263, 0x2646_5016, 0x2646_5018, 0x2646_501a,
        0x2646_501b, 0x2646_501e, 0x2646_502f, 0x8086_5845, 0x8086_f1a5,
    ]),
    (NeedsMediumPriority, &[0x8086_f1a5]),
    (NoDescriptors, &[0x126f_2263, 0x1b4b_1092, 0x1bb1_0100]),
    (NoIdentifyLists, &[0x1d1d_1f1f]),
    (NeverConfirmsShutdown, &[0x15ad_07f0]),
    // QEMU reads the shadow and writes the event index for every command and every completion.
    (SlowShadowDoorbells, &[0x1b36_0010]),
    (Refused("its queues work only at a depth of one"), &[0x106b_2001]),
    (Refused("it has 128-byte commands, and shares their IDs between queues"), &[0x106b_2005]),
];

/// One drive's quirks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quirks(u32);

impl Quirks {
    /// Those of the drive with this PCI vendor and device ID.
    pub fn of((vendor, device): (u16, u16)) -> Self {
        Self(u32::from(vendor) << 16 | u32::from(device))
    }

    /// Those of a drive in this machine.
    pub fn of_function(function: &Function) -> Self {
        function.ids().map(Self::of).unwrap_or_default()
    }

    fn all(self) -> impl Iterator<Item = Quirk> {
        TABLE.iter().filter(move |(_, ids)| ids.contains(&self.0)).map(|(quirk, _)| *quirk)
    }

    /// Whether the drive has this one.
    pub fn has(self, quirk: Quirk) -> bool {
        self.all().any(|known| known == quirk)
    }

    /// Whether it may never wake up from its deepest power state.
    pub fn fails_in_deepest_state(self, model: &str) -> bool {
        // This one has the PCI ID of a model that is fine.
        self.has(NoDeepestPowerState) || model == "Samsung Portable SSD X5"
    }

    /// Huawei's drives list SGLs, and mishandle them.
    pub(crate) fn forbids_sgl(self) -> bool {
        self.0 >> 16 == 0x19e5
    }

    pub(crate) fn refusal(self) -> Option<&'static str> {
        self.all().find_map(|quirk| if let Refused(why) = quirk { Some(why) } else { None })
    }
}
