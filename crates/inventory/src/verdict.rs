//! Says what each entry makes of a device. The matcher only finds the entry that takes it.

use std::fmt;

use devplug_sdk::{Device, ResourceName, Value};

use crate::{Condition, Entry, Selector};

/// What an entry would do with a device that no earlier entry took.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict<'a> {
    /// It takes it, for this resource.
    Takes(ResourceName),
    /// These keys fail, in the table of its `match` that comes closest.
    Mismatch(Vec<Miss<'a>>),
    /// All these keys of its `exclude` hold.
    Excluded(&'a [Condition]),
    /// Its name needs this attribute.
    Nameless(&'a str),
}

/// A key of a `match` that a device fails.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Miss<'a> {
    condition: &'a Condition,
    actual: Option<&'a Value>,
    is_unreadable: bool,
}

impl Entry {
    /// Its verdict on `device`.
    pub fn judge<'a>(&'a self, device: &'a Device) -> Verdict<'a> {
        let misses = |table: &'a Vec<Condition>| -> Vec<Miss<'a>> {
            let failed = table.iter().filter(|condition| !condition.holds(device));
            let miss = |condition: &'a Condition| Miss {
                condition,
                actual: device.attributes.get(&condition.attribute),
                is_unreadable: device.is_unknown(&condition.attribute),
            };
            failed.map(miss).collect()
        };
        let tables = |selector: &'a Option<Selector>| selector.iter().flat_map(|tables| &tables.0);
        let closest = tables(&self.matches).map(misses).min_by_key(Vec::len).unwrap_or_default();
        if !closest.is_empty() {
            return Verdict::Mismatch(closest);
        } else if let Some(table) = tables(&self.exclude).find(|table| misses(table).is_empty()) {
            return Verdict::Excluded(table);
        }
        self.name.expand(device).map(Verdict::Takes).unwrap_or_else(|| {
            let has = |name: &&String| device.attributes.contains_key(*name);
            let attributes = self.name.attributes();
            let lacking = attributes.iter().find(|name| !has(name)).or(attributes.first());
            Verdict::Nameless(lacking.map_or("", String::as_str))
        })
    }
}

impl fmt::Display for Verdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Takes(_) => f.write_str("it matches"),
            Self::Mismatch(misses) => f.write_str(&join(misses, "; ")),
            Self::Excluded(table) => {
                let keys = table.iter().map(|key| format!("{} = {}", key.attribute, wanted(key)));
                write!(f, "`exclude` has {}", join(keys, " and "))
            }
            Self::Nameless(attribute) => write!(f, "it has no {attribute}, which the name needs"),
        }
    }
}

impl fmt::Display for Miss<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, wanted) = (&self.condition.attribute, wanted(self.condition));
        match self.actual {
            Some(actual) => write!(f, "{key} is {}, not {wanted}", quoted(actual)),
            None if self.is_unreadable => write!(f, "{key} cannot be read, and must be {wanted}"),
            None => write!(f, "it has no {key}, which must be {wanted}"),
        }
    }
}

fn wanted(condition: &Condition) -> String {
    join(&condition.patterns, " or ")
}

/// Text stands in quotes, so that a stray space shows.
pub(crate) fn quoted(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{text:?}"),
        Value::List(items) => format!("[{}]", join(items.iter().map(quoted), ", ")),
        other => other.to_string(),
    }
}

pub(crate) fn join(items: impl IntoIterator<Item = impl ToString>, between: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(between)
}
