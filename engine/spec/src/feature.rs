//! Features by name, with their values as people write them.

use std::{fmt, str::FromStr};

use vroom_base::{Problem, units::parse_number};

const KELVIN_AT_ZERO: i32 = 273;

/// A feature's ID. The common ones parse from, and display as, names such as `write-cache`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feature(pub u8);

impl Feature {
    /// Power Management.
    pub const POWER_STATE: Self = Self(0x02);
    /// The upper threshold of the composite temperature.
    pub const TEMPERATURE_THRESHOLD: Self = Self(0x04);
    /// Volatile Write Cache.
    pub const WRITE_CACHE: Self = Self(0x06);
    /// Number of Queues.
    pub const QUEUE_COUNT: Self = Self(0x07);
    /// Asynchronous Event Configuration.
    pub const EVENT_CONFIGURATION: Self = Self(0x0b);
    /// Autonomous Power State Transition.
    pub const APST: Self = Self(0x0c);
    /// Host Memory Buffer.
    pub const HOST_MEMORY: Self = Self(0x0d);
    /// Timestamp.
    pub const TIMESTAMP: Self = Self(0x0e);
    /// Host Behavior Support.
    pub const HOST_BEHAVIOR: Self = Self(0x16);

    /// The common ones, which have names and are just a value.
    pub const NAMED: [(Self, &str); 4] = [
        (Self::WRITE_CACHE, "write-cache"),
        (Self::POWER_STATE, "power-state"),
        (Self::TEMPERATURE_THRESHOLD, "temperature-threshold"),
        (Self::QUEUE_COUNT, "queue-count"),
    ];

    /// Those that have names, and come with a data structure.
    const NAMED_WITH_DATA: [(Self, &str); 3] =
        [(Self::APST, "apst"), (Self::HOST_MEMORY, "host-memory"), (Self::TIMESTAMP, "timestamp")];

    fn names() -> impl Iterator<Item = (Self, &'static str)> {
        Self::NAMED.into_iter().chain(Self::NAMED_WITH_DATA)
    }

    /// Whether its ID is a vendor's, so that its dwords and the size of its data are unknown.
    pub fn is_vendor_specific(self) -> bool {
        self.0 >= 0xc0
    }

    /// Whether each namespace has a value of its own.
    pub fn is_per_namespace(self) -> bool {
        matches!(self.0, 0x03 | 0x05 | 0x82..=0x84)
    }

    /// The specification's abbreviation for the field that [`describe`](Self::describe) shows.
    pub fn abbreviation(self) -> Option<&'static str> {
        Some(match self {
            Self::WRITE_CACHE => "WCE",
            Self::POWER_STATE => "PS",
            Self::TEMPERATURE_THRESHOLD => "TMPTH",
            Self::QUEUE_COUNT => "NSQA, NCQA",
            Self::APST => "APSTE",
            Self::HOST_MEMORY => "EHM",
            _ => return None,
        })
    }

    /// Whether setting it is known to leave the drive's data as it is, and as reachable.
    pub fn is_harmless(self) -> bool {
        // Not Error Recovery, which can make unwritten blocks fail to read, nor Write Atomicity, nor
        // Event Configuration, by which the kernel hears that a namespace has changed.
        matches!(self.0, 0x01 | 0x02 | 0x04 | 0x06..=0x09 | 0x0c | 0x0e | 0x10 | 0x11)
    }

    /// Whether a profile can set it. Nobody else uses the drive then, and the old value comes back.
    pub fn suits_a_profile(self) -> bool {
        self.is_harmless() && self != Self::QUEUE_COUNT || matches!(self.0, 0x05 | 0x0a | 0x0b)
    }

    /// Whether a setting on a bound drive holds until `unbind`, without being saved in the drive.
    pub fn is_kept_until_unbind(self) -> bool {
        [Self::WRITE_CACHE, Self::POWER_STATE, Self::TEMPERATURE_THRESHOLD].contains(&self)
    }

    /// The size of the data structure that comes with it, if the specification gives it one.
    pub fn data_bytes(self) -> Option<usize> {
        Some(match self.0 {
            0x0e => 8,
            0x81 => 16,
            0x0c => 256,
            0x13 | 0x16 => 512,
            0x03 | 0x0d | 0x7d..=0x7f => 4096,
            _ => return None,
        })
    }

    /// The bits of dword 11 that say which of its several values is meant: a sensor and a threshold.
    pub fn selector(self, value: u32) -> u32 {
        if self == Self::TEMPERATURE_THRESHOLD { value & 0x3f << 16 } else { 0 }
    }

    /// Turns `on`, `70C`, `343K`, a count or a plain number into dword 11. Hexadecimal is always raw.
    pub fn parse_value(self, text: &str) -> Result<u32, Problem> {
        let lower = text.trim().to_lowercase();
        let within =
            |text: &str, most: u32| text.trim().parse().ok().filter(|&value: &u32| value <= most);
        let (value, hint) = match self {
            _ if lower.starts_with("0x") => return parse_number(&lower),
            Self::WRITE_CACHE | Self::APST => {
                let value = match lower.as_str() {
                    "on" | "true" | "yes" | "1" => Some(1),
                    "off" | "false" | "no" | "0" => Some(0),
                    _ => None,
                };
                (value, "on or off")
            }
            Self::POWER_STATE => (within(&lower, 31), "a state from `vroomctl identify`"),
            Self::TEMPERATURE_THRESHOLD => {
                let celsius = lower
                    .strip_suffix('c')
                    .and_then(|text| within(text.trim_end_matches('°'), 1000));
                let kelvin = lower.strip_suffix('k').and_then(|text| within(text, 0xffff));
                (
                    celsius.map(|degrees| degrees + KELVIN_AT_ZERO as u32).or(kelvin),
                    "a unit, as in 70C or 343K",
                )
            }
            Self::QUEUE_COUNT => {
                let from_zero = within(&lower, 0xffff).and_then(|pairs| pairs.checked_sub(1));
                (from_zero.map(|count| count << 16 | count), "1 to 65535")
            }
            _ => return parse_number(&lower),
        };
        value.ok_or_else(|| Problem::from(format!("{text:?} is no value for {self}; give {hint}")))
    }

    /// Dword 0 of Get Features, in words.
    pub fn describe(self, value: u32) -> String {
        match self {
            Self::WRITE_CACHE | Self::APST | Self::HOST_MEMORY => {
                if value & 1 == 1 { "on" } else { "off" }.into()
            }
            Self::POWER_STATE => (value & 0x1f).to_string(),
            Self::TEMPERATURE_THRESHOLD => celsius(value as u16),
            Self::QUEUE_COUNT => {
                format!(
                    "{} submission and {} completion queues",
                    (value & 0xffff) + 1,
                    (value >> 16) + 1
                )
            }
            _ => format!("{value:#010x}"),
        }
    }
}

/// Shows kelvins as `70 °C`.
pub fn celsius(kelvin: u16) -> String {
    format!("{} °C", i32::from(kelvin) - KELVIN_AT_ZERO)
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::names().find(|(feature, _)| feature == self) {
            Some((_, name)) => f.write_str(name),
            None => write!(f, "feature {:#04x}", self.0),
        }
    }
}

impl FromStr for Feature {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let spelt = text.trim().to_lowercase().replace('_', "-");
        let named = Self::names().find(|(_, name)| *name == spelt).map(|(feature, _)| feature);
        named.or(parse_number(text).ok().map(Self)).ok_or_else(|| {
            let names = Self::names().map(|(_, name)| name).collect::<Vec<_>>().join(", ");
            Problem::from(format!("{text:?} is not a feature; use {names}, or a number up to 0xff"))
        })
    }
}
