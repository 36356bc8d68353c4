//! Drives that depart from the specification, by PCI ID, as Linux and SPDK know them.
//!
//! Other known quirks need no entry, because we already apply their workarounds to every drive. PRP
//! lists start on a page, the admin ring fills a whole page, low addresses are used first, and
//! trims never use an SGL.
//!
//! We also don't suspend, don't turn autonomous power states on or use subsystem names, and never rely on
//! trimmed blocks being zeroes. Function level resets go through the kernel, which applies its own
//! quirks.

use std::time::Duration;

use vroom_dma::pci::Function;

/// One way in which a drive departs from the specification.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    /// The drive hangs if its status is read soon after a reset.
    PausesAfterReset,
    /// Opening the device causes a function level reset, and the drive needs time after that.
    PausesAfterOpening,
    /// The drive reports a maximum queue size (MQES) of zero, but accepts 64 entries.
    HidesQueueSize,
    /// A command is slow if it crosses a multiple of the drive's maximum transfer size.
    Stripes,
    /// The drive is many times slower with short rings, however few commands are in flight.
    NeedsLongRings,
    /// The drive needs a moment before a new queue accepts commands.
    PausesAfterQueueCreation,
    /// The drive may never wake up from its deepest power state.
    NoDeepestPowerState,
    /// The drive drops off the bus with autonomous power state transitions (APST).
    NoAutonomousPowerStates,
    /// A namespace's unique identifiers are made up, so a change in them means nothing.
    BogusIdentifiers,
    /// Changing any temperature threshold hangs the drive.
    FixedTemperatureThresholds,
    /// Changing the temperature threshold of an individual sensor hangs the drive.
    FixedSensorThresholds,
    /// Write Zeroes fails or corrupts data.
    BrokenWriteZeroes,
    /// The drive applies queue priorities even under plain round robin, and the default priority is
    /// "urgent".
    NeedsMediumPriority,
    /// The drive never answers Identify for a namespace's descriptors.
    NoDescriptors,
    /// The drive supports the Identify command only for the Identify Namespace and Identify
    /// Controller structures.
    NoIdentifyLists,
    /// The drive never reports that its shutdown is complete.
    NeverConfirmsShutdown,
    /// Shadow doorbells slow the drive down, because their extra DMA costs more than the register
    /// writes that they save.
    SlowShadowDoorbells,
    /// We cannot drive this controller, for the reason given.
    Refused(&'static str),
}

use Quirk::*;

pub const PAUSE_AFTER_RESET: Duration = Duration::from_millis(2500);
pub const PAUSE_AFTER_OPENING: Duration = Duration::from_secs(2);
pub const PAUSE_AFTER_QUEUE_CREATION: Duration = Duration::from_micros(100);
pub const LONG_RING_ENTRIES: usize = 1024;
pub const HIDDEN_QUEUE_ENTRIES: usize = 64;

/// Each quirk with the drives that have it. An ID has the PCI vendor in its high half, and the
/// device in its low half.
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
    // 144d:a804 is known to fail only on some boards.
    (NoAutonomousPowerStates, &[0x144d_a804]),
    // Linux lists QEMU under this quirk too, because QEMU's identifiers can be missing or shared.
    // We leave QEMU out, because its identifiers never change.
    (BogusIdentifiers, &[
        0x10ec_5762, 0x10ec_5763, 0x10ec_5765, 0x126f_2262, 0x126f_2263, 0x1344_6001, 0x144d_a802,
        0x144d_a80b, 0x1987_5012, 0x1987_5016, 0x1c5c_174a, 0x1cc1_33f8, 0x1cc1_5350, 0x1d97_1d97,
        0x1d97_2263, 0x1d97_2269, 0x1dbe_5216, 0x1dbe_5236, 0x1e4b_1001, 0x1e4b_1002, 0x1e4b_1202,
        0x1e4b_1602, 0x1f40_1202, 0x1f40_5236, 0x8086_0a54, 0xc0a9_540a,
    ]),
    (FixedTemperatureThresholds, &[0x8086_f1a5]),
    (FixedSensorThresholds, &[0x1fa0_2283, 0x2646_5013]),
    (BrokenWriteZeroes, &[
        0x144d_a809, 0x144d_a80b, 0x144d_a822, 0x15b7_2001, 0x1987_5019, 0x1987_5021, 0x1c5c_1504,
        0x1c5c_1d59, 0x1cc4_6302, 0x1cc4_6303, 0x1d97_2263, 0x2646_5016, 0x2646_5018, 0x2646_501a,
        0x2646_501b, 0x2646_501e, 0x2646_502f, 0x8086_5845, 0x8086_f1a5,
    ]),
    (NeedsMediumPriority, &[0x8086_f1a5]),
    (NoDescriptors, &[0x126f_2263, 0x1b4b_1092, 0x1bb1_0100, 0x1c5f_0555]),
    (NoIdentifyLists, &[0x1d1d_1f1f]),
    (NeverConfirmsShutdown, &[0x15ad_07f0]),
    // QEMU reads the shadow doorbell and writes the event index for every command and every
    // completion.
    (SlowShadowDoorbells, &[0x1b36_0010]),
    (Refused("its queues work only at a depth of one"), &[0x106b_2001]),
    (Refused("it has 128-byte commands, and shares their IDs between queues"), &[0x106b_2005]),
];

/// One drive's quirks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quirks(u32);

impl Quirks {
    /// The quirks of the drive with this PCI vendor and device ID.
    pub fn of((vendor, device): (u16, u16)) -> Self {
        Self(u32::from(vendor) << 16 | u32::from(device))
    }

    /// The quirks of a drive in this machine.
    pub fn of_function(function: &Function) -> Self {
        function.ids().map(Self::of).unwrap_or_default()
    }

    fn all(self) -> impl Iterator<Item = Quirk> {
        TABLE.iter().filter(move |(_, ids)| ids.contains(&self.0)).map(|(quirk, _)| *quirk)
    }

    /// Whether the drive has this quirk.
    pub fn has(self, quirk: Quirk) -> bool {
        self.all().any(|known| known == quirk)
    }

    /// Whether the drive may never wake up from its deepest power state.
    pub fn fails_in_deepest_state(self, model: &str) -> bool {
        // The X5 is matched by name, because it shares its PCI ID with a model that has no such
        // fault.
        self.has(NoDeepestPowerState) || model == "Samsung Portable SSD X5"
    }

    /// Whether the drive may drop off the bus with autonomous power state transitions.
    pub fn fails_with_apst(self, model: &str) -> bool {
        self.has(NoAutonomousPowerStates) || model == "THNSF5256GPUK TOSHIBA"
    }

    /// Whether SGLs must not be used with this drive. Huawei's drives claim to support SGLs, but
    /// mishandle them.
    pub(crate) fn forbids_sgl(self) -> bool {
        const HUAWEI: u32 = 0x19e5;
        self.0 >> 16 == HUAWEI
    }

    pub(crate) fn refusal(self) -> Option<&'static str> {
        self.all().find_map(|quirk| if let Refused(why) = quirk { Some(why) } else { None })
    }
}
