//! This module generates the config reference, `docs/config-reference.md`.

use std::collections::BTreeMap;

use devplug_sdk::{Description, Field, Kind, Shape};

use crate::keys::{self, Key, ValueType};

/// Returns the reference as Markdown. `backends` maps each backend's name to its description.
pub fn render(backends: &BTreeMap<String, Description>) -> String {
    let mut sections = vec![
        "# Config reference".to_owned(),
        "This page lists every key of the config. [Writing a config](configuration.md) shows how \
         the keys work together, and the\n\
         [glossary](glossary.md) defines the terms. Wherever a key takes a list, you can also give \
         a single value.\n\n\
         The command `devplugd schema --markdown` generates this page."
            .to_owned(),
    ];
    for (title, introduction, keys) in [
        (
            "[backend.NAME]",
            "This table turns on a backend, which finds one family of hardware. Every backend \
             accepts the keys below, in addition to\n\
             its own options.",
            keys::BACKEND,
        ),
        (
            "[[resource]]",
            "Each of these tables is an entry, which selects devices of one backend and puts them \
             in a resource that pods can ask\n\
             for. Entries that have the same name form one resource.",
            keys::RESOURCE,
        ),
        (
            "[cluster]",
            "This table lets the daemon use the API server. With no keys, it turns on all \
             [reports to the cluster](cluster.md).",
            keys::CLUSTER,
        ),
        (
            "[dra]",
            "This table sets up the driver for Dynamic Resource Allocation (DRA). An entry with \
             `via = \"dra\"` needs it.",
            keys::DRA,
        ),
        ("[metrics]", "This table turns on the Prometheus metrics endpoint.", keys::METRICS),
    ] {
        sections.push(format!("## `{title}`"));
        sections.push(introduction.to_owned());
        sections.extend(table(["Key", "Type", "Default", "Meaning"], keys.iter().map(key_row)));
    }
    for (name, description) in backends {
        sections.push(format!("## Backend `{name}`"));
        let backend_heading = format!("Option in `[backend.{name}]`");
        for (heading, fields) in [
            (&*backend_heading, &description.options),
            ("Option in an entry's `options`", &description.resource_options),
            ("Attribute", &description.attributes),
        ] {
            sections.extend(table([heading, "Type", "Meaning"], fields.iter().map(field_row)));
        }
        let checks = description.checks.iter().map(|check| [code(&check.name), check.help.clone()]);
        sections.extend(table(["Health check", "Meaning"], checks));
        let defaults = description.default_resources.iter().map(|default| {
            let matches =
                default.matches.iter().map(|(key, value)| code(&format!("{key} = {value}")));
            [code(&default.name), Vec::from_iter(matches).join(", ")]
        });
        sections.extend(table(["Default resource", "Match"], defaults));
    }
    sections.join("\n\n")
}

/// Returns a Markdown table, or `None` if there are no rows.
fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Option<String> {
    let cell = |text: String| text.replace('|', "\\|").replace(char::is_control, " ");
    let rows = Vec::from_iter(rows.map(|row| format!("| {} |", row.map(cell).join(" | "))));
    let head = format!("| {} |\n{}|", header.join(" | "), "|---".repeat(N));
    (!rows.is_empty()).then(|| format!("{head}\n{}", rows.join("\n")))
}

fn code(text: &str) -> String {
    format!("`{text}`")
}

fn choices(values: &[impl AsRef<str>]) -> String {
    Vec::from_iter(values.iter().map(|choice| code(choice.as_ref()))).join(", ")
}

fn key_row(key: &Key) -> [String; 4] {
    let value_type = match key.value_type {
        ValueType::Duration { min } => format!("duration, {min} to 24h"),
        ValueType::Count { max } => {
            max.map_or("integer, 1 or more".to_owned(), |max| format!("integer, 1 to {max}"))
        }
        ValueType::Choice(values) => choices(values),
        ValueType::PathMappings { extra_key, .. } => format!(
            "list of paths, or of tables with {}",
            choices(&["host_path", "container_path", extra_key])
        ),
        ValueType::String => "string".to_owned(),
        ValueType::Path => "path".to_owned(),
        ValueType::Paths => "list of paths".to_owned(),
        ValueType::Boolean => "boolean".to_owned(),
        ValueType::BooleanOrString => "boolean or string".to_owned(),
        ValueType::EnvironmentVariables | ValueType::Options => "table".to_owned(),
        ValueType::AllowedOptions => "table of lists".to_owned(),
        ValueType::Address => "address".to_owned(),
        ValueType::Selector => "list of tables of attributes".to_owned(),
        ValueType::HealthChecks => "list of health checks".to_owned(),
    };
    [code(key.name), value_type, key.default.map(code).unwrap_or_default(), key.help.to_owned()]
}

fn field_row(field: &Field) -> [String; 3] {
    if let Some(name) = field.tables_name() {
        let each = if field.choices.is_empty() { "" } else { ", each with " };
        let value_type = format!("list of tables{each}{}", choices(&field.choices));
        return [code(name), value_type, field.help.clone()];
    }
    let item_type = if field.choices.is_empty() {
        kind_name(field.kind).to_owned()
    } else {
        choices(&field.choices)
    };
    let value_type = match &field.shape {
        Shape::One => item_type,
        Shape::List => format!("list: {item_type}"),
        Shape::Table(keys) => {
            format!(
                "table by {}: {item_type}",
                Vec::from_iter(keys.iter().copied().map(kind_name)).join(", then ")
            )
        }
    };
    [code(&field.name), value_type, field.help.clone()]
}

fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::String => "string",
        Kind::Caseless => "string, in any case",
        Kind::Integer => "integer",
        Kind::Boolean => "boolean",
        Kind::Version => "version",
        Kind::HexId => "hex ID",
        Kind::PciAddress => "PCI address",
        Kind::Size => "size",
        Kind::Path => "path",
        Kind::Permissions => "any of `r`, `w` and `m`",
    }
}
