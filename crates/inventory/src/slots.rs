//! This module defines slots, which are the IDs in a resource's device list, and collections of
//! slots. Replicas are stored as ranges, so that they take almost no memory until a list is
//! encoded.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use devplug_sdk::DeviceId;

use crate::shared::{SharedMap, difference};

/// A slot is the unit that the kubelet counts and grants: a whole device (`<id>`) or one replica of
/// a device (`<id>::<n>`). Any text is a valid slot ID, because the kubelet may remember IDs from
/// another plugin.
#[derive(Debug, Clone, Eq)]
pub struct SlotId {
    text: Arc<str>,
    /// The length of the device ID at the start of `text`.
    device_len: usize,
    /// The replica's number, if it is written in the form that this crate writes.
    number: Option<u32>,
}

impl SlotId {
    /// Returns the ID of one replica of a device.
    pub fn replica(device: &str, number: u32) -> Self {
        let text = format!("{device}::{number}").into();
        Self { text, device_len: device.len(), number: Some(number) }
    }

    /// Returns the ID of the slot's device.
    pub fn device(&self) -> &str {
        &self.text[..self.device_len]
    }

    /// Returns whether the slot is a replica rather than a whole device.
    pub fn is_replica(&self) -> bool {
        self.device_len < self.text.len()
    }

    /// Returns whether a device with this many replicas has this slot.
    pub(crate) fn is_among(&self, replicas: u32) -> bool {
        match self.number {
            Some(number) => replicas > 1 && number < replicas,
            None => replicas == 1 && !self.is_replica(),
        }
    }

    /// Returns the ID as the kubelet sees it.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl From<&str> for SlotId {
    fn from(text: &str) -> Self {
        // Most IDs are no replica's, which a forward search tells faster.
        let parts = text.contains("::").then(|| text.rsplit_once("::")).flatten();
        let (device, suffix) = parts.unwrap_or((text, ""));
        let is_canonical = suffix == "0" || !suffix.starts_with(['0', '+']);
        let number = suffix.parse().ok().filter(|number| is_canonical && *number < u32::MAX);
        Self { text: text.into(), device_len: device.len(), number }
    }
}

/// Only the texts are compared, because the other fields follow from them. Two lists share most of
/// their texts, so a comparison of the pointers is often enough.
impl PartialEq for SlotId {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.text, &other.text) || self.text == other.text
    }
}

impl Hash for SlotId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

/// The replicas of one device sort next to each other, in the order of their numbers.
impl Ord for SlotId {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        let (own, others) = (
            self.text.as_bytes().split_at(self.device_len),
            other.text.as_bytes().split_at(other.device_len),
        );
        (own.0, self.number, own.1).cmp(&(others.0, other.number, others.1))
    }
}

impl PartialOrd for SlotId {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for SlotId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

/// A range is either one slot or consecutive replicas of one device.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlotRange {
    first: SlotId,
    count: u32,
}

impl SlotRange {
    /// Returns all slots of a device with this many replicas.
    pub fn all(device: &DeviceId, replicas: u32) -> Self {
        match replicas {
            1 => SlotId::from(device.as_str()).into(),
            _ => Self::replicas(device.as_str(), 0..replicas),
        }
    }

    /// Returns the first `count` slots of the range, if that is more than none.
    pub(crate) fn take(self, count: u32) -> Option<Self> {
        (count > 0).then(|| Self { count: self.count.min(count), ..self })
    }

    fn replicas(device: &str, numbers: Range<u32>) -> Self {
        Self { first: SlotId::replica(device, numbers.start), count: numbers.end - numbers.start }
    }

    fn numbers(&self) -> Option<Range<u32>> {
        self.first.number.map(|first| first..first + self.count)
    }

    /// Returns the first slot of the range.
    pub fn first(&self) -> &SlotId {
        &self.first
    }

    /// Returns the last slot of the range.
    pub fn last(&self) -> SlotId {
        self.nth(self.count - 1)
    }

    fn nth(&self, index: u32) -> SlotId {
        match self.first.number {
            Some(first) if index > 0 => SlotId::replica(self.device(), first + index),
            _ => self.first.clone(),
        }
    }

    /// Returns the ID of the range's device.
    pub fn device(&self) -> &str {
        self.first.device()
    }

    /// Returns the number of slots in the range.
    pub fn count(&self) -> usize {
        self.count as usize
    }

    /// Returns each slot of the range.
    pub fn ids(&self) -> impl Iterator<Item = SlotId> {
        (0..self.count).map(|index| self.nth(index))
    }

    /// Returns whether `id` is in the range.
    pub fn contains(&self, id: &SlotId) -> bool {
        match self.numbers().zip(id.number) {
            Some((numbers, number)) => self.device() == id.device() && numbers.contains(&number),
            None => self.first == *id,
        }
    }

    /// Returns the total length of all IDs in the range.
    pub(crate) fn text_len(&self) -> usize {
        let Some(numbers) = self.numbers() else { return self.first.text.len() };
        // Each power of ten adds a digit to the numbers from there on.
        let longer = (1..10).map(|power| (numbers.start.max(10_u32.pow(power))..numbers.end).len());
        self.count() * (self.device().len() + "::0".len()) + longer.sum::<usize>()
    }
}

impl From<SlotId> for SlotRange {
    fn from(first: SlotId) -> Self {
        Self { first, count: 1 }
    }
}

/// The ranges of one map never overlap, so their first slots determine their order.
impl Borrow<SlotId> for SlotRange {
    fn borrow(&self) -> &SlotId {
        &self.first
    }
}

/// This map gives a value for each slot. All slots of a range share one value. A clone shares all
/// with the original that neither has changed, so comparing the two reads only the values
/// that may differ.
#[derive(Debug, Clone)]
pub struct SlotMap<T: Clone> {
    ranges: SharedMap<SlotRange, T>,
    len: usize,
}

impl<T: Clone + PartialEq> PartialEq for SlotMap<T> {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && self.difference(other).next().is_none()
    }
}

impl<T: Clone + Eq> Eq for SlotMap<T> {}

/// A set of slots. Two sets that were collected from the same slots are equal.
pub type SlotSet = SlotMap<()>;

impl<T: Clone> SlotMap<T> {
    /// Returns an empty map.
    pub fn new() -> Self {
        Self { ranges: SharedMap::new(), len: 0 }
    }

    /// Adds the slots of `range` that the map lacks. The other slots keep their values.
    pub(crate) fn insert(&mut self, range: &SlotRange, value: T) {
        for part in self.missing(range) {
            self.len += part.count();
            self.ranges.insert_cow(part, value.clone());
        }
    }

    /// Removes the range that begins with `first`, and returns it with its value.
    pub(crate) fn remove(&mut self, first: &SlotId) -> Option<(SlotRange, T)> {
        let range = self.ranges.get_key(first)?.clone();
        self.len -= range.count();
        Some((range, self.ranges.remove_cow(first)?))
    }

    /// Returns whether one map is an unchanged clone of the other.
    pub fn is_clone_of(&self, other: &Self) -> bool {
        self.ranges.root().map(|root| root.identity())
            == other.ranges.root().map(|root| root.identity())
    }

    /// Returns the ranges that `other` lacks, or has with another value.
    pub fn difference<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a SlotRange, &'a T)>
    where
        T: PartialEq,
    {
        let differences =
            (!self.is_clone_of(other)).then(|| difference(&self.ranges, &other.ranges));
        differences.into_iter().flatten()
    }

    /// Returns the value of a slot.
    pub fn get(&self, id: &SlotId) -> Option<&T> {
        if id.number.is_none() {
            return self.ranges.get(id);
        }
        let (range, value) = self.ranges.range::<SlotId, _>(..=id.clone()).next_back()?;
        range.contains(id).then_some(value)
    }

    /// Returns the ranges of one device with their values, in order.
    pub fn of_device<'a>(&'a self, device: &str) -> impl Iterator<Item = (&'a SlotRange, &'a T)> {
        // Another plugin's device ID may itself look like that of a replica.
        let lowest = SlotId { text: device.into(), device_len: device.len(), number: None };
        let from = self.ranges.range::<SlotId, _>(lowest..);
        from.take_while(move |(range, _)| range.device() == device)
    }

    /// Returns whether the map has this slot.
    pub fn contains(&self, id: &SlotId) -> bool {
        self.get(id).is_some()
    }

    /// Returns whether the map has all slots of `other`.
    pub fn covers<U: Clone>(&self, other: &SlotMap<U>) -> bool {
        other.ranges().all(|(range, _)| self.missing(range).is_empty())
    }

    /// Returns the parts of `range` that the map lacks.
    pub(crate) fn missing(&self, range: &SlotRange) -> Vec<SlotRange> {
        let Some(Range { mut start, end }) = range.numbers() else {
            return Vec::from_iter((!self.contains(&range.first)).then(|| range.clone()));
        };
        let before = self.ranges.range::<SlotId, _>(..&range.first).next_back();
        let near = before
            .into_iter()
            .chain(self.ranges.range::<SlotId, _>(range.first.clone()..=range.last()));
        let taken = near.filter(|(other, _)| other.device() == range.device());
        let mut parts = Vec::new();
        for other in taken.filter_map(|(other, _)| other.numbers()).chain(std::iter::once(end..end))
        {
            if start < other.start {
                parts.push(SlotRange::replicas(range.device(), start..other.start));
            }
            start = start.max(other.end);
        }
        parts
    }

    /// Returns the number of slots in the map.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns whether the map has no slots.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns each range with its value, in order.
    pub fn ranges(&self) -> impl Iterator<Item = (&SlotRange, &T)> {
        self.ranges.into_iter()
    }

    /// Returns each slot with its value, in order. This allocates the ID of every replica.
    pub fn iter(&self) -> impl Iterator<Item = (SlotId, &T)> {
        self.ranges().flat_map(|(range, value)| range.ids().map(move |id| (id, value)))
    }

    /// Returns each slot, in order. This allocates the ID of every replica.
    pub fn ids(&self) -> impl Iterator<Item = SlotId> {
        self.ranges().flat_map(|(range, _)| range.ids())
    }

    /// Returns the value of each range.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.ranges().map(|(_, value)| value)
    }

    /// Replaces each value for which `change` returns another.
    pub(crate) fn replace_values(&mut self, change: impl Fn(&T) -> Option<T>) {
        let changed =
            self.ranges().filter_map(|(range, value)| Some((range.clone(), change(value)?)));
        for (range, value) in Vec::from_iter(changed) {
            self.ranges.insert_cow(range, value);
        }
    }
}

impl<T: Clone> Default for SlotMap<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl FromIterator<SlotRange> for SlotSet {
    fn from_iter<I: IntoIterator<Item = SlotRange>>(ranges: I) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort();
        ranges.dedup_by(|next, last| match last.numbers().zip(next.numbers()) {
            Some((own, more)) if last.device() == next.device() && more.start <= own.end => {
                last.count = own.end.max(more.end) - own.start;
                true
            }
            _ => last == next,
        });
        let len = ranges.iter().map(SlotRange::count).sum();
        Self { ranges: ranges.into_iter().map(|range| (range, ())).collect(), len }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn range() -> impl Strategy<Value = SlotRange> {
        let unusual = prop::sample::select(
            ["a", "a::x", "a::01", "a::+1", "a::4294967295", "a-b"].as_slice(),
        );
        prop_oneof![
            unusual.prop_map(|text| SlotId::from(text).into()),
            ("[ab]", 0..120u32, 1..40u32).prop_map(|(device, first, count)| SlotRange::replicas(
                &device,
                first..first + count
            )),
        ]
    }

    #[test]
    fn a_device_whose_id_looks_like_a_replicas_has_its_ranges() {
        let set = SlotSet::from_iter(["a0", "a::b::c"].map(|id| SlotId::from(id).into()));
        let found = set.of_device("a::b").map(|(range, ())| range.first().as_str());
        assert_eq!(Vec::from_iter(found), ["a::b::c"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn ranges_behave_like_the_sets_of_their_ids(ranges in prop::collection::vec(range(), 0..8), probe in range()) {
            let (mut map, mut model) = (SlotMap::new(), BTreeMap::new());
            for (index, range) in ranges.iter().enumerate() {
                map.insert(range, index);
                range.ids().for_each(|id| _ = model.entry(SlotId::from(id.as_str())).or_insert(index));
            }
            prop_assert!(map.iter().eq(model.iter().map(|(id, index)| (id.clone(), index))));
            prop_assert_eq!(map.len(), model.len());
            prop_assert!(probe.ids().all(|id| map.get(&id) == model.get(&id)));
            let missing = map.missing(&probe);
            prop_assert!(missing.iter().flat_map(SlotRange::ids).eq(probe.ids().filter(|id| !model.contains_key(id))));
            prop_assert_eq!(probe.text_len(), probe.ids().map(|id| id.as_str().len()).sum::<usize>());
            let set = SlotSet::from_iter(ranges);
            prop_assert_eq!(&set, &model.keys().cloned().map(SlotRange::from).collect());
            prop_assert_eq!(BTreeSet::from_iter(set.ids()), model.into_keys().collect());
        }

        #[test]
        fn a_changed_clone_differs_in_what_was_changed(changes in prop::collection::vec((0..400u32, prop::option::of(0..2u8)), 0..40)) {
            let range = |number: u32| SlotRange::from(SlotId::from(&*number.to_string()));
            let mut old = SlotMap::new();
            (0..300).for_each(|number| old.insert(&range(number), 0));
            let mut new = old.clone();
            for (number, value) in changes {
                new.remove(range(number).first());
                value.into_iter().for_each(|value| new.insert(&range(number), value));
            }
            for (own, other) in [(&old, &new), (&new, &old)] {
                let expected = own.ranges().filter(|(range, value)| other.get(range.first()) != Some(value));
                prop_assert!(own.difference(other).eq(expected));
                prop_assert_eq!(own == other, own.ranges().eq(other.ranges()));
            }
        }
    }
}
