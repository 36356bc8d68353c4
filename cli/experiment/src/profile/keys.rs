//! The keys that make up a case, whether they come from the target, a workload or a matrix.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};
use vroom::{Result, profile::ProfileTarget, spec::Feature};
use vroom_profile::{Node, keys_of, parsed};
use vroom_results::{Engine, Share, WorkloadArgs};
use vroom_workload::NetArgs;

/// Every key that a matrix can vary.
pub type CaseKeys = (WorkloadArgs, EngineKey, ProfileTarget, FeatureKeys, RateKeys, NetArgs);

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RateKeys {
    /// A rate, as a share of the IOPS that rate_of has reached
    pub rate_share: Option<Share>,
    /// The earlier workload, or one of its cases, whose IOPS rate_share refers to
    pub rate_of: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FeatureKeys {
    /// The volatile write cache: on or off
    #[schemars(with = "String")]
    write_cache: Option<FeatureValue<{ Feature::WRITE_CACHE.0 }>>,
    /// A state from `vroomctl identify`
    #[schemars(with = "String")]
    power_state: Option<FeatureValue<{ Feature::POWER_STATE.0 }>>,
    /// Such as 70C
    #[schemars(with = "String")]
    temperature_threshold: Option<FeatureValue<{ Feature::TEMPERATURE_THRESHOLD.0 }>>,
}

/// A feature's value, as dword 11 of Set Features has it.
#[derive(Clone, Copy)]
struct FeatureValue<const ID: u8>(u32);

impl<const ID: u8> FeatureValue<ID> {
    fn setting(self) -> (Feature, u32) {
        (Feature(ID), self.0)
    }
}

impl<'de, const ID: u8> Deserialize<'de> for FeatureValue<ID> {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        parsed(value, &[], |text| Feature(ID).parse_value(text).map(Self))
    }
}

impl<const ID: u8> Serialize for FeatureValue<ID> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&Feature(ID).describe(self.0).replace(" °", ""))
    }
}

impl FeatureKeys {
    /// Returns `shared`, the profile-wide `features`, with the features in `self` added or
    /// overriding them.
    pub fn over(self, shared: &[(Feature, u32)]) -> Vec<(Feature, u32)> {
        let own = [
            self.write_cache.map(FeatureValue::setting),
            self.power_state.map(FeatureValue::setting),
            self.temperature_threshold.map(FeatureValue::setting),
        ];
        let own = || own.into_iter().flatten();
        let kept = shared.iter().filter(|(feature, _)| own().all(|(other, _)| other != *feature));
        kept.copied().chain(own()).collect()
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EngineKey {
    /// What makes the load [default: native]
    pub engine: Engine,
}

/// Fails unless all keys of `section` are [`CaseKeys`].
pub fn check_case_keys(section: &Node) -> Result<()> {
    static KEYS: LazyLock<Vec<String>> = LazyLock::new(keys_of::<CaseKeys>);
    section.check_keys(&Vec::from_iter(KEYS.iter().map(String::as_str)))
}

/// A key and its value in the canonical spelling, as a case's name has them.
pub fn parameter(key: &Node, value: &Node) -> Result<(String, String)> {
    let name = key.text()?;
    let parts = json!(key.with_value(value).read::<CaseKeys>()?);
    let value = parts.as_array().into_iter().flatten().find_map(|part| part.get(name));
    Ok((name.into(), spelling(value.expect("a key that was read is serialized"))))
}

fn spelling(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(spelling).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}
