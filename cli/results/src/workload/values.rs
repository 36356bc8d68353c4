//! The types of value that workload keys take. Each is parsed alike from a flag and from a profile.
//! Each also has one canonical spelling, which is used in the names of a matrix's cases.

use std::{fmt, str::FromStr, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use vroom_base::units::{
    parse_count, parse_cpus, parse_duration, parse_io_count, parse_number, parse_size,
    shortest_size,
};
use vroom_error::{Error, Result};

/// Serializes a type through its `Display`, and deserializes it through its `FromStr`.
macro_rules! as_text {
    ($name:ident) => {
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
                let text: String = serde::Deserialize::deserialize(value)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                <String as schemars::JsonSchema>::json_schema(generator)
            }
        }
    };
}

pub(crate) use as_text;

/// Declares a wrapper type with the given parser and canonical spelling.
macro_rules! value {
    ($(#[$doc:meta])* $name:ident($inner:ty), $parse:expr, $spell:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct $name(pub $inner);

        impl From<$name> for $inner {
            fn from(value: $name) -> Self {
                value.0
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Ok(Self($parse(text)?))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                $spell(self.0).fmt(f)
            }
        }

        as_text!($name);
    };
}

pub(super) use value;

value!(
    /// A size in bytes.
    Size(u64), parse_size, shortest_size
);
value!(Time(Duration), parse_duration, humantime::format_duration);
value!(Count(usize), parse_count, usize::from);
value!(Iops(u64), parse_count, u64::from);
value!(
    /// A count whose suffix is a power of 1024, as in fio.
    IoCount(u64), parse_io_count, u64::from
);
value!(Seed(u64), parse_number, u64::from);

value!(
    /// A whole percentage, with or without the `%` sign.
    Percentage(u8), |text: &str| parse_count(text.trim_end_matches('%')), u8::from
);

/// The value of the `rate_iops` key, in IOPS.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateArg {
    pub(crate) iops: u64,
    /// Whether the rate was written like `100,200`, which fio would read as a list with one rate
    /// for each direction.
    pub(crate) could_be_list: bool,
}

impl FromStr for RateArg {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // `100,000` cannot be a list of two rates, because no rate starts with a zero.
        let could_be_list = text.contains(',') && !text.contains(",0");
        Ok(Self { iops: parse_count(text)?, could_be_list })
    }
}

impl fmt::Display for RateArg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iops.fmt(f)
    }
}

as_text!(RateArg);

/// CPUs as `0,2,4-7`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>", into = "String")]
pub struct CpuList {
    pub(crate) cpus: Vec<usize>,
    /// The list with commas and no spaces. Ranges stay as they were written.
    spelling: String,
}

impl FromStr for CpuList {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let items: Vec<_> =
            text.split([',', ' ', '[', ']']).filter(|item| !item.is_empty()).collect();
        let spelling = items.join(",").replace(",-", "-").replace("-,", "-");
        Ok(Self { cpus: parse_cpus(text)?, spelling })
    }
}

impl TryFrom<Vec<String>> for CpuList {
    type Error = Error;

    fn try_from(items: Vec<String>) -> Result<Self> {
        items.join(",").parse()
    }
}

impl From<CpuList> for String {
    fn from(list: CpuList) -> Self {
        list.spelling
    }
}

/// Indices into the namespace's placement handles, written like a list of CPUs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>", into = "String")]
pub struct PlacementList(CpuList);

impl PlacementList {
    pub(crate) fn indices(&self) -> Vec<u16> {
        self.0.cpus.iter().map(|&index| index.try_into().unwrap_or(u16::MAX)).collect()
    }
}

impl FromStr for PlacementList {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong =
            |_| Error::malformed(format!("{text:?} is not a list of handles; write it like 0,2-3"));
        text.parse().map(Self).map_err(wrong)
    }
}

impl TryFrom<Vec<String>> for PlacementList {
    type Error = Error;

    fn try_from(items: Vec<String>) -> Result<Self> {
        items.join(",").parse()
    }
}

impl From<PlacementList> for String {
    fn from(list: PlacementList) -> Self {
        list.0.into()
    }
}

/// Stores a duration as a number of seconds.
pub(crate) mod seconds {
    use super::*;

    pub fn serialize<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
        time.as_secs_f64().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}

/// Stores an optional duration as a number of seconds, or as null.
pub(crate) mod optional_seconds {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Seconds(#[serde(with = "seconds")] Duration);

    pub fn serialize<S: Serializer>(time: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        time.map(Seconds).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        Ok(Option::deserialize(from)?.map(|Seconds(time)| time))
    }
}
