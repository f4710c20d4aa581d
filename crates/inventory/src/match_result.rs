//! This module explains why an entry does or does not take a device. The matcher is faster, but
//! only finds the entry that takes the device.

use std::fmt;

use devplug_matching::display::{join, quoted};
use devplug_matching::{Condition, Selector};
use devplug_sdk::{Device, DeviceId, ResourceName, Value};

use crate::entry::{Entry, EntryState};
use crate::offers::Offers;

/// The result of matching one entry against a device that no earlier entry took.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MatchResult<'a> {
    /// The entry takes the device for this resource.
    Takes(ResourceName),
    /// The device fails these conditions of the `match` table that it comes closest to meeting.
    Mismatch(Vec<FailedCondition<'a>>),
    /// The device meets all conditions of this `exclude` table.
    Excluded(&'a [Condition]),
    /// The device lacks this attribute, which a placeholder in the entry's name needs.
    MissingNameAttribute(&'a str),
}

/// A condition of a `match` that a device fails.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FailedCondition<'a> {
    condition: &'a Condition,
    actual: Option<&'a Value>,
    is_unreadable: bool,
}

impl Entry {
    /// Returns whether this entry would take `device`, and if not, why.
    pub fn match_device<'a>(&'a self, device: &'a Device) -> MatchResult<'a> {
        let failures = |table: &'a Vec<Condition>| -> Vec<FailedCondition<'a>> {
            let failed = table.iter().filter(|condition| !condition.is_met_by(device));
            let failure = |condition: &'a Condition| FailedCondition {
                condition,
                actual: device.attributes.get(&condition.attribute),
                is_unreadable: device.is_unknown(&condition.attribute),
            };
            failed.map(failure).collect()
        };
        let tables = |selector: &'a Option<Selector>| selector.iter().flat_map(|tables| &tables.0);
        let closest = tables(&self.matches).map(failures).min_by_key(Vec::len).unwrap_or_default();
        if !closest.is_empty() {
            return MatchResult::Mismatch(closest);
        } else if let Some(table) = tables(&self.exclude).find(|table| failures(table).is_empty()) {
            return MatchResult::Excluded(table);
        }
        self.name.expand(device).map(MatchResult::Takes).unwrap_or_else(|| {
            let has = |name: &&String| device.attributes.contains_key(*name);
            let attributes = self.name.attributes();
            let lacking = attributes.iter().find(|name| !has(name)).or(attributes.first());
            MatchResult::MissingNameAttribute(lacking.map_or("", String::as_str))
        })
    }

    /// Returns whether this entry takes no device whose `attribute` has this value.
    pub fn rules_out(&self, attribute: &str, value: &Value) -> bool {
        let accepts = |one: &Condition| one.patterns.iter().any(|pattern| pattern.matches(value));
        let refuses = |table: &Vec<Condition>| {
            table.iter().any(|one| one.attribute == attribute && !accepts(one))
        };
        let excludes = |table: &Vec<Condition>| {
            table.iter().all(|one| one.attribute == attribute && accepts(one))
        };
        self.matches.as_ref().is_some_and(|tables| tables.0.iter().all(refuses))
            || self.exclude.as_ref().is_some_and(|tables| tables.0.iter().any(excludes))
    }
}

impl Offers {
    /// Returns each usable device with the index of the entry that the config gives it to. That
    /// holds even if a pod still has the device in another resource, or the scan is older than
    /// `entries`.
    pub fn intended<'a>(
        &'a self,
        entries: &'a [Entry],
    ) -> impl Iterator<Item = (&'a DeviceId, usize)> {
        let offered = self.offered().map(|one| (&one.device, &one.attributes));
        let unmatched = self.unoffered.iter().filter(|one| one.reason.is_none());
        let all = offered.chain(unmatched.map(|one| (&one.device, &one.attributes)));
        all.filter_map(|(device, attributes)| {
            let whole = Device { attributes: attributes.to_map(), ..device.clone() };
            let takes = |entry: &Entry| {
                entry.state == EntryState::Live
                    && matches!(entry.match_device(&whole), MatchResult::Takes(_))
            };
            Some((&device.id, entries.iter().position(takes)?))
        })
    }
}

impl fmt::Display for MatchResult<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Takes(_) => f.write_str("it matches"),
            Self::Mismatch(failures) => f.write_str(&join(failures, "; ")),
            Self::Excluded(table) => {
                let keys = table.iter().map(|key| format!("{} = {}", key.attribute, wanted(key)));
                write!(f, "`exclude` has {}", join(keys, " and "))
            }
            Self::MissingNameAttribute(attribute) => {
                write!(f, "it has no {attribute}, which the name needs")
            }
        }
    }
}

impl fmt::Display for FailedCondition<'_> {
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
