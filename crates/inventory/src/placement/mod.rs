//! This module chooses which free slots of a resource a container should get. The choice answers
//! the kubelet's GetPreferredAllocation call.

mod near;
mod proximity;

pub use proximity::{PcieProximity, link_weight};

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use devplug_sdk::{Device, Health};

use crate::entry::Placement;
use crate::offer::Offer;
use crate::resource::Resource;
use crate::slots::SlotId;

/// A candidate is a device with a free slot. Candidates are compared field by field, and the least
/// is chosen next.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate<'a> {
    /// The number of the device's slots that the container already has. It is compared first,
    /// because two replicas of one device give a container only one device.
    chosen: usize,
    in_use: usize,
    rank: usize,
    /// The free slots in reverse order, so that `pop` returns the first.
    free: Vec<&'a SlotId>,
}

/// A group has the devices of one parent, and the totals of their slots.
#[derive(Debug, Default)]
struct ParentGroup<'a> {
    chosen: usize,
    in_use: usize,
    free: usize,
    devices: BinaryHeap<Reverse<Candidate<'a>>>,
}

impl Resource {
    /// Returns up to `size` preferred slots, and always all of `must_include`. With no placement
    /// policy, replicas are spread over devices and parents are ignored. This never fails, because
    /// the kubelet completes an answer that is too short.
    pub fn prefer(
        &self,
        available: &[SlotId],
        must_include: &[SlotId],
        size: usize,
    ) -> Vec<SlotId> {
        let available: BTreeSet<&SlotId> = available.iter().collect();
        let mut required: BTreeSet<&SlotId> = must_include.iter().collect();
        let placement = self.slots.values().find_map(|slot| slot.offer.as_ref()?.placement);
        if placement == Some(Placement::Near) {
            required.extend(self.nearest(&available, &required, size));
        }
        let groups = || self.parent_groups(&available, &required, placement.is_some());
        let rest = match (size.saturating_sub(required.len()), placement) {
            (0, _) => Vec::new(),
            (wanted, Some(Placement::Pack)) => pack(groups(), wanted),
            (wanted, _) => spread(groups(), wanted),
        };
        required.into_iter().chain(rest).cloned().collect()
    }

    /// Returns one slot from each of the closest further devices, until there are `size` slots with
    /// the required ones or no device is left.
    fn nearest<'a>(
        &self,
        available: &BTreeSet<&'a SlotId>,
        required: &BTreeSet<&'a SlotId>,
        size: usize,
    ) -> Vec<&'a SlotId> {
        let by_rank = |ids: &BTreeSet<&'a SlotId>| -> BTreeMap<usize, (&'a SlotId, &Device)> {
            let slots = ids.iter().rev().filter_map(|id| Some((*id, self.slots.get(id)?)));
            let healthy = slots.filter(|(_, slot)| slot.health == Health::Healthy);
            let offers = healthy.filter_map(|(id, slot)| Some((id, slot.offer.as_deref()?)));
            offers.map(|(id, Offer { rank, device, .. })| (*rank, (id, device))).collect()
        };
        let (given, mut free) = (by_rank(required), by_rank(available));
        free.retain(|rank, _| !given.contains_key(rank));
        let given: Vec<&Device> = given.into_values().map(|(_, device)| device).collect();
        let (ids, free): (Vec<&SlotId>, Vec<&Device>) = free.into_values().unzip();
        let chosen = near::choose(&given, &free, size.saturating_sub(required.len()));
        chosen.into_iter().map(|index| ids[index]).collect()
    }

    /// Groups the healthy devices by parent, or each by itself unless `by_parent` is set. Groups
    /// with no free slot are dropped.
    fn parent_groups<'a>(
        &self,
        available: &BTreeSet<&'a SlotId>,
        required: &BTreeSet<&SlotId>,
        by_parent: bool,
    ) -> Vec<ParentGroup<'a>> {
        let mut devices: BTreeMap<(&str, &str), Candidate> = BTreeMap::new();
        for (range, slot) in self.slots.ranges().filter(|(_, s)| s.health == Health::Healthy) {
            let Some(offer) = &slot.offer else { continue };
            let parent = offer.device.parent.as_ref().filter(|_| by_parent);
            let key = (parent.map_or(range.device(), |parent| parent.as_str()), range.device());
            let (device, last) = (devices.entry(key).or_default(), range.last());
            let bounds = range.first()..=&last;
            let chosen = required.range::<SlotId, _>(bounds.clone()).count();
            let free = available.range::<SlotId, _>(bounds).filter(|id| !required.contains(*id));
            let free = Vec::from_iter(free.rev().copied());
            device.rank = offer.rank;
            device.chosen += chosen;
            device.in_use += range.count() - chosen - free.len();
            device.free.splice(0..0, free);
        }
        let mut groups: BTreeMap<&str, ParentGroup> = BTreeMap::new();
        for ((parent, _), device) in devices {
            let group = groups.entry(parent).or_default();
            group.chosen += device.chosen;
            group.in_use += device.in_use;
            group.free += device.free.len();
            group.devices.extend((!device.free.is_empty()).then_some(Reverse(device)));
        }
        groups.into_values().filter(|group| group.free > 0).collect()
    }
}

impl<'a> ParentGroup<'a> {
    fn take(&mut self) -> Option<&'a SlotId> {
        let Reverse(mut device) = self.devices.pop()?;
        let id = device.free.pop()?;
        (device.chosen, self.chosen) = (device.chosen + 1, self.chosen + 1);
        self.devices.extend((!device.free.is_empty()).then_some(Reverse(device)));
        Some(id)
    }

    fn next(&self) -> Option<&Candidate<'a>> {
        self.devices.peek().map(|Reverse(device)| device)
    }
}

/// Takes `wanted` slots, one at a time. It prefers the device and then the group of which the
/// container has the least, and then the least used group.
fn spread<'a>(mut groups: Vec<ParentGroup<'a>>, wanted: usize) -> Vec<&'a SlotId> {
    let priority = |(index, group): (usize, &ParentGroup)| {
        let next = group.next()?;
        Some(Reverse((next.chosen, group.chosen, group.in_use, next.rank, index)))
    };
    let mut queue: BinaryHeap<_> = groups.iter().enumerate().filter_map(priority).collect();
    let next = || {
        let Reverse((.., index)) = queue.pop()?;
        let id = groups[index].take();
        queue.extend(priority((index, &groups[index])));
        id
    };
    std::iter::from_fn(next).take(wanted).collect()
}

/// Takes `wanted` slots from as few groups as possible. Groups that the container already uses come
/// first. After those comes the smallest group that has enough slots, or else the largest.
fn pack<'a>(mut groups: Vec<ParentGroup<'a>>, wanted: usize) -> Vec<&'a SlotId> {
    let mut chosen = Vec::new();
    while let missing @ 1.. = wanted - chosen.len() {
        let order = |group: &ParentGroup| {
            let (short, spare) =
                (missing.saturating_sub(group.free), group.free.saturating_sub(missing));
            (group.chosen == 0, short, spare, Reverse(group.in_use), group.next().map(|d| d.rank))
        };
        let Some(best) = (0..groups.len()).min_by_key(|n| order(&groups[*n])) else { break };
        let mut group = groups.swap_remove(best);
        chosen.extend(std::iter::from_fn(|| group.take()).take(missing));
    }
    chosen
}
