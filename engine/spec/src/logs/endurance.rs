use serde::{Serialize, Serializer};

use crate::wire::{Entries, U128, wire};

wire! {
    /// The fields of an [`EnduranceLog`], under nvme-cli's names.
    pub struct EnduranceFields[512] {
        /// The critical warnings (EGCW). The bits mean the same as in the SMART log.
        0 => pub critical_warning: u8,
        1 => _reserved_1: [u8; 2],
        /// The spare capacity that is left, in percent (AVSP).
        3 => pub avl_spare: u8,
        /// The drive warns when the spare capacity falls below this percentage (AVSPT).
        4 => pub avl_spare_threshold: u8,
        /// How much of the rated endurance is used, in percent (PUSED).
        5 => pub percent_used: u8,
        6 => _reserved_6: [u8; 26],
        /// An estimate of how much data can be written over the endurance group's lifetime, in
        /// billions of bytes (EE).
        32 => pub endurance_estimate: U128,
        /// What the host has read, in billions of bytes (DUR).
        48 => pub data_units_read: U128,
        /// What the host has written, in billions of bytes (DUW).
        64 => pub data_units_written: U128,
        /// What the host and the drive itself have written, in billions of bytes (MUW).
        80 => pub media_units_written: U128,
        /// The number of read commands (HRC).
        96 => pub host_read_cmds: U128,
        /// The number of write commands (HWC).
        112 => pub host_write_cmds: U128,
        /// The number of media and data integrity errors (MDIE).
        128 => pub media_data_integrity_err: U128,
        /// The number of entries that the error log has ever had for this group (NEILE).
        144 => pub num_err_info_log_entries: U128,
        160 => _reserved_160: [u8; 352],
    }
}

/// Endurance Group Information.
#[derive(Clone, Debug)]
pub struct EnduranceLog(pub [u8; 512]);

impl EnduranceLog {
    /// The log's counters.
    pub fn fields(&self) -> &EnduranceFields {
        zerocopy::transmute_ref!(&self.0)
    }

    /// The critical warnings, in words.
    pub fn warnings(&self) -> Vec<&'static str> {
        super::smart::warnings(self.fields().critical_warning)
    }

    /// The write amplification: bytes written to the media, divided by bytes written by the host.
    /// It is `None` unless the drive counts both.
    pub fn write_amplification(&self) -> Option<f64> {
        let fields = self.fields();
        super::ratio(fields.media_units_written.get(), fields.data_units_written.get())
    }
}

impl Serialize for EnduranceLog {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Entries::of(self.fields()).serialize(serializer)
    }
}
