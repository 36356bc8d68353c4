//! The keys that make up a case, whether they come from the target, a workload or a matrix.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vroom::{Result, profile::ProfileTarget};
use vroom_profile::{Node, keys_of};
use vroom_workload::{NetArgs, WorkloadArgs};

/// Every key that a matrix can vary.
pub type CaseKeys = (WorkloadArgs, EngineKey, ProfileTarget, NetArgs);

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EngineKey {
    /// What makes the load [default: native]
    pub engine: Engine,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    #[default]
    Native,
    Fio,
    IoUring,
    IoUringPolled,
    Libaio,
    Psync,
    IoUringUntuned,
    LibaioUntuned,
    Spdk,
}

impl Engine {
    pub fn name(self) -> String {
        spelling(&json!(self))
    }

    pub fn is_kernel(self) -> bool {
        !matches!(self, Self::Native | Self::Fio | Self::Spdk)
    }
}

/// Fails unless all keys of `section` are [`CaseKeys`].
pub fn check_case_keys(section: &Node) -> Result<()> {
    static KEYS: LazyLock<Vec<String>> = LazyLock::new(keys_of::<CaseKeys>);
    section.check_keys(&Vec::from_iter(KEYS.iter().map(String::as_str)))
}

/// A key's name, and its value in one spelling however it was written, as in a case's name.
pub fn parameter(key: &Node, value: &Node) -> Result<(String, String)> {
    let (name, parts) = (key.text()?, json!(key.with_value(value).read::<CaseKeys>()?));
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
