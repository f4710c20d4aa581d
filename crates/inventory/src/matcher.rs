//! Finds the entry that takes a device, without trying the entries one by one.
//!
//! Each table of a `match` or `exclude` is a bit. An attribute's value stands for the tables that
//! it does not fail, which are worked out once for each distinct value.

use std::collections::BTreeMap;
use std::ops::Range;

use devplug_sdk::{Device, ResourceName, Value};
use fixedbitset::FixedBitSet;

use crate::{Condition, Entry, Pattern, Selector, Standing};

pub(crate) struct Matcher<'a> {
    entries: &'a [Entry],
    /// For a table of a `match`: its entry, and the tables of that entry's `exclude`.
    tables: Vec<Option<(usize, Range<usize>)>>,
    /// By attribute, and by turn where one table tests an attribute twice.
    columns: BTreeMap<(&'a str, usize), Column<'a>>,
}

/// All the conditions on one attribute.
#[derive(Default)]
struct Column<'a> {
    /// The tables that have one.
    testing: FixedBitSet,
    exact: BTreeMap<&'a Value, Vec<usize>>,
    loose: Vec<(usize, &'a Pattern)>,
    /// The tables that each value fails.
    failed: BTreeMap<Value, FixedBitSet>,
}

impl<'a> Matcher<'a> {
    pub(crate) fn new(entries: &'a [Entry]) -> Self {
        let mut matcher = Self { entries, tables: Vec::new(), columns: BTreeMap::new() };
        let live = entries.iter().enumerate().filter(|(_, e)| e.standing == Standing::Live);
        for (index, entry) in live {
            let start = matcher.tables.len();
            for table in entry.exclude.iter().flat_map(|selector| &selector.0) {
                matcher.add(table, None);
            }
            let role = Some((index, start..matcher.tables.len()));
            match &entry.matches {
                Some(Selector(tables)) => tables.iter().for_each(|t| matcher.add(t, role.clone())),
                None => matcher.add(&[], role),
            }
        }
        matcher
    }

    /// The index of the first entry that takes `device`, and the resource that it goes to.
    pub(crate) fn first_taker(&mut self, device: &Device) -> Option<(usize, ResourceName)> {
        let mut holding = FixedBitSet::with_capacity(self.tables.len());
        holding.insert_range(..);
        for ((attribute, _), column) in &mut self.columns {
            match device.attributes.get(*attribute) {
                Some(value) => column.strike(value, &mut holding),
                None => holding.difference_with(&column.testing),
            }
        }
        holding.ones().find_map(|table| {
            let (index, excludes) = self.tables[table].clone()?;
            let is_excluded = holding.contains_any_in_range(excludes);
            Some((index, (!is_excluded).then(|| self.entries[index].name.expand(device))??))
        })
    }

    fn add(&mut self, conditions: &'a [Condition], role: Option<(usize, Range<usize>)>) {
        let table = self.tables.len();
        self.tables.push(role);
        let mut turns: BTreeMap<&str, usize> = BTreeMap::new();
        for Condition { attribute, patterns } in conditions {
            let turn = turns.entry(attribute).and_modify(|turn| *turn += 1).or_default();
            let column = self.columns.entry((attribute, *turn)).or_default();
            column.testing.grow_and_insert(table);
            for pattern in patterns {
                match pattern.exact() {
                    Some(value) => column.exact.entry(value).or_default().push(table),
                    None => column.loose.push((table, pattern)),
                }
            }
        }
    }
}

impl Column<'_> {
    /// Takes the tables that `value` fails out of `holding`.
    fn strike(&mut self, value: &Value, holding: &mut FixedBitSet) {
        if let Some(failed) = self.failed.get(value) {
            return holding.difference_with(failed);
        }
        let mut failed = self.testing.clone();
        let exact = value.items().iter().filter_map(|item| self.exact.get(item)).flatten();
        let loose = self.loose.iter().filter(|(_, pattern)| pattern.matches(value));
        exact.chain(loose.map(|(table, _)| table)).for_each(|table| failed.remove(*table));
        holding.difference_with(&failed);
        self.failed.insert(value.clone(), failed);
    }
}

#[cfg(test)]
mod tests {
    use devplug_sdk::{DeviceId, Kind};

    use super::*;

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
                    standing: if rng.u8(..8) > 0 { Standing::Live } else { Standing::Retired },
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
                let selects = |s: &Selector| s.0.iter().any(|t| t.iter().all(|c| c.holds(&device)));
                let expected = entries.iter().enumerate().find_map(|(n, entry)| {
                    let is_wanted = entry.standing == Standing::Live
                        && entry.matches.as_ref().is_none_or(selects)
                        && !entry.exclude.as_ref().is_some_and(selects);
                    Some((n, entry.name.expand(&device).filter(|_| is_wanted)?))
                });
                taken += usize::from(expected.is_some());
                assert_eq!(matcher.first_taker(&device), expected);
                let mut live =
                    entries.iter().enumerate().filter(|(_, e)| e.standing == Standing::Live);
                let explained = live.find_map(|(n, entry)| match entry.judge(&device) {
                    crate::Verdict::Takes(name) => Some((n, name)),
                    _ => None,
                });
                assert_eq!(explained, expected);
            }
        }
        assert!((1000..4000).contains(&taken), "{taken}");
    }
}
