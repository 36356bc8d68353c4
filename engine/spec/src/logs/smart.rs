use serde::{Serialize, Serializer};

use crate::wire::{Entries, U16, U32, U128, wire};

wire! {
    /// The fields of a [`SmartLog`], under nvme-cli's names.
    pub struct SmartFields[512] {
        /// CW: one bit for each of the [warnings](SmartLog::warnings).
        0 => pub critical_warning: u8,
        /// CTEMP: the composite temperature, in kelvins.
        1 => pub temperature: U16,
        /// AVSP: the spare capacity that is left, in percent.
        3 => pub avail_spare: u8,
        /// AVSPT: the drive warns below this much spare capacity.
        4 => pub spare_thresh: u8,
        /// PUSED: how much of its rated endurance is used, in percent.
        5 => pub percent_used: u8,
        /// EGCWS: the critical warnings of all endurance groups.
        6 => pub endurance_grp_critical_warning_summary: u8,
        7 => _reserved_7: [u8; 25],
        /// DUR, in thousands of 512 bytes.
        32 => pub data_units_read: U128,
        /// DUW, in thousands of 512 bytes.
        48 => pub data_units_written: U128,
        /// HRC.
        64 => pub host_read_commands: U128,
        /// HWC.
        80 => pub host_write_commands: U128,
        /// CBT, in minutes.
        96 => pub controller_busy_time: U128,
        /// PWRC.
        112 => pub power_cycles: U128,
        /// POH.
        128 => pub power_on_hours: U128,
        /// UPL: how often power was lost without a shutdown.
        144 => pub unsafe_shutdowns: U128,
        /// MDIE: media and data integrity errors.
        160 => pub media_errors: U128,
        /// NEILE: how many errors the error log has ever had.
        176 => pub num_err_log_entries: U128,
        /// WCTT: minutes above the warning temperature.
        192 => pub warning_temp_time: U32,
        /// CCTT: minutes above the critical temperature.
        196 => pub critical_comp_time: U32,
        200 => temperature_sensors: [U16; 8],
        /// TMT1TC: how often it began to throttle lightly.
        216 => pub thm_temp1_trans_count: U32,
        /// TMT2TC: how often it began to throttle heavily.
        220 => pub thm_temp2_trans_count: U32,
        /// TTTMT1: seconds of light throttling.
        224 => pub thm_temp1_total_time: U32,
        /// TTTMT2: seconds of heavy throttling.
        228 => pub thm_temp2_total_time: U32,
        232 => _reserved_232: [u8; 280],
    }
}

/// SMART / Health Information.
#[derive(Clone, Debug)]
pub struct SmartLog(pub [u8; 512]);

impl SmartLog {
    /// The unit of DUR and DUW: a thousand blocks of 512 bytes.
    pub const DATA_UNIT_BYTES: u128 = 512_000;

    /// Its counters and readings.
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
        Some(i32::from(self.fields().temperature.get())).filter(|&it| it != 0).map(|it| it - 273)
    }

    /// The number, from 1, and the kelvins of each temperature sensor that there is.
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
