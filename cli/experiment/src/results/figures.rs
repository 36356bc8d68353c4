//! A profile's `figures`: charts with axes of its own choice, beside values from elsewhere. They
//! are saved with the results, so that a report can be drawn again.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use vroom::units::{parse_count, parse_duration, parse_size};

/// What `x` can be, beside a key of a matrix.
pub const MEASURED_X: [&str; 6] =
    ["seconds", "percentile", "latency", "working_set", "cycles", "pages"];

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Figure {
    pub title: String,
    /// The workloads to show [default: all]
    #[serde(default)]
    pub workloads: Vec<String>,
    /// Matrix values to leave out, such as backend=iommufd
    #[serde(default)]
    pub except: Vec<String>,
    /// A key of a matrix, or seconds, percentile, latency, working_set, cycles or pages [default: a bar for each case]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub x: Option<String>,
    /// [default: iops]
    #[serde(default)]
    pub y: Quantity,
    /// Values from elsewhere, such as a paper or a datasheet
    #[serde(default)]
    pub reference: Vec<ReferenceValues>,
    /// A remark under the chart
    #[serde(default)]
    pub note: String,
}

impl Figure {
    /// Where a matrix's value lies on the x axis, if it is a number.
    pub fn position(key: &str, value: &str) -> Option<f64> {
        match key {
            "rate_share" => value.strip_suffix('%')?.parse().ok(),
            // A time of `1m` would pass for a size.
            "runtime" | "ramp_time" | "timeout" => None,
            _ => parse_size(value).ok().map(|number| number as f64),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Quantity {
    /// I/Os or packets a second.
    #[default]
    Iops,
    /// The same, as a percentage of the first case's.
    Share,
    Gbps,
    MeanLatency,
    /// The emulated IOTLB's misses for each packet.
    Misses,
    /// The effective batch size.
    Batch,
    /// Cycles for each packet.
    Cycles,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReferenceValues {
    pub name: String,
    /// A level across the chart, or a bar of its own
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub y: Option<Number>,
    /// An upright line
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub x: Option<Number>,
    /// Pairs of x and y
    #[serde(default)]
    pub points: Vec<Vec<Number>>,
}

/// A plain number, a count such as `21.5m`, or a time, which stands for its nanoseconds.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Number(#[schemars(schema_with = "number_or_text")] pub f64);

fn number_or_text(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": ["number", "string"]})
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Number;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a number from 0 to 1e15, such as 0.77, 21.5m or 10us")
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Number, E> {
                let outside = || E::invalid_value(de::Unexpected::Float(number), &self);
                (0.0..=1e15).contains(&number).then_some(Number(number)).ok_or_else(outside)
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Number, E> {
                self.visit_f64(number as f64)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Number, E> {
                let count = || parse_count::<u64>(text).ok().map(|count| count as f64);
                let time = || parse_duration(text).ok().map(|time| time.as_nanos() as f64);
                match text.parse().ok().or_else(count).or_else(time) {
                    Some(number) => self.visit_f64(number),
                    None => Err(E::invalid_value(de::Unexpected::Str(text), &self)),
                }
            }
        }

        value.deserialize_any(Visitor)
    }
}
