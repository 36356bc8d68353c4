//! Percentages.

use super::{Result, invalid};

/// The number before the `%` sign. The sign is required: a bare 0.05 could mean 5% or 0.05%.
fn number_before_sign(text: &str) -> Option<f64> {
    text.trim().strip_suffix('%')?.trim().parse().ok()
}

/// Parses a tolerance such as `5%`, which is above zero and may exceed 100%.
pub fn parse_percent(text: &str) -> Result<f64> {
    number_before_sign(text)
        .filter(|&percent| percent > 0.0 && percent <= 1000.0)
        .ok_or_else(|| invalid(text, "is not a percentage above zero; write it like 5%"))
}

/// Parses a percentage from `0%` to `100%`, and returns a number from 0 to 100.
pub fn parse_share(text: &str) -> Result<f64> {
    number_before_sign(text)
        .filter(|percent| (0.0..=100.0).contains(percent))
        .ok_or_else(|| invalid(text, "is not a share; write it like 80%, up to 100%"))
}
