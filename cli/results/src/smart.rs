//! The SMART log, as results keep it.

use std::{borrow::Cow, collections::BTreeMap, fmt, ops::Range};

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{MapAccess, Visitor},
};
use vroom_spec::SmartLog;

/// The SMART log, by the keys of `nvme smart-log`.
// Each repeat has two logs for each drive, and loading a history reads millions of logs. Allocating
// a string for each key would take a third of the loading time, so all keys share one string.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(with = "BTreeMap<String, u128>", inline)]
pub struct Smart {
    keys: String,
    /// Each value, with the byte range of its key in `keys`.
    values: Vec<(Range<usize>, u128)>,
}

impl Smart {
    pub fn get(&self, key: &str) -> Option<&u128> {
        self.entries().find(|(known, _)| *known == key).map(|(_, value)| value)
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    fn entries(&self) -> impl Iterator<Item = (&str, &u128)> {
        self.values.iter().map(|(place, value)| (&self.keys[place.clone()], value))
    }

    fn push(&mut self, key: &str, value: u128) {
        let start = self.keys.len();
        self.keys += key;
        self.values.push((start..self.keys.len(), value));
    }
}

pub fn smart(log: &SmartLog) -> Smart {
    // Sort the keys, because saved files have them in alphabetical order.
    BTreeMap::from_iter(log.values()).into_iter().collect()
}

impl FromIterator<(String, u128)> for Smart {
    fn from_iter<T: IntoIterator<Item = (String, u128)>>(entries: T) -> Self {
        let mut smart = Self::default();
        entries.into_iter().for_each(|(key, value)| smart.push(&key, value));
        smart
    }
}

impl Serialize for Smart {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.entries())
    }
}

impl<'de> Deserialize<'de> for Smart {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(SmartVisitor)
    }
}

struct SmartVisitor;

impl<'de> Visitor<'de> for SmartVisitor {
    type Value = Smart;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a SMART log")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Smart, A::Error> {
        /// The number of keys in a typical SMART log, used to reserve capacity.
        const USUAL_KEYS: usize = 24;
        const USUAL_KEY_BYTES: usize = 20;

        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        let mut smart = Smart {
            keys: String::with_capacity(USUAL_KEYS * USUAL_KEY_BYTES),
            values: Vec::with_capacity(USUAL_KEYS),
        };
        while let Some((Key(key), value)) = map.next_entry()? {
            smart.push(&key, value);
        }
        Ok(smart)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_keeps_unknown_keys_and_all_128_bits() {
        let text = format!(r#"{{"a\"b":1,"media_errors":{}}}"#, u128::MAX - 1);
        let log: Smart = serde_json::from_str(&text).unwrap();
        assert_eq!(log.get("media_errors"), Some(&(u128::MAX - 1)));
        assert_eq!(log.get("media"), None);
        assert_eq!(serde_json::to_string(&log).unwrap(), text);
    }
}
