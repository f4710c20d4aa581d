//! This module defines the selector, which is the value of an entry's `match` or `exclude`.

use devplug_sdk::Device;

use crate::pattern::Pattern;

/// A selector is a list of tables, each of which is a list of conditions. It selects a device that
/// meets all conditions of at least one table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selector(pub Vec<Vec<Condition>>);

/// A condition is one key of a selector's table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Condition {
    /// The attribute to test. A device that lacks the attribute fails the condition.
    pub attribute: String,
    /// The condition is met if the attribute matches any of these patterns.
    pub patterns: Vec<Pattern>,
}

impl Selector {
    /// Returns an attribute of `device` that could not be read, and whose value might make the
    /// selector select the device.
    pub fn unreadable_attribute(&self, device: &Device) -> Option<&str> {
        device.unknown.first()?;
        let unknown = |condition: &&Condition| device.is_unknown(&condition.attribute);
        let mut possible =
            self.0.iter().filter(|table| table.iter().all(|c| c.is_met_by(device) || unknown(&c)));
        possible.find_map(|table| Some(table.iter().find(unknown)?.attribute.as_str()))
    }
}

impl Condition {
    /// Returns whether the device's attribute fits one of the patterns.
    pub fn is_met_by(&self, device: &Device) -> bool {
        let value = device.attributes.get(&self.attribute);
        value.is_some_and(|value| self.patterns.iter().any(|pattern| pattern.matches(value)))
    }
}
