//! A profile's `target` section: reading it, writing it, and its schema.
//!
//! The reader, the writer and the schema all iterate over [`TargetOption::ALL`], so no option is
//! named in this module.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor},
    ser::SerializeMap,
};
use serde_json::{Map, json};
use vroom_profile::parsed;

use super::{Node, ProfileTarget, TargetOption};
use crate::{BackendKind, Choice, DeviceName, Result};

impl ProfileTarget {
    /// The default options for devices that the user gives without a profile. Unlike a profile's
    /// options, these let `auto` choose the kernel backend.
    pub fn without_profile() -> Self {
        Self { may_use_kernel: true, ..Self::default() }
    }

    /// The `target` section of a profile.
    pub fn of(profile: &Node) -> Result<Self> {
        Ok(profile.get("target").map(Node::read).transpose()?.unwrap_or_default())
    }

    /// Whether these options explicitly select the kernel backend.
    pub fn is_kernel(&self) -> bool {
        self.backend == Choice::Exactly(BackendKind::Kernel)
    }
}

impl<'de> Deserialize<'de> for ProfileTarget {
    fn deserialize<D: Deserializer<'de>>(section: D) -> Result<Self, D::Error> {
        section.deserialize_struct("ProfileTarget", Self::SECTION_KEYS, SectionVisitor)
    }
}

struct SectionVisitor;

impl<'de> Visitor<'de> for SectionVisitor {
    type Value = ProfileTarget;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of target options")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut section: A) -> Result<ProfileTarget, A::Error> {
        let mut target = ProfileTarget::default();
        while let Some(key) = section.next_key::<String>()? {
            if let Some(option) = TargetOption::with_key(&key) {
                section.next_value_seed(SetOption { option, target: &mut target })?;
            } else if key == "device" {
                let devices: Vec<Device> = section.next_value()?;
                target.devices = devices.into_iter().map(|Device(name)| name).collect();
            } else {
                // Skip this key. The profile's reader has already refused unknown keys.
                section.next_value::<IgnoredAny>()?;
            }
        }
        Ok(target)
    }
}

/// Reads the value of `option` into `target`.
struct SetOption<'a> {
    option: &'static TargetOption,
    target: &'a mut ProfileTarget,
}

impl<'de> DeserializeSeed<'de> for SetOption<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        parsed(value, self.option.words, |text| self.option.set(self.target, text))
    }
}

struct Device(DeviceName);

impl<'de> Deserialize<'de> for Device {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        parsed(value, &["emu"], DeviceName::from_str).map(Self)
    }
}

impl Serialize for ProfileTarget {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut section = serializer.serialize_map(None)?;
        let devices: Vec<_> = self.devices.iter().map(ToString::to_string).collect();
        section.serialize_entry("device", &devices)?;
        for option in TargetOption::ALL {
            if let Some(text) = option.get(self) {
                section.serialize_entry(option.key, &text)?;
            }
        }
        section.end()
    }
}

impl JsonSchema for ProfileTarget {
    fn schema_name() -> Cow<'static, str> {
        "ProfileTarget".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let devices = json!({
            "description": "PCI addresses, nodes such as /dev/nvme0n1, or emu.",
            "type": "array",
            "items": {"type": "string"},
        });
        let mut properties = Map::from_iter([("device".into(), devices)]);
        for option in TargetOption::ALL {
            let description = format!("{}.", option.help);
            let schema =
                json!({"description": description, "type": "string", "examples": option.words});
            properties.insert(option.key.into(), schema);
        }
        json_schema!({
            "description": "A profile's devices, and the way to reach them.",
            "type": "object",
            "properties": properties,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_of_every_option_is_read_and_written_back() {
        for option in TargetOption::ALL {
            for word in option.words {
                let mut target = ProfileTarget::default();
                option.set(&mut target, word).unwrap();
                assert_eq!(serde_json::to_value(&target).unwrap()[option.key], *word);
            }
        }
    }

    #[test]
    fn an_open_drive_reports_what_auto_chose() {
        let drive = crate::Drive::open(&"emu".parse().unwrap()).unwrap();
        let chosen = |key| TargetOption::with_key(key).unwrap().chosen(&drive, 4096);
        assert_eq!(chosen("completion").as_deref(), Some("poll"));
        assert_eq!(chosen("data_pointer").as_deref(), Some("prp"));
        assert_eq!(chosen("pi_mode"), None);
    }
}
