//! This module formats TOML as a person would, with inline tables wherever the line stays short.

use toml::{Table, Value};
use toml_writer::ToTomlKey;

/// A table or an array whose line would be longer than this gets one line for each item.
const WIDTH: usize = 100;

/// Returns `items` as an array, or the item itself if there is only one.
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
