//! The config's JSON Schema, for editors. `check` knows more: the forms of values, and clashes.

use std::collections::BTreeMap;

use devplug_sdk::{Description, Field, Kind, Shape, text};
use serde_json::{Map, Value, json};

use crate::keys::{self, Form, Key, VERSION};

/// `backends` are by name.
pub fn render(backends: &BTreeMap<String, Description>) -> Value {
    let core = || properties(keys::BACKEND, None);
    let vendors = json!({ "type": "object", "properties": core(), "required": ["library"] });
    let table = |known: &Description| {
        let own = known.options.iter().map(|field| (field.name.clone(), option(field)));
        let strict = closed(core().into_iter().chain(own).collect());
        json!({ "if": { "required": ["library"], "not": strict }, "then": vendors, "else": strict })
    };
    let tables = Map::from_iter(backends.iter().map(|(name, known)| (name.clone(), table(known))));

    let mut entry = closed(properties(keys::RESOURCE, None));
    entry["required"] = json!(["name", "backend"]);
    entry["properties"]["backend"]["examples"] = json!(Vec::from_iter(backends.keys()));
    let by_backend = backends.iter().map(|(name, known)| {
        let own = keys::RESOURCE
            .iter()
            .filter(|key| matches!(key.form, Form::Selector | Form::Options | Form::Checks));
        json!({
            "if": { "properties": { "backend": { "const": name } }, "required": ["backend"] },
            "then": {
                "properties": properties(own, Some(known)),
                "required": Vec::from_iter(known.match_required.as_ref().map(|_| "match")),
            },
        })
    });
    entry["allOf"] = by_backend.chain([json!(true)]).collect();
    let mut dra = closed(properties(keys::DRA, None));
    dra["required"] = json!(["driver"]);
    let mut metrics = closed(properties(keys::METRICS, None));
    metrics["required"] = json!(["listen"]);

    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "devplugd's config",
        "type": "object",
        "additionalProperties": false,
        "required": ["backend"],
        "properties": {
            "version": { "const": VERSION },
            "backend": { "type": "object", "minProperties": 1, "properties": tables, "additionalProperties": vendors },
            "resource": { "type": "array", "items": entry },
            "dra": dra,
            "metrics": metrics,
        },
    });
    let mut definitions = Map::new();
    share(&mut schema, &mut definitions);
    schema["definitions"] = definitions.into();
    schema
}

/// Moves each alternative of an `anyOf` that is spelled out again as a list's item to `definitions`.
fn share(schema: &mut Value, definitions: &mut Map<String, Value>) {
    match schema {
        Value::Array(all) => all.iter_mut().for_each(|one| share(one, definitions)),
        Value::Object(all) => all.values_mut().for_each(|one| share(one, definitions)),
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

fn closed(properties: Map<String, Value>) -> Value {
    json!({ "type": "object", "properties": properties, "additionalProperties": false })
}

/// Wherever the config takes a list, one value will do.
fn one_or_more(item: &Value) -> Value {
    json!({ "anyOf": [item, { "type": "array", "items": item }] })
}

fn described(mut schema: Value, help: &str) -> Value {
    schema["description"] = json!(help);
    schema
}

fn properties<'a>(
    keys: impl IntoIterator<Item = &'a Key>,
    backend: Option<&Description>,
) -> Map<String, Value> {
    let property = |key: &Key| {
        let mut schema = described(form(key.form, backend), key.help);
        // Each is JSON as well as TOML.
        if let Some(Ok(default)) = key.default.map(serde_json::from_str) {
            schema["default"] = default;
        }
        (key.name.to_owned(), schema)
    };
    keys.into_iter().map(property).collect()
}

fn form(form: Form, backend: Option<&Description>) -> Value {
    let path = value(Kind::Path);
    match (form, backend) {
        (Form::Text | Form::Duration(_), _) => json!({ "type": "string" }),
        (Form::Path, _) => path,
        (Form::Paths, _) => one_or_more(&path),
        (Form::Flag, _) => value(Kind::Boolean),
        (Form::FlagOrText, _) => json!({ "type": ["boolean", "string"] }),
        (Form::Count(None), _) => json!({ "type": "integer", "minimum": 1 }),
        (Form::Count(Some(max)), _) => json!({ "type": "integer", "minimum": 1, "maximum": max }),
        (Form::Choice(choices), _) => json!({ "enum": choices }),
        (Form::Mappings(extra, is_flag), _) => {
            let more = value(if is_flag { Kind::Boolean } else { Kind::Permissions });
            let keys = [("host_path", &path), ("container_path", &path), (extra, &more)];
            let mut table =
                closed(keys.into_iter().map(|(k, v)| (k.to_owned(), v.clone())).collect());
            table["required"] = json!(["host_path"]);
            one_or_more(&json!({ "anyOf": [path, table] }))
        }
        (Form::Variables, _) => {
            json!({ "type": "object", "additionalProperties": value(Kind::String) })
        }
        (Form::Address, _) => json!({ "type": ["string", "integer"] }),
        (Form::Selector | Form::Options | Form::Checks, None) => json!({}),
        (Form::Selector, Some(known)) => one_or_more(&selector(&known.attributes)),
        (Form::Options, Some(known)) => closed(
            known.resource_options.iter().map(|one| (one.name.clone(), option(one))).collect(),
        ),
        (Form::Checks, Some(known)) => {
            let checks = known
                .checks
                .iter()
                .map(|one| json!({ "const": one.name, "description": one.help }));
            one_or_more(&json!({ "anyOf": Value::from_iter(checks.chain([json!(false)])) }))
        }
    }
}

fn value(kind: Kind) -> Value {
    match kind {
        Kind::Boolean => json!({ "type": "boolean" }),
        Kind::Integer => json!({ "type": "integer" }),
        Kind::Path => json!({ "type": "string", "pattern": "^/" }),
        Kind::Permissions => json!({ "type": "string", "pattern": "^[rwm]+$" }),
        _ => json!({ "type": ["string", "number", "boolean"] }),
    }
}

fn option(field: &Field) -> Value {
    let one =
        if field.choices.is_empty() { value(field.kind) } else { json!({ "enum": field.choices }) };
    let nest = |inner: Value, _: &Kind| json!({ "type": "object", "additionalProperties": inner });
    let whole = match &field.shape {
        Shape::One => one,
        Shape::List => one_or_more(&one),
        Shape::Table(keys) => keys.iter().fold(one, nest),
    };
    described(whole, &field.help)
}

fn selector(attributes: &[Field]) -> Value {
    let (mut named, mut families) = (Map::new(), Map::new());
    for field in attributes {
        let pattern = match field.kind {
            Kind::Boolean => value(Kind::Boolean),
            _ if field.choices.is_empty() => value(Kind::String),
            _ => {
                json!({ "anyOf": [{ "enum": field.choices }, { "type": "string", "pattern": "[*?\\[]" }] })
            }
        };
        let patterns = one_or_more(&pattern);
        match field.name.strip_suffix(".*") {
            // TOML reads `property.ID` as a table within a table, and `"property.ID"` as one key.
            Some(family) => {
                let table = json!({ "type": "object", "additionalProperties": patterns });
                named.insert(family.to_owned(), described(table, &field.help));
                families.insert(format!("^{family}\\."), patterns)
            }
            None => named.insert(field.name.clone(), described(patterns, &field.help)),
        };
    }
    let mut table = closed(named);
    (table["patternProperties"], table["minProperties"]) = (families.into(), json!(1));
    table
}
