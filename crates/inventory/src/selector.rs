//! A `match` or an `exclude`.

use devplug_sdk::Device;

use crate::Pattern;

/// Alternatives, of which one must hold. An alternative holds if all its conditions do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selector(pub Vec<Vec<Condition>>);

/// One key of a table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Condition {
    /// A device that lacks this attribute fails.
    pub attribute: String,
    /// Any of them will do.
    pub patterns: Vec<Pattern>,
}

impl Selector {
    /// An attribute that could not be read, and by which it might select `device`.
    pub fn hinges_on(&self, device: &Device) -> Option<&str> {
        device.unknown.first()?;
        let unknown = |condition: &&Condition| device.is_unknown(&condition.attribute);
        let mut open =
            self.0.iter().filter(|all| all.iter().all(|c| c.holds(device) || unknown(&c)));
        open.find_map(|all| Some(all.iter().find(unknown)?.attribute.as_str()))
    }
}

impl Condition {
    pub(crate) fn holds(&self, device: &Device) -> bool {
        let value = device.attributes.get(&self.attribute);
        value.is_some_and(|value| self.patterns.iter().any(|pattern| pattern.matches(value)))
    }
}
