//! This module formats TOML as a person would, with inline tables wherever the line stays short.

use toml::{Table, Value};
use toml_writer::{ToTomlKey, ToTomlValue, TomlStringBuilder};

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
    let line = format!("{key} = {}", inline(value));
    match value {
        Value::Table(table) if line.len() > WIDTH && !table.is_empty() => table
            .iter()
            .map(|(inner, value)| lines(&format!("{key}.{}", inner.to_toml_key()), value))
            .collect(),
        Value::Array(items) if line.len() > WIDTH => {
            let items: String = items.iter().map(|item| format!("  {},\n", inline(item))).collect();
            format!("{key} = [\n{items}]\n")
        }
        _ => line + "\n",
    }
}

/// Returns a value on one line, with every string in double quotes. `Value`'s own `Display` chooses
/// the quotes by the contents, and two releases hand over with no gap only if their texts are equal.
fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => TomlStringBuilder::new(text).as_basic().to_toml_value(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Value::Table(table) if !table.is_empty() => {
            let pairs = table
                .iter()
                .map(|(key, value)| format!("{} = {}", key.to_toml_key(), inline(value)));
            format!("{{ {} }}", Vec::from_iter(pairs).join(", "))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_stay_on_one_line_in_double_quotes() {
        let lines = r#"a = { "b.c" = ["\"", "\\", "x\ny"], d = {}, e = 1, f = true }"#;
        assert_eq!(section("[t]", &lines.parse().unwrap()), format!("[t]\n{lines}\n"));
    }
}
