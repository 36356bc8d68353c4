//! Numbers as users write them. Flags, profiles and fio options share one reader for each kind.

use std::time::Duration;

pub use vroom_dma::units::{format_duration, format_size, parse_number, parse_size, printable};

use crate::{Error, Result};

/// Far above any real use, and low enough that adding durations to a clock cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);
/// The last CPU that an affinity mask can hold.
const MAX_CPU: usize = 1023;

/// Parses `80us`, `1.5s`, `2m` or `1h 30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    // The Greek letter mu and the micro sign look the same.
    let lower = text.trim().to_lowercase().replace(['\u{3bc}', '\u{b5}'], "u");
    let parsed = match lower.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&lower).ok(),
    };
    parsed.filter(|duration| *duration <= MAX_DURATION).ok_or_else(|| {
        Error::malformed(format!(
            "{text:?} is not a duration of up to a year; write it like 80us, 500ms, 10s or 2m"
        ))
    })
}

/// Parses a duration that must have its unit, since a bare `500` is seldom meant as seconds.
pub fn parse_latency(text: &str) -> Result<Duration> {
    if text.trim().parse::<f64>().is_ok() {
        return Err(Error::malformed(format!("{text:?} has no unit; write it like 500us or 2ms")));
    }
    parse_duration(text)
}

/// Parses a count or IOPS: `1000`, `1_000`, `100,000`, `1e6`, `0x10`, or the decimal `800k` and `1.5m`.
pub fn parse_count<T: TryFrom<u64>>(text: &str) -> Result<T> {
    T::try_from(count_with_base(text, 1000)?).map_err(|_| invalid(text, "is too large"))
}

/// Parses `number_ios`: a count whose suffix is binary, as in fio, so that `10k` is 10,240.
pub fn parse_io_count(text: &str) -> Result<u64> {
    count_with_base(text, 1024).or_else(|error| parse_size(text).map_err(|_| error))
}

fn count_with_base(text: &str, base: u64) -> Result<u64> {
    const HINT: &str = "is not a whole number; write it like 32, 100,000, 1e6 or 800k";
    if let Ok(number) = parse_number(text) {
        return Ok(number);
    }
    let (number, suffix) = Decimal::read(text, HINT)?;
    let exponent = suffix.strip_prefix(['e', 'E']).and_then(|digits| digits.parse().ok());
    let factor = match (exponent, prefix_power(suffix)) {
        (Some(exponent), _) => 10u64.checked_pow(exponent),
        // In much of the world, 100.000 is a hundred thousand.
        (None, Some(0)) if number.divisor > 1 => return Err(invalid(text, HINT)),
        (None, Some(power)) => base.checked_pow(power),
        (None, None) => return Err(invalid(text, HINT)),
    };
    match factor.and_then(|factor| number.times(factor)) {
        Some((count, true)) => Ok(count),
        Some((_, false)) => Err(invalid(text, HINT)),
        None => Err(invalid(text, "is too large")),
    }
}

/// Parses bytes a second. `2g` and `2GiB/s` are binary; `6.5GB/s` is decimal, as on a datasheet.
pub fn parse_bandwidth(text: &str) -> Result<u64> {
    const HINT: &str = "is not a bandwidth; write it like 6.5GB/s, 2GiB/s or 2g";
    let (number, suffix) = Decimal::read(text, HINT)?;
    let per_second = ["/s", "/S", "ps"].iter().find_map(|end| suffix.strip_suffix(end));
    let unit = per_second.unwrap_or(suffix).trim_end();
    let (prefix, rest) = unit.split_at(unit.find(['i', 'I', 'b', 'B']).unwrap_or(unit.len()));
    let power = prefix_power(prefix).ok_or_else(|| invalid(text, HINT))?;
    let base: u64 = match rest {
        "" | "iB" | "IB" => 1024,
        "ib" if prefix == prefix.to_lowercase() => 1024,
        "B" if per_second.is_some() || power == 0 => 1000,
        "B" => {
            let why = "could be decimal or binary; write MB/s for decimal, or MiB/s for binary";
            return Err(invalid(text, why));
        }
        "b" | "ib" | "bit" | "ibit" => {
            return Err(invalid(text, "is in bits; write it in bytes, like 250MB/s or 2GiB/s"));
        }
        _ => return Err(invalid(text, HINT)),
    };
    let (bytes, _) = number.times(base.pow(power)).ok_or_else(|| invalid(text, "is too large"))?;
    Ok(bytes)
}

/// Parses CPUs such as `0,2,4-7`, `0 1` or `[0, 1]`, and keeps their order.
pub fn parse_cpus(text: &str) -> Result<Vec<usize>> {
    let list = text.trim();
    let list = list.strip_prefix('[').and_then(|list| list.strip_suffix(']')).unwrap_or(list);
    let list = list.split('-').map(str::trim).collect::<Vec<_>>().join("-");
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        (first <= last && last <= MAX_CPU).then_some(first..=last)
    };
    let parts = list.split(',').flat_map(|part| part.trim().split(' ').filter(|it| !it.is_empty()));
    let ranges: Option<Vec<_>> = parts.map(range).collect();
    let ranges = ranges.filter(|ranges| (1..=MAX_CPU + 1).contains(&ranges.len()));
    let why = || format!("is not a list of CPUs from 0 to {MAX_CPU}; write it like 0,2,4-7");
    Ok(ranges.ok_or_else(|| invalid(text, &why()))?.into_iter().flatten().collect())
}

fn invalid(text: &str, why: &str) -> Error {
    Error::malformed(format!("{text:?} {why}"))
}

/// 0 for no prefix, 1 for `k`, 2 for `m`, and so on.
fn prefix_power(prefix: &str) -> Option<u32> {
    let mut prefixes = (0..).zip(["", "k", "m", "g", "t", "p"]);
    prefixes.find(|(_, known)| known.eq_ignore_ascii_case(prefix)).map(|(power, _)| power)
}

/// An exact decimal fraction: `digits / divisor`.
struct Decimal {
    digits: u128,
    divisor: u128,
}

impl Decimal {
    /// Reads the number that `text` starts with, and returns what follows it too.
    fn read<'a>(text: &'a str, hint: &str) -> Result<(Self, &'a str)> {
        let trimmed = text.trim();
        let end = trimmed.find(|c: char| !c.is_ascii_digit() && !".,_".contains(c));
        let (number, suffix) = trimmed.split_at(end.unwrap_or(trimmed.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if let Some((first, rest)) = whole.split_once(',') {
            let starts_well = (1..=3).contains(&first.len()) && !first.starts_with('0');
            if !starts_well || rest.split(',').any(|group| group.len() != 3) {
                let why = "has a comma that does not separate thousands; write a fraction like 1.5";
                return Err(invalid(text, why));
            }
        }
        let digits = (whole.replace([',', '_'], "") + fraction).parse().ok();
        let divisor = 10u128.checked_pow(fraction.len() as u32);
        let (digits, divisor) = digits.zip(divisor).ok_or_else(|| invalid(text, hint))?;
        Ok((Self { digits, divisor }, suffix.trim_start()))
    }

    /// The product rounded down, and whether it is exact. None if it does not fit.
    fn times(&self, factor: u64) -> Option<(u64, bool)> {
        let scaled = self.digits.checked_mul(factor.into())?;
        Some(((scaled / self.divisor).try_into().ok()?, scaled.is_multiple_of(self.divisor)))
    }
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

    #[track_caller]
    fn refuses<T: std::fmt::Debug>(parse: fn(&str) -> Result<T>, texts: &[&str], cause: &str) {
        for text in texts {
            let error = parse(text).expect_err(text).to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_latency_needs_its_unit() {
        for text in ["500us", "500 \u{b5}s", "500\u{3bc}s", "0.5MS"] {
            assert_eq!(parse_latency(text).unwrap(), Duration::from_micros(500), "{text}");
        }
        refuses(parse_latency, &["500", " 0.5 ", "1e3", "0"], "no unit");
    }

    #[test]
    fn counts_are_decimal_except_for_number_ios() {
        for text in ["1500000", "1.5m", "1.5 M", "1,500K", "1_500_000", "1,500,000", "1.5e6"] {
            assert_eq!(parse_count::<u64>(text).unwrap(), 1_500_000, "{text}");
        }
        assert_eq!(parse_count::<u8>("0x10").unwrap(), 16);
        refuses(parse_count::<u64>, &["1,5k", "0,500k", "1000,000", "1,", ",100"], "comma");
        refuses(parse_count::<u64>, &["", "k", "-1", "100.000", "1.0001k", "4kb", "1e"], "whole");
        refuses(parse_count::<u32>, &["5g", "1e30", "99999999999999999999"], "too large");

        let counts = ["10k", "10KiB", "10,000", "1e4"].map(|text| parse_io_count(text).unwrap());
        assert_eq!(counts, [10_240, 10_240, 10_000, 10_000]);
        refuses(parse_io_count, &["1,5k"], "comma");
    }

    #[test]
    fn a_bandwidth_is_decimal_only_as_a_datasheet_writes_it() {
        for text in ["2g", "2G/s", "2GiB/s", "2 GiB", "2gib/s", "2048m", "2147483648 B/s"] {
            assert_eq!(parse_bandwidth(text).unwrap(), 2 << 30, "{text}");
        }
        for text in ["6.5GB/s", "6500 MB/s", "6,500 MB/s", "6500MBps", "6500000kB/s"] {
            assert_eq!(parse_bandwidth(text).unwrap(), 6_500_000_000, "{text}");
        }
        assert_eq!(parse_bandwidth("0.3KiB/s").unwrap(), 307);
        refuses(parse_bandwidth, &["2 Gb/s", "2Gbps", "2 Gbit/s", "2Gib/s", "2gb/s"], "bits");
        refuses(parse_bandwidth, &["6500MB", "2 GB"], "decimal or binary");
        refuses(parse_bandwidth, &["", "fast", "2 GB/h", "2é", "-2g"], "not a bandwidth");
    }

    #[test]
    fn cpus_are_separated_by_commas_or_spaces() {
        for text in ["0,1", "0 1", "[0, 1]", "0-1", "0 - 1", " 0,  1 "] {
            assert_eq!(parse_cpus(text).unwrap(), [0, 1], "{text}");
        }
        assert_eq!(parse_cpus("7 2-4,0").unwrap(), [7, 2, 3, 4, 0]);
        refuses(parse_cpus, &["", "[]", "3-1", "1024", "a", "1-", "[0"], "list of CPUs");
    }

    #[test]
    fn durations_show_three_digits() {
        let shown = [812, 9_996, 999_600, 2_049_000, 30_000_000_000]
            .map(|nanoseconds| format_duration(Duration::from_nanos(nanoseconds)));
        assert_eq!(shown, ["812 ns", "10.0 us", "1.00 ms", "2.05 ms", "30.0 s"]);
    }
}
