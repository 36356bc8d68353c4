use serde::{Serialize, Serializer};

use crate::wire::{Entries, U16, U32, U128, wire};

wire! {
    /// The fields of a [`SmartLog`], under nvme-cli's names.
    pub struct SmartFields[512] {
        /// The critical warnings (CW), with one bit for each of the [warnings](SmartLog::warnings).
        0 => pub critical_warning: u8,
        /// The composite temperature, in kelvins (CTEMP).
        1 => pub temperature: U16,
        /// The spare capacity that is left, in percent (AVSP).
        3 => pub avail_spare: u8,
        /// The drive warns when the spare capacity falls below this percentage (AVSPT).
        4 => pub spare_thresh: u8,
        /// How much of the drive's rated endurance is used, in percent (PUSED).
        5 => pub percent_used: u8,
        /// The critical warnings of all endurance groups together (EGCWS).
        6 => pub endurance_grp_critical_warning_summary: u8,
        7 => _reserved_7: [u8; 25],
        /// What the host has read, in units of 512,000 bytes (DUR).
        32 => pub data_units_read: U128,
        /// What the host has written, in units of 512,000 bytes (DUW).
        48 => pub data_units_written: U128,
        /// The number of read commands (HRC).
        64 => pub host_read_commands: U128,
        /// The number of write commands (HWC).
        80 => pub host_write_commands: U128,
        /// The minutes in which the controller was busy with I/O (CBT).
        96 => pub controller_busy_time: U128,
        /// The number of power cycles (PWRC).
        112 => pub power_cycles: U128,
        /// The hours in which the drive had power (POH).
        128 => pub power_on_hours: U128,
        /// How often power was lost without a shutdown (UPL).
        144 => pub unsafe_shutdowns: U128,
        /// The number of media and data integrity errors (MDIE).
        160 => pub media_errors: U128,
        /// The number of entries that the error log has ever had (NEILE).
        176 => pub num_err_log_entries: U128,
        /// The minutes spent above the warning temperature (WCTT).
        192 => pub warning_temp_time: U32,
        /// The minutes spent above the critical temperature (CCTT).
        196 => pub critical_comp_time: U32,
        200 => temperature_sensors: [U16; 8],
        /// How often the drive began light thermal throttling (TMT1TC).
        216 => pub thm_temp1_trans_count: U32,
        /// How often the drive began heavy thermal throttling (TMT2TC).
        220 => pub thm_temp2_trans_count: U32,
        /// The seconds spent in light thermal throttling (TTTMT1).
        224 => pub thm_temp1_total_time: U32,
        /// The seconds spent in heavy thermal throttling (TTTMT2).
        228 => pub thm_temp2_total_time: U32,
        232 => _reserved_232: [u8; 280],
    }
}

/// The SMART / Health Information log (Base 2.1, section 5.1.12.1.3).
#[derive(Clone, Debug)]
pub struct SmartLog(pub [u8; 512]);

impl SmartLog {
    /// The unit of `data_units_read` and `data_units_written`, in bytes: a thousand blocks of 512
    /// bytes.
    pub const DATA_UNIT_BYTES: u128 = 512_000;

    /// The log's counters and readings.
    pub fn fields(&self) -> &SmartFields {
        zerocopy::transmute_ref!(&self.0)
    }

    /// Every counter and reading, by its key in `nvme smart-log`. Temperatures are in kelvins.
    pub fn values(&self) -> impl Iterator<Item = (String, u128)> {
        let fixed = Entries::of(self.fields()).numbers();
        let sensors = self
            .sensors()
            .map(|(sensor, kelvin)| (format!("temperature_sensor_{sensor}"), kelvin.into()));
        fixed.chain(sensors)
    }

    /// The composite temperature in °C, unless the drive gives none.
    pub fn celsius(&self) -> Option<i32> {
        Some(i32::from(self.fields().temperature.get()))
            .filter(|&kelvin| kelvin != 0)
            .map(|kelvin| kelvin - 273)
    }

    /// Each temperature sensor that the drive has: its number, counted from 1, and its reading in
    /// kelvins.
    pub fn sensors(&self) -> impl Iterator<Item = (usize, u16)> {
        let readings = self.fields().temperature_sensors.map(U16::get);
        (1..).zip(readings).filter(|(_, kelvin)| *kelvin != 0)
    }

    /// The critical warnings, in words.
    pub fn warnings(&self) -> Vec<&'static str> {
        warnings(self.fields().critical_warning)
    }
}

pub(super) fn warnings(bits: u8) -> Vec<&'static str> {
    let meanings = [
        "spare capacity is low",
        "temperature is beyond a threshold",
        "reliability is degraded",
        "the media is read-only",
        "the power-loss backup has failed",
        "persistent memory is unreliable",
        "unknown warning, bit 6",
        "unknown warning, bit 7",
    ];
    (0..8).filter(|bit| bits >> bit & 1 == 1).map(|bit| meanings[bit]).collect()
}

impl Serialize for SmartLog {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.values())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_keep_all_128_bits() {
        let json = serde_json::to_string(&SmartLog([0xff; 512])).unwrap();
        assert!(json.contains(&format!("\"data_units_read\":{},", u128::MAX)));
        assert!(json.ends_with("\"temperature_sensor_8\":65535}"));
    }
}
