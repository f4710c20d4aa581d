//! This module lays TOML out as a person would, with inline tables for as long as a line is short.

use toml::{Table, Value};
use toml_writer::ToTomlKey;

/// A value whose line would be longer gets a line for each of its parts.
const WIDTH: usize = 100;

/// Returns a list, or its only item.
pub(crate) fn any_of(mut items: Vec<Value>) -> Value {
    if items.len() == 1 { items.remove(0) } else { Value::Array(items) }
}

/// Returns the text of a table under its `header`, such as `[[resource]]`.
pub(crate) fn section(header: &str, table: &Table) -> String {
    let lines = table.iter().map(|(key, value)| lines(&key.to_toml_key(), value));
    format!("{header}\n{}", String::from_iter(lines))
}

fn lines(key: &str, value: &Value) -> String {
    let line = format!("{key} = {value}");
    match value {
        Value::Table(table) if line.len() > WIDTH && !table.is_empty() => table
            .iter()
            .map(|(inner, value)| lines(&format!("{key}.{}", inner.to_toml_key()), value))
            .collect(),
        Value::Array(items) if line.len() > WIDTH => {
            let items: String = items.iter().map(|item| format!("  {item},\n")).collect();
            format!("{key} = [\n{items}]\n")
        }
        _ => line + "\n",
    }
}
