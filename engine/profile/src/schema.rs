//! A JSON Schema for editors. It starts from the derived schema, and relaxes it to accept all that
//! `Node::read` accepts.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde_json::{Map, Value, json};

use crate::typed::MapOr;

/// The JSON Schema for editors that describes the YAML which can be read as a `T`.
pub fn editor_schema<T: JsonSchema>() -> Value {
    relaxed(&derived::<T>())
}

/// The keys that `T` accepts. `T` is a struct or a tuple of structs.
pub fn keys_of<T: JsonSchema>() -> Vec<String> {
    properties(&derived::<T>()).into_iter().map(|(key, _)| key).collect()
}

/// The schema of a map that has the keys of `T`, each with a list of values. Use this function in a
/// `schema_with` attribute.
pub fn matrix_schema<T: JsonSchema>(_: &mut SchemaGenerator) -> Schema {
    let as_list = |(key, value): (String, Value)| {
        let mut list = json!({"items": value});
        copy("description", &value, &mut list);
        (key, list)
    };
    let lists: Map<_, _> = properties(&derived::<T>()).into_iter().map(as_list).collect();
    json_schema!({"properties": lists})
}

impl<M: JsonSchema, S: JsonSchema> JsonSchema for MapOr<M, S> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}_or_{}", M::schema_name(), S::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [generator.subschema_for::<M>(), generator.subschema_for::<S>()]})
    }
}

fn derived<T: JsonSchema>() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

fn list<'a>(schema: &'a Value, key: &str) -> &'a [Value] {
    schema[key].as_array().map_or(&[], Vec::as_slice)
}

fn copy(key: &str, from: &Value, to: &mut Value) {
    if let Some(value) = from.get(key) {
        to[key] = value.clone();
    }
}

fn properties(schema: &Value) -> Map<String, Value> {
    let own = schema["properties"].as_object().cloned().unwrap_or_default();
    own.into_iter().chain(list(schema, "prefixItems").iter().flat_map(properties)).collect()
}

/// The words that an enum accepts. The schema suggests these words but does not enforce them,
/// because it could not list them in every letter case.
fn words(schema: &Value) -> Vec<Value> {
    let own = [list(schema, "enum"), list(schema, "examples")].concat().into_iter();
    let variants = list(schema, "oneOf").iter().flat_map(words);
    own.chain(schema.get("const").cloned()).chain(variants).filter(Value::is_string).collect()
}

fn relaxed(schema: &Value) -> Value {
    let forms = list(schema, "anyOf").iter().filter(|form| form["type"] != "null");
    let mut forms: Vec<_> = forms.map(relaxed).collect();
    let keys: Map<_, _> =
        properties(schema).into_iter().map(|(key, schema)| (key, relaxed(&schema))).collect();
    let mut result = if forms.len() == 1 {
        forms.remove(0)
    } else if !forms.is_empty() {
        json!({"anyOf": forms})
    } else if !keys.is_empty() {
        json!({
            "type": "object",
            "properties": keys,
            "patternProperties": {"^x-": {}},
            "additionalProperties": false,
        })
    } else if let Some(value) = schema.get("additionalProperties") {
        json!({"type": "object", "additionalProperties": relaxed(value)})
    } else if let Some(item) = schema.get("items").map(relaxed) {
        json!({"anyOf": [item, {"type": "array", "items": item}]})
    } else {
        json!({"type": ["string", "number", "boolean"]})
    };
    if !words(schema).is_empty() {
        result["examples"] = words(schema).into();
    }
    for key in ["$schema", "title", "description", "required"] {
        copy(key, schema, &mut result);
    }
    result
}
