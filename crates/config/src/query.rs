//! This module reads a `match` that is given on the command line.

use devplug_inventory::Selector;
use devplug_sdk::{Description, Field};
use toml::de::DeTable;

use crate::item::Table;
use crate::problem::{Problem, Severity};
use crate::selector;

/// Reads `text` as a selector of devices with these `attributes`. The text is a `match` as the
/// config has it, whose outer braces and whose quotes may be left out, as in `vendor=0403,port=1-*`.
pub fn parse_query(text: &str, attributes: &[Field]) -> Result<Selector, String> {
    let text = text.trim();
    let as_toml = match text.starts_with(['{', '[']) {
        true => format!("match = {text}"),
        false => format!("match = {{ {text} }}"),
    };
    let source = match text.starts_with(['{', '[']) || DeTable::parse(&as_toml).is_ok() {
        true => as_toml,
        false => format!("match = {{ {} }}", quote_values(text)?),
    };
    let describe = |problem: Problem| {
        problem.without_span().into_diagnostic(Severity::Error, "".as_ref(), "").to_string()
    };
    let root = DeTable::parse(&source).map_err(|error| error.message().to_owned())?;
    let item = Table::new(root.get_ref(), 0..0, &source).require("match");
    let description = Description { attributes: attributes.to_vec(), ..Description::default() };
    item.and_then(|item| selector::read(item, &description, &mut Vec::new())).map_err(describe)
}

/// Returns `NAME=VALUE` pairs as TOML. A comma separates pairs only if another `NAME=` follows it,
/// because a value such as `0-3,>=6` has commas too.
fn quote_values(text: &str) -> Result<String, String> {
    let is_name = |name: &str| {
        name.starts_with(char::is_alphabetic)
            && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
    };
    let mut pairs: Vec<(&str, String)> = Vec::new();
    for part in text.split(',') {
        let pair = part.split_once('=').filter(|(name, _)| is_name(name.trim()));
        match (pair, pairs.last_mut()) {
            (Some((name, value)), _) => pairs.push((name.trim(), value.to_owned())),
            (None, Some((_, value))) => value.extend([",", part]),
            (None, None) => return Err("write it like vendor=8086".to_owned()),
        }
    }
    let to_toml = |(name, value): (&str, String)| {
        let (name, value) = (serde_json::Value::from(name), value.trim());
        match value.starts_with(['"', '\'', '[']) {
            true => format!("{name} = {value}"),
            false => format!("{name} = {}", serde_json::Value::from(value)),
        }
    };
    Ok(Vec::from_iter(pairs.into_iter().map(to_toml)).join(", "))
}
