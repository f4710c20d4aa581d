//! This module keeps the slots that one resource lists, and works out again only those whose devices
//! have changed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use crate::entry::{Entry, EntryState, TaintEffect, entry_state, has_literal_entry, taint_effect};
use crate::offer::Offer;
use crate::resource::Slot;
use crate::resource_key::ResourceKey;
use crate::shared::{Ranked, unshared};
use crate::slots::{SlotId, SlotMap, SlotRange};

/// What one resource listed last time.
#[derive(Debug)]
pub(crate) struct Listed {
    pub(crate) settings: ListSettings,
    pub(crate) slots: SlotMap<Slot>,
    /// This map has the first slot of each range whose device has left, with the time of that.
    pub(crate) left_at: BTreeMap<SlotId, Instant>,
    /// The batches from which the slots were computed. This is `None` if the slots must be computed
    /// anew even for the same offers.
    pub(crate) batches: Option<Vec<Ranked<Offer>>>,
}

/// What the config says of a resource. Finding it out takes a look at every entry.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ListSettings {
    pub(crate) state: EntryState,
    pub(crate) taint: TaintEffect,
    pub(crate) has_literal_entry: bool,
}

impl ListSettings {
    pub(crate) fn of(entries: &[Entry], resource: &ResourceKey) -> Self {
        Self {
            state: entry_state(entries, resource),
            taint: taint_effect(entries, resource),
            has_literal_entry: has_literal_entry(entries, resource),
        }
    }
}

/// The work that turns the last list into the next.
pub(crate) struct ListUpdate<'a> {
    /// The slots that stay as they are.
    pub(crate) slots: SlotMap<Slot>,
    /// The offers that have no slots yet.
    pub(crate) offers: Vec<&'a Arc<Offer>>,
    /// The other slots of the last list, each with its NUMA node.
    pub(crate) dropped: Vec<(SlotRange, Option<u32>)>,
}

impl Listed {
    pub(crate) fn new(settings: ListSettings, slots: SlotMap<Slot>) -> Self {
        Self { settings, slots, left_at: BTreeMap::new(), batches: None }
    }

    /// Finds what has to be done for a list of these `batches`.
    pub(crate) fn plan<'a>(&self, batches: &'a [Ranked<Offer>]) -> ListUpdate<'a> {
        let Some(last) = self.batches.as_ref().filter(|last| last.len() == batches.len()) else {
            let dropped = self.slots.ranges().map(|(range, slot)| (range.clone(), slot.numa_node));
            let offers = batches.iter().flat_map(|batch| batch.iter()).collect();
            return ListUpdate { slots: SlotMap::new(), offers, dropped: dropped.collect() };
        };
        let (mut outdated, mut offers) = (Vec::from_iter(self.left_at.keys()), Vec::new());
        for (last, batch) in last.iter().zip(batches) {
            let (old, new) = unshared(last, batch);
            let ranges =
                old.iter().flat_map(|offer| self.slots.of_device(offer.device.id.as_str()));
            outdated.extend(ranges.map(|(range, _)| range.first()));
            offers.extend(new);
        }
        let mut slots = self.slots.clone();
        let dropped = outdated.into_iter().filter_map(|first| slots.remove(first));
        let dropped = dropped.map(|(range, slot)| (range, slot.numa_node)).collect();
        ListUpdate { slots, offers, dropped }
    }
}
