//! What `top` knows at one moment. A figure is null if no source has it.

use serde::Serialize;
use vroom::holder::{Percentiles, Rate};

#[derive(Clone, Serialize)]
pub struct Reading {
    /// The time of the reading, in RFC 3339 format and UTC.
    pub time: String,
    pub drives: Vec<DriveReading>,
}

#[derive(Clone, Default, Serialize)]
pub struct DriveReading {
    pub device: String,
    pub model: Option<String>,
    pub serial: Option<String>,
    /// The backend used by the process that holds the drive, or `kernel`.
    pub backend: Option<String>,
    /// The processes that have the drive open.
    pub held_by: Vec<String>,
    pub counted_by: Option<Counter>,
    pub iops: Option<f64>,
    pub bytes_per_second: Option<f64>,
    pub read: Option<Rate>,
    pub write: Option<Rate>,
    pub latency_ns: Option<Percentiles>,
    pub celsius: Option<i32>,
    /// Whether the drive was too hot, or throttled itself, during the interval.
    pub throttled: Option<bool>,
    /// The number of media errors. This count and `error_log_entries` cover the drive's whole life.
    pub media_errors: Option<u128>,
    pub error_log_entries: Option<u128>,
    /// The number of I/O errors. This count and `resets` come from the process that holds the
    /// drive.
    pub io_errors: Option<u64>,
    pub resets: Option<u64>,
    /// The reason why a figure is missing.
    pub note: Option<String>,
}

/// The source of the counters from which the IOPS and bandwidth are computed.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Counter {
    Holder,
    /// The kernel's block layer, plus any process that uses the drive through vroom's kernel
    /// backend.
    Kernel,
    /// The SMART log.
    Drive,
}

impl DriveReading {
    /// The error counts that are known, each with its label.
    pub fn errors(&self) -> impl Iterator<Item = (u128, &'static str)> {
        let all = [
            (self.media_errors, "media"),
            (self.error_log_entries, "logged"),
            (self.io_errors.map(u128::from), "I/O"),
            (self.resets.map(u128::from), "resets"),
        ];
        all.into_iter().filter_map(|(count, noun)| Some((count?, noun)))
    }
}
