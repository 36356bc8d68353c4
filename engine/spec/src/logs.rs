//! Log pages. They serialize with nvme-cli's keys, and no content makes them panic.

use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{
    Status,
    fields::{Decoded, Field, Kind::*, number, text},
};

pub mod page {
    pub const ERRORS: u8 = 0x01;
    pub const SMART: u8 = 0x02;
    pub const FIRMWARE: u8 = 0x03;
    pub const CHANGED_NAMESPACES: u8 = 0x04;
    pub const SELF_TEST: u8 = 0x06;
    pub const SANITIZE: u8 = 0x81;
}

const SMART: &[Field] = &[
    ("critical_warning", 0, 1, Number),
    ("temperature", 1, 2, Number),
    ("avail_spare", 3, 1, Number),
    ("spare_thresh", 4, 1, Number),
    ("percent_used", 5, 1, Number),
    ("endurance_grp_critical_warning_summary", 6, 1, Number),
    ("data_units_read", 32, 16, Number),
    ("data_units_written", 48, 16, Number),
    ("host_read_commands", 64, 16, Number),
    ("host_write_commands", 80, 16, Number),
    ("controller_busy_time", 96, 16, Number),
    ("power_cycles", 112, 16, Number),
    ("power_on_hours", 128, 16, Number),
    ("unsafe_shutdowns", 144, 16, Number),
    ("media_errors", 160, 16, Number),
    ("num_err_log_entries", 176, 16, Number),
    ("warning_temp_time", 192, 4, Number),
    ("critical_comp_time", 196, 4, Number),
    ("thm_temp1_trans_count", 216, 4, Number),
    ("thm_temp2_trans_count", 220, 4, Number),
    ("thm_temp1_total_time", 224, 4, Number),
    ("thm_temp2_total_time", 228, 4, Number),
];

const ERROR_ENTRY: &[Field] = &[
    ("error_count", 0, 8, Number),
    ("sqid", 8, 2, Number),
    ("cmdid", 10, 2, Number),
    ("status_field", 12, 2, Bits(1, 15)),
    ("phase_tag", 12, 2, Bits(0, 1)),
    ("parm_error_location", 14, 2, Number),
    ("lba", 16, 8, Number),
    ("nsid", 24, 4, Number),
    ("vs", 28, 1, Number),
    ("trtype", 29, 1, Number),
    ("cs", 32, 8, Number),
    ("trtype_spec_info", 40, 2, Number),
];

/// SMART / Health Information.
#[derive(Clone, Debug)]
pub struct SmartLog(pub [u8; 512]);

impl SmartLog {
    /// Every counter and reading, by its key in `nvme smart-log`. Temperatures are in kelvins.
    pub fn values(&self) -> impl Iterator<Item = (String, u128)> {
        let fixed =
            SMART.iter().map(|&(key, at, bytes, _)| (key.into(), number(&self.0[at..at + bytes])));
        let sensors = self
            .sensors()
            .map(|(sensor, kelvin)| (format!("temperature_sensor_{sensor}"), kelvin.into()));
        fixed.chain(sensors)
    }

    /// One of the [`values`](Self::values), or zero.
    pub fn value(&self, key: &str) -> u128 {
        self.values().find(|(name, _)| name == key).map_or(0, |(_, value)| value)
    }

    /// The number, from 1, and the kelvins of each temperature sensor that there is.
    pub fn sensors(&self) -> impl Iterator<Item = (usize, u16)> {
        let readings = self.0[200..216].chunks(2).map(|reading| number(reading) as u16);
        (1..).zip(readings).filter(|(_, kelvin)| *kelvin != 0)
    }

    /// The critical warnings, in words.
    pub fn warnings(&self) -> Vec<&'static str> {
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
        (0..8).filter(|bit| self.0[0] >> bit & 1 == 1).map(|bit| meanings[bit]).collect()
    }
}

impl Serialize for SmartLog {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.values())
    }
}

/// One entry of the Error Information log.
#[derive(Clone, Debug)]
pub struct ErrorEntry(pub [u8; 64]);

impl ErrorEntry {
    /// The number of this error in the drive's life; zero for an unused entry.
    pub fn count(&self) -> u64 {
        number(&self.0[..8]) as u64
    }

    /// The queue's ID, which is 0 for the admin queue.
    pub fn queue_id(&self) -> u16 {
        number(&self.0[8..10]) as u16
    }

    /// How the command failed.
    pub fn status(&self) -> Option<Status> {
        Status::check(number(&self.0[12..14]) as u16 >> 1).err()
    }

    /// The namespace's ID, and the first block that failed.
    pub fn place(&self) -> (u32, u64) {
        (number(&self.0[24..28]) as u32, number(&self.0[16..24]) as u64)
    }
}

impl Serialize for ErrorEntry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Decoded(&self.0, ERROR_ENTRY).serialize(serializer)
    }
}

/// Firmware Slot Information.
#[derive(Clone, Debug)]
pub struct FirmwareLog(pub [u8; 512]);

impl FirmwareLog {
    /// The slot that is running.
    pub fn active_slot(&self) -> usize {
        usize::from(self.0[0] & 0b111)
    }

    /// The slot that will run after the next reset, if that changes.
    pub fn next_slot(&self) -> Option<usize> {
        Some(usize::from(self.0[0] >> 4 & 0b111)).filter(|&slot| slot != 0)
    }

    fn entries(&self) -> impl Iterator<Item = (usize, &[u8])> {
        (1..).zip(self.0[8..64].chunks(8)).filter(|(_, revision)| revision[0] != 0)
    }

    /// The number and revision of each slot that holds firmware.
    pub fn slots(&self) -> impl Iterator<Item = (usize, String)> {
        self.entries().map(|(slot, revision)| (slot, text(revision)))
    }
}

impl Serialize for FirmwareLog {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("Active Firmware Slot (afi)", &self.0[0])?;
        for (slot, revision) in self.entries() {
            let shown = revision
                .iter()
                .map(|&byte| if byte.is_ascii_graphic() { byte as char } else { '.' });
            let value = format!("{} ({})", number(revision), shown.collect::<String>());
            map.serialize_entry(&format!("Firmware Rev Slot {slot}"), &value)?;
        }
        map.serialize_entry("active_slot", &self.active_slot())?;
        map.serialize_entry(
            "revisions",
            &self.slots().collect::<std::collections::BTreeMap<_, _>>(),
        )?;
        map.end()
    }
}

/// Device Self-test.
#[derive(Clone, Debug)]
pub struct SelfTestLog(pub [u8; 564]);

/// How one self-test ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SelfTestResult {
    /// 0 if it passed.
    #[serde(rename = "Self test result")]
    pub result: u8,
    /// 1 for the short test, and 2 for the extended one.
    #[serde(rename = "Self test code")]
    pub code: u8,
    /// The first segment that failed.
    #[serde(rename = "Segment number")]
    pub segment: u8,
    /// The drive's age then.
    #[serde(rename = "Power on hours")]
    pub power_on_hours: u64,
    /// The namespace that failed.
    #[serde(rename = "Namespace Identifier", skip_serializing_if = "Option::is_none")]
    pub namespace_id: Option<u32>,
    /// A block that failed.
    #[serde(rename = "Failing LBA", skip_serializing_if = "Option::is_none")]
    pub lba: Option<u64>,
}

impl SelfTestResult {
    /// The result, in words.
    pub fn words(&self) -> String {
        match self.result {
            0 => "passed".into(),
            1 => "aborted on request".into(),
            2 => "aborted by a reset".into(),
            3 => "aborted by the removal of a namespace".into(),
            4 => "aborted by a format".into(),
            5 => "failed with a fatal error".into(),
            6 => "failed in an unknown segment".into(),
            7 => format!("failed in segment {}", self.segment),
            9 => "aborted by a sanitize".into(),
            _ => "aborted for an unknown reason".into(),
        }
    }
}

impl SelfTestLog {
    /// How many percent of the running test are done, if one is running.
    pub fn running(&self) -> Option<u8> {
        (self.0[0] & 0xf != 0).then_some((self.0[1] & 0x7f).min(100))
    }

    /// The results that it keeps, newest first.
    pub fn results(&self) -> Vec<SelfTestResult> {
        let used = self.0[4..].chunks(28).filter(|entry| entry[0] & 0xf != 0xf);
        let decode = |entry: &[u8]| SelfTestResult {
            result: entry[0] & 0xf,
            code: entry[0] >> 4,
            segment: entry[1],
            power_on_hours: number(&entry[4..12]) as u64,
            namespace_id: (entry[2] & 1 != 0).then(|| number(&entry[12..16]) as u32),
            lba: (entry[2] & 2 != 0).then(|| number(&entry[16..24]) as u64),
        };
        used.map(decode).collect()
    }
}

impl Serialize for SelfTestLog {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("Current Device Self-Test Operation", &self.0[0])?;
        map.serialize_entry("Current Device Self-Test Completion", &self.0[1])?;
        map.serialize_entry("List of Valid Reports", &self.results())?;
        map.end()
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
