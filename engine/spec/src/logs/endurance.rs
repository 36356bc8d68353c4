use serde::{Serialize, Serializer};

use crate::wire::{Entries, U128, wire};

wire! {
    /// The fields of an [`EnduranceLog`], under nvme-cli's names.
    pub struct EnduranceFields[512] {
        /// EGCW: the bits mean what those of the SMART log's critical warning do.
        0 => pub critical_warning: u8,
        1 => _reserved_1: [u8; 2],
        /// AVSP: the spare capacity that is left, in percent.
        3 => pub avl_spare: u8,
        /// AVSPT: the drive warns below this much spare capacity.
        4 => pub avl_spare_threshold: u8,
        /// PUSED: how much of its rated endurance is used, in percent.
        5 => pub percent_used: u8,
        6 => _reserved_6: [u8; 26],
        /// EE: what can be written in its life, in billions of bytes.
        32 => pub endurance_estimate: U128,
        /// DUR, in billions of bytes.
        48 => pub data_units_read: U128,
        /// DUW: what the host has written, in billions of bytes.
        64 => pub data_units_written: U128,
        /// MUW: what the host and the drive itself have written, in billions of bytes.
        80 => pub media_units_written: U128,
        /// HRC.
        96 => pub host_read_cmds: U128,
        /// HWC.
        112 => pub host_write_cmds: U128,
        /// MDIE.
        128 => pub media_data_integrity_err: U128,
        /// NEILE.
        144 => pub num_err_info_log_entries: U128,
        160 => _reserved_160: [u8; 352],
    }
}

/// Endurance Group Information.
#[derive(Clone, Debug)]
pub struct EnduranceLog(pub [u8; 512]);

impl EnduranceLog {
    /// Its counters.
    pub fn fields(&self) -> &EnduranceFields {
        zerocopy::transmute_ref!(&self.0)
    }

    /// The critical warnings, in words.
    pub fn warnings(&self) -> Vec<&'static str> {
        super::smart::warnings(self.fields().critical_warning)
    }

    /// Bytes written to the media for each byte from the host, if the drive counts both.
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
