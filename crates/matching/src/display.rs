//! This module formats values for messages.

use devplug_sdk::Value;

/// Formats a value for a message. Text is quoted, so that a stray space is visible.
pub fn quoted(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{text:?}"),
        Value::List(items) => format!("[{}]", join(items.iter().map(quoted), ", ")),
        other => other.to_string(),
    }
}

/// Formats the items with `between` between them.
pub fn join(items: impl IntoIterator<Item = impl ToString>, between: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(between)
}
