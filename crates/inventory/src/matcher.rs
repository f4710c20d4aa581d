//! This module finds the entry that takes a device, without trying the entries one by one.
//!
//! Each table of a `match` or an `exclude` is one bit in a set. A device starts with all bits set,
//! and each of its attributes clears the tables that the attribute's value fails. Those tables are
//! worked out once for each distinct value.

use std::collections::BTreeMap;
use std::ops::Range;

use devplug_matching::{Condition, Pattern, Selector};
use devplug_sdk::{Device, ResourceName, Value};
use fixedbitset::FixedBitSet;

use crate::entry::{Entry, EntryState};

/// The matcher is an index of the selectors of all live entries.
pub(crate) struct Matcher<'a> {
    entries: &'a [Entry],
    /// Each `match` table has the index of its entry and the range of that entry's `exclude`
    /// tables. Each `exclude` table has `None`.
    tables: Vec<Option<(usize, Range<usize>)>>,
    /// The conditions, by attribute. The number in the key tells conditions apart when one table
    /// tests an attribute more than once.
    by_attribute: BTreeMap<(&'a str, usize), AttributeIndex<'a>>,
}

/// This index has all the conditions on one attribute.
#[derive(Default)]
struct AttributeIndex<'a> {
    /// The tables that have a condition on the attribute.
    testing: FixedBitSet,
    /// The tables that compare the attribute with an exact value, by that value.
    exact: BTreeMap<&'a Value, Vec<usize>>,
    /// All other patterns, such as globs and ranges, each with its table.
    inexact: Vec<(usize, &'a Pattern)>,
    /// This cache has the tables that each value fails.
    failed: BTreeMap<Value, FixedBitSet>,
}

impl<'a> Matcher<'a> {
    pub(crate) fn new(entries: &'a [Entry]) -> Self {
        let mut matcher = Self { entries, tables: Vec::new(), by_attribute: BTreeMap::new() };
        let live = entries.iter().enumerate().filter(|(_, e)| e.state == EntryState::Live);
        for (index, entry) in live {
            let start = matcher.tables.len();
            for table in entry.exclude.iter().flat_map(|selector| &selector.0) {
                matcher.add(table, None);
            }
            let owner = Some((index, start..matcher.tables.len()));
            match &entry.matches {
                Some(Selector(tables)) => tables.iter().for_each(|t| matcher.add(t, owner.clone())),
                None => matcher.add(&[], owner),
            }
        }
        matcher
    }

    /// Returns the index of the first entry that takes `device`, and the resource that the device
    /// goes to.
    pub(crate) fn first_match(&mut self, device: &Device) -> Option<(usize, ResourceName)> {
        let mut passing = FixedBitSet::with_capacity(self.tables.len());
        passing.insert_range(..);
        for ((attribute, _), index) in &mut self.by_attribute {
            match device.attributes.get(*attribute) {
                Some(value) => index.remove_failed(value, &mut passing),
                None => passing.difference_with(&index.testing),
            }
        }
        passing.ones().find_map(|table| {
            let (index, excludes) = self.tables[table].clone()?;
            let is_excluded = passing.contains_any_in_range(excludes);
            Some((index, (!is_excluded).then(|| self.entries[index].name.expand(device))??))
        })
    }

    fn add(&mut self, conditions: &'a [Condition], owner: Option<(usize, Range<usize>)>) {
        let table = self.tables.len();
        self.tables.push(owner);
        let mut occurrences: BTreeMap<&str, usize> = BTreeMap::new();
        for Condition { attribute, patterns } in conditions {
            let occurrence =
                occurrences.entry(attribute).and_modify(|occurrence| *occurrence += 1).or_default();
            let index = self.by_attribute.entry((attribute, *occurrence)).or_default();
            index.testing.grow_and_insert(table);
            for pattern in patterns {
                match pattern.exact() {
                    Some(value) => index.exact.entry(value).or_default().push(table),
                    None => index.inexact.push((table, pattern)),
                }
            }
        }
    }
}

impl AttributeIndex<'_> {
    /// Removes the tables that `value` fails from `passing`.
    fn remove_failed(&mut self, value: &Value, passing: &mut FixedBitSet) {
        if let Some(failed) = self.failed.get(value) {
            return passing.difference_with(failed);
        }
        let mut failed = self.testing.clone();
        let exact = value.items().iter().filter_map(|item| self.exact.get(item)).flatten();
        let inexact = self.inexact.iter().filter(|(_, pattern)| pattern.matches(value));
        exact.chain(inexact.map(|(table, _)| table)).for_each(|table| failed.remove(*table));
        passing.difference_with(&failed);
        self.failed.insert(value.clone(), failed);
    }
}

#[cfg(test)]
mod tests {
    use devplug_sdk::{DeviceId, Kind};

    use super::*;
    use crate::match_result::MatchResult;

    #[test]
    fn it_agrees_with_trying_each_entry_in_turn() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pick = |rng: &mut fastrand::Rng, all: &[&'static str]| all[rng.usize(..all.len())];
        let selector = |rng: &mut fastrand::Rng| {
            let condition = |rng: &mut fastrand::Rng| Condition {
                attribute: pick(rng, &["a", "b", "c"]).into(),
                patterns: (0..rng.usize(1..3))
                    .map(|_| Pattern::parse(Kind::String, pick(rng, &["x", "y", "xy", "x*"])))
                    .collect::<Result<_, _>>()
                    .unwrap(),
            };
            let table =
                |rng: &mut fastrand::Rng| (0..rng.usize(1..4)).map(|_| condition(rng)).collect();
            (rng.u8(..4) > 0).then(|| Selector((0..rng.usize(1..3)).map(|_| table(rng)).collect()))
        };
        let mut taken = 0;
        for _ in 0..200 {
            let entries: Vec<Entry> = (0..rng.usize(..40))
                .map(|_| Entry {
                    matches: selector(&mut rng),
                    exclude: selector(&mut rng),
                    state: if rng.u8(..8) > 0 { EntryState::Live } else { EntryState::Retired },
                    ..Entry::new(pick(&mut rng, &["n.com/r", "n.com/{a}"]).parse().unwrap())
                })
                .collect();
            let mut matcher = Matcher::new(&entries);
            for _ in 0..20 {
                let mut device = Device::new(DeviceId::fit("d"));
                for name in ["a", "b", "c"] {
                    let items =
                        (0..rng.usize(..3)).map(|_| pick(&mut rng, &["x", "y", "xy"]).into());
                    let items: Vec<Value> = items.collect();
                    device.set_known(name, (!items.is_empty()).then_some(Value::List(items)));
                }
                let selects =
                    |s: &Selector| s.0.iter().any(|t| t.iter().all(|c| c.is_met_by(&device)));
                let expected = entries.iter().enumerate().find_map(|(n, entry)| {
                    let is_wanted = entry.state == EntryState::Live
                        && entry.matches.as_ref().is_none_or(selects)
                        && !entry.exclude.as_ref().is_some_and(selects);
                    Some((n, entry.name.expand(&device).filter(|_| is_wanted)?))
                });
                taken += usize::from(expected.is_some());
                assert_eq!(matcher.first_match(&device), expected);
                let mut live =
                    entries.iter().enumerate().filter(|(_, e)| e.state == EntryState::Live);
                let explained = live.find_map(|(n, entry)| match entry.match_device(&device) {
                    MatchResult::Takes(name) => Some((n, name)),
                    _ => None,
                });
                assert_eq!(explained, expected);
            }
        }
        assert!((1000..4000).contains(&taken), "{taken}");
    }
}
