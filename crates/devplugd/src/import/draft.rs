//! Writes TOML as a person would.

use std::fmt::{self, Write};

use toml_writer::{ToTomlKey, TomlStringBuilder, TomlWrite};

/// A value that passes this gets a line for each of its parts.
const WIDTH: usize = 100;

/// Keys and values, in the order of printing.
pub(super) type Table = Vec<(String, Toml)>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Toml {
    Text(String),
    Integer(u32),
    Boolean(bool),
    List(Vec<Toml>),
    Table(Table),
}

impl Toml {
    /// A list, or its only item.
    pub(super) fn any_of(mut items: Vec<Self>) -> Self {
        if items.len() == 1 { items.remove(0) } else { Self::List(items) }
    }
}

impl From<&str> for Toml {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl fmt::Display for Toml {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.value(TomlStringBuilder::new(text).as_basic()),
            Self::Integer(number) => write!(f, "{number}"),
            Self::Boolean(flag) => write!(f, "{flag}"),
            Self::List(items) => {
                write!(f, "[{}]", Vec::from_iter(items.iter().map(Self::to_string)).join(", "))
            }
            Self::Table(table) if table.is_empty() => f.write_str("{}"),
            Self::Table(table) => {
                let pairs =
                    table.iter().map(|(key, value)| format!("{} = {value}", key.to_toml_key()));
                write!(f, "{{ {} }}", Vec::from_iter(pairs).join(", "))
            }
        }
    }
}

/// A table under its `header`, such as `[[resource]]`.
pub(super) fn section(header: &str, table: &Table) -> String {
    let mut text = format!("{header}\n");
    table.iter().for_each(|(key, value)| add_lines(&mut text, &key.to_toml_key(), value));
    text
}

fn add_lines(text: &mut String, key: &str, value: &Toml) {
    let line = format!("{key} = {value}");
    let _ = match value {
        Toml::Table(table) if line.len() > WIDTH && !table.is_empty() => {
            for (inner, value) in table {
                add_lines(text, &format!("{key}.{}", inner.to_toml_key()), value);
            }
            Ok(())
        }
        Toml::List(items) if line.len() > WIDTH => {
            let items: String = items.iter().map(|item| format!("  {item},\n")).collect();
            writeln!(text, "{key} = [\n{items}]")
        }
        _ => writeln!(text, "{line}"),
    };
}
