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
    /// Whether it selects `device`.
    pub fn matches(&self, device: &Device) -> bool {
        let holds = |condition: &Condition| {
            let value = device.attributes.get(&condition.attribute);
            value.is_some_and(|value| condition.patterns.iter().any(|p| p.matches(value)))
        };
        self.0.iter().any(|conditions| conditions.iter().all(holds))
    }
}
