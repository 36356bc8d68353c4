//! IDs, counts and bandwidths.

use super::{Result, invalid, parse_size};
use crate::Problem;

/// Parses an ID or a raw value, such as `192` or `0xc0`.
pub fn parse_number<T: TryFrom<u64>>(text: &str) -> Result<T> {
    let lower = text.trim().to_ascii_lowercase();
    let parsed = lower.strip_prefix("0x").map_or(lower.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.ok().and_then(|number| number.try_into().ok()).ok_or_else(|| {
        let bits = 8 * size_of::<T>();
        Problem::from(format!(
            "{text:?} is not a whole number of up to {bits} bits; write it like 192 or 0xc0"
        ))
    })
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
        // Refuse a decimal point without a suffix. In much of the world, 100.000 means a hundred
        // thousand.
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

/// The power that a unit's prefix stands for: 0 for none, 1 for `k`, 2 for `m`, and so on.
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
    /// Parses the number at the start of `text`. Returns the number and the rest of the text.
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

    /// Multiplies by `factor`. Returns the product rounded down and whether it is exact, or `None`
    /// if it overflows.
    fn times(&self, factor: u64) -> Option<(u64, bool)> {
        let scaled = self.digits.checked_mul(factor.into())?;
        Some(((scaled / self.divisor).try_into().ok()?, scaled.is_multiple_of(self.divisor)))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::assert_refuses, *};

    #[test]
    fn counts_are_decimal_except_for_number_ios() {
        for text in ["1500000", "1.5m", "1.5 M", "1,500K", "1_500_000", "1,500,000", "1.5e6"] {
            assert_eq!(parse_count::<u64>(text).unwrap(), 1_500_000, "{text}");
        }
        assert_eq!(parse_count::<u8>("0x10").unwrap(), 16);
        assert_refuses(parse_count::<u64>, &["1,5k", "0,500k", "1000,000", "1,", ",100"], "comma");
        assert_refuses(
            parse_count::<u64>,
            &["", "k", "-1", "100.000", "1.0001k", "4kb", "1e"],
            "whole",
        );
        assert_refuses(parse_count::<u32>, &["5g", "1e30", "99999999999999999999"], "too large");

        let counts = ["10k", "10KiB", "10,000", "1e4"].map(|text| parse_io_count(text).unwrap());
        assert_eq!(counts, [10_240, 10_240, 10_000, 10_000]);
        assert_refuses(parse_io_count, &["1,5k"], "comma");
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
        assert_refuses(
            parse_bandwidth,
            &["2 Gb/s", "2Gbps", "2 Gbit/s", "2Gib/s", "2gb/s"],
            "bits",
        );
        assert_refuses(parse_bandwidth, &["6500MB", "2 GB"], "decimal or binary");
        assert_refuses(parse_bandwidth, &["", "fast", "2 GB/h", "2é", "-2g"], "not a bandwidth");
    }
}
