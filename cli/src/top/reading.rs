//! What `top` knows at one moment. A figure is null if no source has it.

use serde::Serialize;
use vroom::holder::{Percentiles, Rate};

#[derive(Clone, Serialize)]
pub struct Reading {
    /// RFC 3339, in UTC.
    pub time: String,
    pub drives: Vec<DriveReading>,
}

#[derive(Clone, Default, Serialize)]
pub struct DriveReading {
    pub device: String,
    pub model: Option<String>,
    pub serial: Option<String>,
    /// That of its holder, or `kernel`.
    pub backend: Option<String>,
    /// The processes that have it open.
    pub held_by: Vec<String>,
    pub counted_by: Option<Counter>,
    pub iops: Option<f64>,
    pub bytes_per_second: Option<f64>,
    pub read: Option<Rate>,
    pub write: Option<Rate>,
    pub latency_ns: Option<Percentiles>,
    pub celsius: Option<i32>,
    /// Whether it was too hot, or throttled itself, in the interval.
    pub throttled: Option<bool>,
    /// These two count over the drive's life.
    pub media_errors: Option<u128>,
    pub error_log_entries: Option<u128>,
    /// These two are the holder's.
    pub io_errors: Option<u64>,
    pub resets: Option<u64>,
    /// Why something is not known.
    pub note: Option<String>,
}

/// Whose counters the rates come from.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Counter {
    Holder,
    /// The block layer's, and those of any holder that passes through it.
    Kernel,
    /// The SMART log.
    Drive,
}

impl DriveReading {
    /// The counts of what has gone wrong that are known, each with its noun.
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
