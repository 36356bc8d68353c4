//! Sizes and durations as users write them.

use std::time::Duration;

pub use vroom_dma::units::{format_size, parse_size, printable};

use crate::{Error, Result};

/// Far above any real use, and low enough that adding durations to a clock cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// Parses `80us`, `1.5s`, `2m` or `1h 30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let lower = text.trim().to_lowercase();
    let parsed = match lower.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&lower).ok(),
    };
    parsed.filter(|duration| *duration <= MAX_DURATION).ok_or_else(|| {
        Error::Invalid(format!(
            "{text:?} is not a duration of up to a year; write it like 80us, 500ms, 10s or 2m"
        ))
    })
}

/// Parses `192` or `0xc0`.
pub fn parse_number<T: TryFrom<u64>>(text: &str) -> Result<T> {
    let lower = text.trim().to_ascii_lowercase();
    let parsed = lower.strip_prefix("0x").map_or(lower.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.ok().and_then(|number| number.try_into().ok()).ok_or_else(|| {
        let bits = 8 * size_of::<T>();
        Error::Invalid(format!(
            "{text:?} is not a whole number of up to {bits} bits; write it like 192 or 0xc0"
        ))
    })
}

/// Shows a duration to three digits, as `812 ns`, `2.05 ms` or `30.0 s`.
pub fn format_duration(duration: Duration) -> String {
    let nanoseconds = duration.as_nanos() as f64;
    let (value, unit) = match nanoseconds {
        ..1e3 => return format!("{nanoseconds} ns"),
        ..999.5e3 => (nanoseconds / 1e3, "us"),
        ..999.5e6 => (nanoseconds / 1e6, "ms"),
        _ => (nanoseconds / 1e9, "s"),
    };
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_duration_is_the_same() {
        for text in ["90", "90s", "90 S", "1.5m", "1.5M", "1m 30s", "90000ms", "90000000µs"] {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_secs(90), "{text}");
        }
        for text in ["", "-1", "nan", "inf", "5x", "1e30", "2y"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_show_three_digits() {
        let shown = [812, 9_996, 999_600, 2_049_000, 30_000_000_000]
            .map(|nanoseconds| format_duration(Duration::from_nanos(nanoseconds)));
        assert_eq!(shown, ["812 ns", "10.0 us", "1.00 ms", "2.05 ms", "30.0 s"]);
    }
}
