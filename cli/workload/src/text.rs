//! Figures as messages and reports show them.

use std::time::Duration;

use vroom::units::{format_duration, format_size};

/// Shows 1234567 as `1,234,567`.
pub fn grouped(number: u64) -> String {
    grouped_wide(number)
}

/// The same for a 128-bit counter.
pub fn grouped_wide(number: impl Into<u128>) -> String {
    match number.into() {
        number @ ..1000 => number.to_string(),
        number => format!("{},{:03}", grouped_wide(number / 1000), number % 1000),
    }
}

/// Shows `1 job` or `2 jobs`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

pub fn time(nanoseconds: u64) -> String {
    format_duration(Duration::from_nanos(nanoseconds))
}

pub fn iops(rate: f64) -> String {
    match rate {
        ..100.0 => format!("{rate:.1}"),
        many => grouped(many.round() as u64),
    }
}

pub fn bandwidth(bytes_per_second: f64) -> String {
    format!("{}/s", format_size(bytes_per_second as u64))
}
