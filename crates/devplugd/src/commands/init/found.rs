//! This module reads the attributes of the devices that the scan found, as text for a config.

use std::collections::BTreeMap;

use devplug_sdk::{Device, Effect, text};

/// A `match`, as pairs of an attribute's name and its value.
pub(super) type Selector = Vec<(&'static str, String)>;

/// A device that the scan found.
#[derive(Clone, Copy)]
pub(super) struct Found<'a>(pub(super) &'a Device);

impl Found<'_> {
    /// Returns each value of the attribute.
    pub(super) fn values(self, attribute: &str) -> impl Iterator<Item = String> {
        let items = self.0.attributes.get(attribute).map_or(&[][..], |value| value.items());
        items.iter().map(ToString::to_string)
    }

    pub(super) fn has(self, attribute: &str, value: &str) -> bool {
        self.values(attribute).any(|own| own == value)
    }

    /// Returns the attribute's value, unless a `match` would read it as a glob or a range.
    pub(super) fn literal(self, attribute: &str) -> Option<String> {
        let is_plain =
            |value: &String| !value.is_empty() && text::replace_unfit(value, "-_.: ") == *value;
        self.values(attribute).next().filter(is_plain)
    }

    /// Returns a `match` with the device's values of these attributes, as far as it has them.
    pub(super) fn selector(self, attributes: &[&'static str]) -> Selector {
        attributes.iter().filter_map(|name| Some((*name, self.literal(name)?))).collect()
    }

    /// Returns whether an entry that matched the device would offer it.
    pub(super) fn can_be_offered(self) -> bool {
        self.0.withheld.is_none()
            && self.0.findings.iter().all(|finding| finding.effect != Effect::Withheld)
    }
}

/// Groups the devices that have the same `match`. A longer `match` comes before a shorter one, which
/// would otherwise take its devices.
pub(super) fn group<'a>(
    devices: impl Iterator<Item = &'a Found<'a>>,
    selector: impl Fn(Found) -> Selector,
) -> Vec<(Selector, Vec<Found<'a>>)> {
    let mut groups: BTreeMap<Selector, Vec<Found>> = BTreeMap::new();
    devices.for_each(|device| groups.entry(selector(*device)).or_default().push(*device));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(selector, _)| std::cmp::Reverse(selector.len()));
    groups
}
