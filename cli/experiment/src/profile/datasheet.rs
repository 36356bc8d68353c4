//! A datasheet: the vendor's claims for the cases of `qualify`.

use serde::Deserialize;
use vroom::{Result, profile::Node};
use vroom_results::{ClaimUnit, DatasheetClaim};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Datasheet {
    #[serde(deserialize_with = "vroom_results::read_percent")]
    tolerance: Option<f64>,
    #[serde(deserialize_with = "vroom_results::read_bandwidth")]
    sequential_read: Option<u64>,
    #[serde(deserialize_with = "vroom_results::read_bandwidth")]
    sequential_write: Option<u64>,
    #[serde(deserialize_with = "vroom_results::read_count")]
    random_read: Option<u64>,
    #[serde(deserialize_with = "vroom_results::read_count")]
    random_write: Option<u64>,
    #[serde(deserialize_with = "vroom_results::read_count")]
    random_mixed: Option<u64>,
    #[serde(deserialize_with = "vroom_results::read_latency")]
    read_latency: Option<u64>,
    #[serde(deserialize_with = "vroom_results::read_latency")]
    write_latency: Option<u64>,
}

pub fn claims(root: &Node) -> Result<Vec<DatasheetClaim>> {
    use ClaimUnit::{BytesPerSecond, Iops, Nanoseconds};

    let sheet: Datasheet = root.read()?;
    let tolerance = sheet.tolerance.unwrap_or(0.0);
    if let Some(value) = root.get("tolerance").filter(|_| tolerance >= 100.0) {
        return Err(value.error("with that tolerance any drive would pass; give less than 100%"));
    }
    let mut claims = Vec::new();
    for (key, name, unit, claimed) in [
        ("sequential_read", "Sequential read", BytesPerSecond, sheet.sequential_read),
        ("sequential_write", "Sequential write", BytesPerSecond, sheet.sequential_write),
        ("random_read", "Random read", Iops, sheet.random_read),
        ("random_write", "Random write", Iops, sheet.random_write),
        ("random_mixed", "Random, 70% reads", Iops, sheet.random_mixed),
        ("read_latency", "Read latency", Nanoseconds, sheet.read_latency),
        ("write_latency", "Write latency", Nanoseconds, sheet.write_latency),
    ] {
        let Some((claimed, value)) = claimed.zip(root.get(key)) else { continue };
        // A number that was copied from a column of MB/s, without its unit, would be read as bytes
        // a second and always be met.
        if claimed == 0 || unit == BytesPerSecond && claimed < 1_000_000 {
            let example =
                if unit == BytesPerSecond { ", with its unit, as in 6500 MB/s" } else { "" };
            return Err(value.error(format!("{key} is too small; give the real figure{example}")));
        }
        claims.push(DatasheetClaim {
            name: name.into(),
            case: key.replace('_', "-"),
            unit,
            claimed: claimed as f64,
            tolerance,
            measured: None,
            met: false,
        });
    }
    if claims.is_empty() {
        return Err(root.error("it claims nothing; add a line such as `sequential_read: 6.5GB/s`"));
    }
    Ok(claims)
}
