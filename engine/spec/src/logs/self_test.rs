use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::wire::{U32, U64, wire};

wire! {
    struct Fields[564] {
        0 => current_operation: u8,
        1 => completion: u8,
        2 => _reserved_2: [u8; 2],
        4 => results: [Entry; 20],
    }
}

wire! {
    struct Entry[28] {
        0 => dsts: u8,
        1 => seg: u8,
        2 => vdi: u8,
        3 => _reserved_3: [u8; 1],
        4 => poh: U64,
        12 => nsid: U32,
        16 => flba: U64,
        24 => sct: u8,
        25 => sc: u8,
        26 => _vendor_specific: [u8; 2],
    }
}

/// Device Self-test.
#[derive(Clone, Debug)]
pub struct SelfTestLog(pub [u8; 564]);

/// How one self-test ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SelfTestResult {
    /// The result code, which is 0 if the test passed.
    #[serde(rename = "Self test result")]
    pub result: u8,
    /// 1 for the short test, and 2 for the extended one.
    #[serde(rename = "Self test code")]
    pub code: u8,
    /// The first segment that failed.
    #[serde(rename = "Segment number")]
    pub segment: u8,
    /// The drive's power-on hours when the test ended.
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
    fn fields(&self) -> &Fields {
        zerocopy::transmute_ref!(&self.0)
    }

    /// The progress of the running self-test in percent, or `None` if no test is running.
    pub fn running(&self) -> Option<u8> {
        (self.fields().current_operation & 0xf != 0)
            .then_some((self.fields().completion & 0x7f).min(100))
    }

    /// The results that the log holds, newest first.
    pub fn results(&self) -> Vec<SelfTestResult> {
        let used = self.fields().results.iter().filter(|entry| entry.dsts & 0xf != 0xf);
        let decode = |entry: &Entry| SelfTestResult {
            result: entry.dsts & 0xf,
            code: entry.dsts >> 4,
            segment: entry.seg,
            power_on_hours: entry.poh.get(),
            namespace_id: (entry.vdi & 1 != 0).then(|| entry.nsid.get()),
            lba: (entry.vdi & 2 != 0).then(|| entry.flba.get()),
        };
        used.map(decode).collect()
    }
}

impl Serialize for SelfTestLog {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry(
            "Current Device Self-Test Operation",
            &self.fields().current_operation,
        )?;
        map.serialize_entry("Current Device Self-Test Completion", &self.fields().completion)?;
        map.serialize_entry("List of Valid Reports", &self.results())?;
        map.end()
    }
}
