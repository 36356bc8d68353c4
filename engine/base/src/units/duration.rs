//! Durations and latencies.

use std::time::Duration;

use super::Result;
use crate::Problem;

/// The longest duration that is accepted. It is far above any real use, and short enough that
/// adding it to a clock cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// Parses `80us`, `1.5s`, `2m` or `1h 30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    // The Greek letter mu and the micro sign look the same, so both are read as `u`.
    let lower = text.trim().to_lowercase().replace(['\u{3bc}', '\u{b5}'], "u");
    let parsed = match lower.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&lower).ok(),
    };
    parsed.filter(|duration| *duration <= MAX_DURATION).ok_or_else(|| {
        Problem::from(format!(
            "{text:?} is not a duration of up to a year; write it like 80us, 500ms, 10s or 2m"
        ))
    })
}

/// Parses a duration that must have its unit, since a bare `500` is seldom meant as seconds.
pub fn parse_latency(text: &str) -> Result<Duration> {
    if text.trim().parse::<f64>().is_ok() {
        return Err(Problem::from(format!("{text:?} has no unit; write it like 500us or 2ms")));
    }
    parse_duration(text)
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
    use super::{super::assert_refuses, *};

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
    fn a_latency_needs_its_unit() {
        for text in ["500us", "500 \u{b5}s", "500\u{3bc}s", "0.5MS"] {
            assert_eq!(parse_latency(text).unwrap(), Duration::from_micros(500), "{text}");
        }
        assert_refuses(parse_latency, &["500", " 0.5 ", "1e3", "0"], "no unit");
    }

    #[test]
    fn durations_show_three_digits() {
        let shown = [812, 9_996, 999_600, 2_049_000, 30_000_000_000]
            .map(|nanoseconds| format_duration(Duration::from_nanos(nanoseconds)));
        assert_eq!(shown, ["812 ns", "10.0 us", "1.00 ms", "2.05 ms", "30.0 s"]);
    }
}
