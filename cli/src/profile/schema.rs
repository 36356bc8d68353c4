//! A JSON Schema of profiles, for editors. It is made from the lists that the parser checks against.

use serde_json::{Map, Value, json};
use vroom::profile::{self, ProfileTarget};

use super::{expect, keys, plan, preparation, steady};
use crate::workload::RateProcess;

fn object(keys: &[&str], schema_of: impl Fn(&str) -> Value) -> Value {
    let properties: Map<_, _> = keys.iter().map(|&key| (key.to_owned(), schema_of(key))).collect();
    json!({"type": "object", "properties": properties, "patternProperties": {"^x-": {}}, "additionalProperties": false})
}

fn one_or_more(item: Value) -> Value {
    json!({"anyOf": [item, {"type": "array", "items": item}]})
}

fn schema_of(key: &str) -> Value {
    let scalar = json!({"type": ["string", "number", "boolean"]});
    let suggesting = |words: &[&str]| json!({"type": ["string", "number"], "examples": words});
    match key {
        "target" => object(ProfileTarget::KEYS, schema_of),
        "matrix" => object(&keys::case_keys(), |key| one_or_more(schema_of(key))),
        "workloads" => {
            one_or_more(object(&[plan::WORKLOAD_ONLY_KEYS, &keys::case_keys()].concat(), schema_of))
        }
        "expect" => object(&expect::keys(), schema_of),
        "total" => object(&expect::group_keys(), schema_of),
        "read" | "write" => object(expect::LIMIT_KEYS, schema_of),
        "rate_process" => suggesting(&RateProcess::NAMES),
        "prepare" => {
            json!({"anyOf": [one_or_more(suggesting(preparation::STEPS)), object(&[preparation::STEPS, &["when"]].concat(), schema_of)]})
        }
        "steady_state" => json!({"anyOf": [scalar, object(steady::KEYS, schema_of)]}),
        "track" => one_or_more(object(&keys::case_keys(), schema_of)),
        "features" => json!({"type": "object", "additionalProperties": scalar}),
        "device" | "cpus" | "iotlb" => one_or_more(scalar),
        "rw" => suggesting(keys::PATTERNS),
        "engine" => suggesting(&keys::Engine::NAMES),
        "backend" => suggesting(&["auto", "phys", "vfio", "iommufd"]),
        "page_size" => suggesting(&["auto", "4k", "2m", "1g"]),
        "protection" => suggesting(&["static", "strict", "deferred", "ring"]),
        "when" => suggesting(&["once", "each_case"]),
        _ => scalar,
    }
}

pub fn profile_schema() -> Value {
    let mut schema = object(profile::KEYS, schema_of);
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "vroom profile".into();
    schema["required"] = json!(["version"]);
    schema
}
