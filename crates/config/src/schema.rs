//! This module generates the config's JSON Schema, for editors. `devplugd check` is stricter,
//! because it also knows the syntax of each value and finds conflicts between entries.

use std::collections::BTreeMap;

use devplug_sdk::{Description, Field, Kind, Shape, text};
use serde_json::{Map, Value, json};

use crate::keys::{self, Key, VERSION, ValueType};
use crate::options::{self, OptionKey};

/// Returns the schema. `backends` maps each backend's name to its description.
pub fn render(backends: &BTreeMap<String, Description>) -> Value {
    let common_keys = || properties(keys::BACKEND, None);
    let library_table =
        json!({ "type": "object", "properties": common_keys(), "required": ["library"] });
    let table = |description: &Description| {
        let specific = option_properties(&options::nest(&description.options));
        let strict = closed_object(common_keys().into_iter().chain(specific).collect());
        json!({ "if": { "required": ["library"], "not": strict }, "then": library_table, "else": strict })
    };
    let tables = Map::from_iter(
        backends.iter().map(|(name, description)| (name.clone(), table(description))),
    );

    let mut entry = closed_object(properties(keys::RESOURCE, None));
    entry["required"] = json!(["name", "backend"]);
    entry["properties"]["backend"]["examples"] = json!(Vec::from_iter(backends.keys()));
    let by_backend = backends.iter().map(|(name, description)| {
        let specific = keys::RESOURCE.iter().filter(|key| {
            matches!(
                key.value_type,
                ValueType::Selector
                    | ValueType::Options
                    | ValueType::AllowedOptions
                    | ValueType::HealthChecks
            )
        });
        json!({
            "if": { "properties": { "backend": { "const": name } }, "required": ["backend"] },
            "then": {
                "properties": properties(specific, Some(description)),
                "required": Vec::from_iter(description.match_required.as_ref().map(|_| "match")),
            },
        })
    });
    entry["allOf"] = by_backend.chain([json!(true)]).collect();
    let mut dra = closed_object(properties(keys::DRA, None));
    dra["required"] = json!(["driver"]);
    let mut metrics = closed_object(properties(keys::METRICS, None));
    metrics["required"] = json!(["listen"]);

    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "devplugd's config",
        "type": "object",
        "additionalProperties": false,
        "required": ["backend"],
        "properties": {
            "version": { "const": VERSION },
            "backend": { "type": "object", "minProperties": 1, "properties": tables, "additionalProperties": library_table },
            "resource": { "type": "array", "items": entry },
            "cluster": closed_object(properties(keys::CLUSTER, None)),
            "dra": dra,
            "metrics": metrics,
        },
    });
    let mut definitions = Map::new();
    extract_definitions(&mut schema, &mut definitions);
    schema["definitions"] = definitions.into();
    schema
}

/// Shortens the schema. Each `anyOf` from [`one_or_more`] contains its item's schema twice, so this
/// function moves that schema to `definitions` and refers to it.
fn extract_definitions(schema: &mut Value, definitions: &mut Map<String, Value>) {
    match schema {
        Value::Array(children) => {
            children.iter_mut().for_each(|item| extract_definitions(item, definitions))
        }
        Value::Object(children) => {
            children.values_mut().for_each(|item| extract_definitions(item, definitions))
        }
        _ => {}
    }
    let item = schema["anyOf"][0].clone();
    if !item.is_null() && item == schema["anyOf"][1]["items"] {
        let name = text::digest(&item.to_string());
        let reference = json!({ "$ref": format!("#/definitions/{name}") });
        schema["anyOf"] = one_or_more(&reference)["anyOf"].take();
        definitions.insert(name, item);
    }
}

/// Returns the schema of an object that allows only these properties.
fn closed_object(properties: Map<String, Value>) -> Value {
    json!({ "type": "object", "properties": properties, "additionalProperties": false })
}

/// Returns the schema of a list of `item`. Wherever the config takes a list, it also accepts a
/// single value.
fn one_or_more(item: &Value) -> Value {
    json!({ "anyOf": [item, { "type": "array", "items": item }] })
}

fn with_description(mut schema: Value, help: &str) -> Value {
    schema["description"] = json!(help);
    schema
}

fn properties<'a>(
    keys: impl IntoIterator<Item = &'a Key>,
    backend: Option<&Description>,
) -> Map<String, Value> {
    let property = |key: &Key| {
        let mut schema = with_description(key_schema(key.value_type, backend), key.help);
        // Each default is valid JSON as well as valid TOML.
        if let Some(Ok(default)) = key.default.map(serde_json::from_str) {
            schema["default"] = default;
        }
        (key.name.to_owned(), schema)
    };
    keys.into_iter().map(property).collect()
}

fn key_schema(value_type: ValueType, backend: Option<&Description>) -> Value {
    let path = kind_schema(Kind::Path);
    match (value_type, backend) {
        (ValueType::String | ValueType::Duration { .. }, _) => json!({ "type": "string" }),
        (ValueType::Path, _) => path,
        (ValueType::Paths, _) => one_or_more(&path),
        (ValueType::Boolean, _) => kind_schema(Kind::Boolean),
        (ValueType::BooleanOrString, _) => json!({ "type": ["boolean", "string"] }),
        (ValueType::Count { max: None }, _) => json!({ "type": "integer", "minimum": 1 }),
        (ValueType::Count { max: Some(max) }, _) => {
            json!({ "type": "integer", "minimum": 1, "maximum": max })
        }
        (ValueType::Choice(choices), _) => json!({ "enum": choices }),
        (ValueType::PathMappings { extra_key, is_boolean }, _) => {
            let extra_schema =
                kind_schema(if is_boolean { Kind::Boolean } else { Kind::Permissions });
            let keys =
                [("host_path", &path), ("container_path", &path), (extra_key, &extra_schema)];
            let mut table =
                closed_object(keys.into_iter().map(|(k, v)| (k.to_owned(), v.clone())).collect());
            table["required"] = json!(["host_path"]);
            one_or_more(&json!({ "anyOf": [path, table] }))
        }
        (ValueType::EnvironmentVariables, _) => {
            json!({ "type": "object", "additionalProperties": kind_schema(Kind::String) })
        }
        (ValueType::Address, _) => json!({ "type": ["string", "integer"] }),
        (
            ValueType::Selector
            | ValueType::Options
            | ValueType::AllowedOptions
            | ValueType::HealthChecks,
            None,
        ) => json!({}),
        (ValueType::Selector, Some(description)) => {
            one_or_more(&selector_schema(&description.attributes))
        }
        (ValueType::Options, Some(description)) => {
            closed_object(option_properties(&options::nest(&description.resource_options)))
        }
        (ValueType::AllowedOptions, Some(description)) => {
            let fields = options::for_claims(description).into_iter();
            let lists = Vec::from_iter(fields.map(|field| Field { shape: Shape::List, ..field }));
            closed_object(option_properties(&options::nest(&lists)))
        }
        (ValueType::HealthChecks, Some(description)) => {
            let checks = description
                .checks
                .iter()
                .map(|item| json!({ "const": item.name, "description": item.help }));
            one_or_more(&json!({ "anyOf": Value::from_iter(checks.chain([json!(false)])) }))
        }
    }
}

fn kind_schema(kind: Kind) -> Value {
    match kind {
        Kind::Boolean => json!({ "type": "boolean" }),
        Kind::Integer => json!({ "type": "integer" }),
        Kind::Path => json!({ "type": "string", "pattern": "^/" }),
        Kind::Permissions => json!({ "type": "string", "pattern": "^[rwm]+$" }),
        _ => json!({ "type": ["string", "number", "boolean"] }),
    }
}

fn option_properties(keys: &[OptionKey]) -> Map<String, Value> {
    keys.iter().map(|key| (key.name.clone(), option_schema(key))).collect()
}

fn option_schema(key: &OptionKey) -> Value {
    let field = &key.field;
    let item = if let Some(inner) = &key.inner {
        let mut table = closed_object(option_properties(inner));
        table["required"] = json!(field.choices);
        match key.sole_required_key() {
            Some(sole) => json!({ "anyOf": [table, option_schema(sole)] }),
            None => table,
        }
    } else if field.choices.is_empty() {
        kind_schema(field.kind)
    } else {
        json!({ "enum": field.choices })
    };
    let nest = |inner: Value, _: &Kind| json!({ "type": "object", "additionalProperties": inner });
    let schema = match &field.shape {
        Shape::One => item,
        Shape::List => one_or_more(&item),
        Shape::Table(keys) => keys.iter().fold(item, nest),
    };
    with_description(schema, &field.help)
}

fn selector_schema(attributes: &[Field]) -> Value {
    let (mut named, mut prefixed) = (Map::new(), Map::new());
    for field in attributes {
        let pattern = match field.kind {
            Kind::Boolean => kind_schema(Kind::Boolean),
            _ if field.choices.is_empty() => kind_schema(Kind::String),
            _ => {
                json!({ "anyOf": [{ "enum": field.choices }, { "type": "string", "pattern": "[*?\\[]" }] })
            }
        };
        let patterns = one_or_more(&pattern);
        match field.name.strip_suffix(".*") {
            // TOML reads `property.ID` as a table within a table, and `"property.ID"` as one key.
            Some(prefix) => {
                let table = json!({ "type": "object", "additionalProperties": patterns });
                named.insert(prefix.to_owned(), with_description(table, &field.help));
                prefixed.insert(format!("^{prefix}\\."), patterns)
            }
            None => named.insert(field.name.clone(), with_description(patterns, &field.help)),
        };
    }
    let mut table = closed_object(named);
    (table["patternProperties"], table["minProperties"]) = (prefixed.into(), json!(1));
    table
}
