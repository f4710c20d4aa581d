//! The config's reference, in Markdown.

use std::collections::BTreeMap;

use devplug_sdk::{Description, Field, Kind, Shape};

use crate::keys::{self, Form, Key};

/// `backends` are by name.
pub fn render(backends: &BTreeMap<String, Description>) -> String {
    let mut sections = vec![
        "# Config reference".to_owned(),
        "`devplugd schema --markdown` prints this page. [Configuration](configuration.md) shows how the keys \
         work together.\nWherever a key takes a list, one value will do."
            .to_owned(),
    ];
    for (title, keys) in [
        ("[backend.NAME]", keys::BACKEND),
        ("[[resource]]", keys::RESOURCE),
        ("[dra]", keys::DRA),
        ("[metrics]", keys::METRICS),
    ] {
        sections.push(format!("## `{title}`"));
        sections.extend(table(["Key", "Takes", "Default", "Meaning"], keys.iter().map(key)));
    }
    for (name, known) in backends {
        sections.push(format!("## Backend `{name}`"));
        let (own, options) = (format!("In `[backend.{name}]`"), "In an entry's `options`");
        for (head, fields) in [
            (&*own, &known.options),
            (options, &known.resource_options),
            ("Attribute", &known.attributes),
        ] {
            sections.extend(table([head, "Type", "Meaning"], fields.iter().map(field)));
        }
        let checks = known.checks.iter().map(|check| [code(&check.name), check.help.clone()]);
        sections.extend(table(["Check", "Meaning"], checks));
        let defaults = known.default_resources.iter().map(|default| {
            let matches =
                default.matches.iter().map(|(key, value)| code(&format!("{key} = {value}")));
            [code(&default.name), Vec::from_iter(matches).join(", ")]
        });
        sections.extend(table(["Default resource", "Match"], defaults));
    }
    sections.join("\n\n")
}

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

fn choices(all: &[impl AsRef<str>]) -> String {
    Vec::from_iter(all.iter().map(|choice| code(choice.as_ref()))).join(", ")
}

fn key(key: &Key) -> [String; 4] {
    let takes = match key.form {
        Form::Duration(least) => format!("duration, {least} to 24h"),
        Form::Count(max) => max.map_or("1 or more".to_owned(), |max| format!("1 to {max}")),
        Form::Choice(all) => choices(all),
        Form::Mappings(extra, _) => format!(
            "list of paths, or of tables with {}",
            choices(&["host_path", "container_path", extra])
        ),
        Form::Text => "string".to_owned(),
        Form::Path => "path".to_owned(),
        Form::Paths => "list of paths".to_owned(),
        Form::Flag => "boolean".to_owned(),
        Form::FlagOrText => "boolean or string".to_owned(),
        Form::Variables | Form::Options => "table".to_owned(),
        Form::Address => "address".to_owned(),
        Form::Selector => "list of tables of attributes".to_owned(),
        Form::Checks => "list of checks".to_owned(),
    };
    [code(key.name), takes, key.default.map(code).unwrap_or_default(), key.help.to_owned()]
}

fn field(field: &Field) -> [String; 3] {
    let one = if field.choices.is_empty() {
        kind(field.kind).to_owned()
    } else {
        choices(&field.choices)
    };
    let whole = match &field.shape {
        Shape::One => one,
        Shape::List => format!("list: {one}"),
        Shape::Table(keys) => {
            format!(
                "table by {}: {one}",
                Vec::from_iter(keys.iter().copied().map(kind)).join(", then ")
            )
        }
    };
    [code(&field.name), whole, field.help.clone()]
}

fn kind(kind: Kind) -> &'static str {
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
