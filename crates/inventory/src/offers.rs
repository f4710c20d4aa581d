//! This module defines the outcome of a scan. The outcome of the next scan shares all with it that
//! has not changed, so it is cheap to make, and cheap to compare with this one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use devplug_sdk::{AbsolutePath, Device, DeviceId, Effect, Value};

use crate::claim_options::ClaimedOptions;
use crate::entry::Entry;
use crate::holds::Holds;
use crate::moves::Moves;
use crate::offer::{Offer, Unoffered};
use crate::resource_key::ResourceKey;
use crate::shared::{Ranked, SharedMap};

/// The outcome of one scan, in which each device is either offered or not.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Offers {
    /// The devices that an entry took, by the index of the entry and by resource.
    pub(crate) batches: BTreeMap<(usize, ResourceKey), Ranked<Offer>>,
    /// All other devices of the scan, in its order.
    pub unoffered: Ranked<Unoffered>,
    /// The resources that this backend serves. The caller passes them to the next
    /// `DeviceAssignment::new`, even after a restart.
    pub served: BTreeSet<ResourceKey>,
    pub(crate) moves: Moves,
    /// The claims' options that were known at the scan.
    pub(crate) claimed_options: ClaimedOptions,
    by_id: SharedMap<DeviceId, Outcome>,
    /// This map has each key of each device, with the device's rank.
    by_key: SharedMap<(Key, usize), DeviceId>,
    /// The number of offers whose device is unhealthy.
    unhealthy: usize,
}

/// What has become of one device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The entry with this index took the device.
    Offered(usize, Arc<Offer>),
    Unoffered(Arc<Unoffered>),
}

/// Devices can be looked up by these facts, besides their ID.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    /// An offer has a device file with this path on the host.
    Path(AbsolutePath),
    /// An offer has a device file with this alias.
    Alias(DeviceId),
    /// An offer has some former alias.
    FormerAliases,
    /// A device has a finding that it shares this.
    Shares(String),
}

impl Key {
    pub(crate) fn shared_by(device: &Device) -> impl Iterator<Item = Self> {
        device.findings.iter().filter_map(|finding| match &finding.effect {
            Effect::Shares(thing) => Some(Self::Shares(thing.clone())),
            _ => None,
        })
    }
}

impl Outcome {
    pub(crate) fn device(&self) -> &Device {
        match self {
            Self::Offered(_, offer) => &offer.device,
            Self::Unoffered(one) => &one.device,
        }
    }

    pub(crate) fn rank(&self) -> usize {
        match self {
            Self::Offered(_, offer) => offer.rank,
            Self::Unoffered(one) => one.rank,
        }
    }

    fn offer(&self) -> Option<&Arc<Offer>> {
        if let Self::Offered(_, offer) = self { Some(offer) } else { None }
    }

    fn is_unhealthy_offer(&self) -> bool {
        self.offer().is_some_and(|offer| offer.device.health.reason().is_some())
    }

    fn keys(&self) -> impl Iterator<Item = (Key, usize)> {
        let files = self.offer().into_iter().flat_map(|offer| offer.device_files());
        let of_files = files.flat_map(|file| {
            file.alias
                .clone()
                .map(Key::Alias)
                .into_iter()
                .chain([Key::Path(file.host_path.clone())])
        });
        let has_former = self.offer().is_some_and(|offer| !offer.former_aliases.is_empty());
        let all = of_files.chain(has_former.then_some(Key::FormerAliases));
        all.chain(Key::shared_by(self.device())).map(|key| (key, self.rank()))
    }
}

impl Offers {
    /// Returns the outcome of a scan that finds no device for the resources that are `served`.
    pub fn none(served: BTreeSet<ResourceKey>) -> Self {
        let moves = Moves { served: served.clone(), ..Moves::default() };
        Self { served, moves, ..Self::default() }
    }

    /// Returns the devices that an entry took, by entry, by resource and in the scan's order.
    pub fn offered(&self) -> impl Iterator<Item = &Arc<Offer>> + Clone {
        self.batches.values().flat_map(|batch| batch.iter())
    }

    /// Returns the number of devices, whether they are offered or not.
    pub fn device_count(&self) -> usize {
        self.batches.values().map(|batch| batch.len()).sum::<usize>() + self.unoffered.len()
    }

    /// Returns whether each device has the same outcome in both.
    pub fn has_same_devices(&self, other: &Self) -> bool {
        self.batches == other.batches && self.unoffered == other.unoffered
    }

    /// Returns whether all devices that an entry took are healthy.
    pub fn are_healthy(&self) -> bool {
        self.unhealthy == 0
    }

    /// Returns the offer of the device with this ID, and the index of the entry that took it.
    pub fn find(&self, id: &str) -> Option<(usize, &Arc<Offer>)> {
        if let Outcome::Offered(entry, offer) = self.outcome(id)? {
            Some((*entry, offer))
        } else {
            None
        }
    }

    pub(crate) fn offer(&self, id: &str) -> Option<&Arc<Offer>> {
        self.outcome(id)?.offer()
    }

    /// Returns whether the scan has a device with this ID.
    pub fn contains(&self, id: &DeviceId) -> bool {
        self.outcome(id.as_str()).is_some()
    }

    pub(crate) fn outcome(&self, id: &str) -> Option<&Outcome> {
        self.by_id.get(id)
    }

    /// Returns the devices that have `key`, in the scan's order.
    pub(crate) fn with_key(&self, key: Key) -> impl Iterator<Item = &DeviceId> {
        self.by_key.range((key.clone(), 0)..=(key, usize::MAX)).map(|(_, id)| id)
    }

    /// Returns the offers that have `key`, in the scan's order.
    pub(crate) fn offers_with(&self, key: Key) -> impl Iterator<Item = &Arc<Offer>> {
        self.with_key(key).filter_map(|id| self.offer(id.as_str()))
    }

    /// Returns the attribute's value of each device that has one, whether it is offered or not.
    pub fn values_of(&self, attribute: &str) -> impl Iterator<Item = &Value> {
        let offered = self.offered().map(|offer| &offer.attributes);
        let all = offered.chain(self.unoffered.iter().map(|one| &one.attributes));
        all.filter_map(move |attributes| attributes.get(attribute))
    }

    /// Returns whether a grant or a release since the scan calls for a new assignment.
    pub fn is_stale(&self, entries: &[Entry], holds: &Holds) -> bool {
        let mut new_options = holds.claimed_options.difference(&self.claimed_options);
        new_options.any(|(resource, ..)| self.served.contains(resource))
            || self.moves.blocked_by_holds(entries, &holds.blocking_by_device())
                != self.moves.blocked
    }

    /// Returns the devices whose assignment may differ between two states of the holds.
    pub fn affected_by(&self, before: &Holds, now: &Holds) -> Vec<DeviceId> {
        let held = [before, now].map(Holds::blocking_by_device);
        let ids = held.iter().flat_map(BTreeMap::keys).copied();
        let ids = ids.filter(|id| held[0].get(id) != held[1].get(id));
        let options = before.claimed_options.symmetric_difference(&now.claimed_options);
        let ids = ids.chain(options.map(|(_, id, _)| id.as_str()));
        ids.filter_map(|id| Some(self.outcome(id)?.device().id.clone())).collect()
    }

    /// Returns whether several devices have one ID, so that an ID does not tell which has changed.
    pub(crate) fn has_duplicates(&self) -> bool {
        self.by_id.len() < self.device_count()
    }

    /// Returns the lowest rank that is above `rank`.
    pub(crate) fn rank_after(&self, rank: usize) -> Option<usize> {
        fn first_above<T>(all: &[Arc<T>], rank: usize, of: fn(&T) -> usize) -> Option<usize> {
            all.get(all.partition_point(|one| of(one) <= rank)).map(|one| of(one))
        }
        let offered = self.batches.values().map(|all| first_above(all, rank, |one| one.rank));
        offered.chain([first_above(&self.unoffered, rank, |one| one.rank)]).flatten().min()
    }

    /// Drops the `removed` devices, and puts each of `outcomes` in place of the one with its ID.
    pub(crate) fn update(&mut self, mut outcomes: Vec<Outcome>, removed: &[DeviceId]) {
        outcomes.retain(|new| self.by_id.get(&new.device().id) != Some(new));
        let ids = outcomes.iter().map(|new| &new.device().id).chain(removed);
        let old = Vec::from_iter(ids.filter_map(|id| self.by_id.remove_cow(id)));
        old.iter().flat_map(Outcome::keys).for_each(|key| _ = self.by_key.remove_cow(&key));
        self.unhealthy -= old.iter().filter(|one| one.is_unhealthy_offer()).count();
        self.unhealthy += outcomes.iter().filter(|one| one.is_unhealthy_offer()).count();

        let old_ranks = BTreeSet::from_iter(old.iter().map(Outcome::rank));
        let mut batches: BTreeMap<(usize, ResourceKey), Vec<Arc<Offer>>> = BTreeMap::new();
        let mut unoffered: Option<Vec<Arc<Unoffered>>> = None;
        for (outcome, is_new) in
            old.iter().map(|one| (one, false)).chain(outcomes.iter().map(|one| (one, true)))
        {
            match outcome {
                Outcome::Offered(entry, offer) => {
                    let batch = batches.entry((*entry, offer.resource_key())).or_default();
                    batch.extend(is_new.then(|| Arc::clone(offer)));
                }
                Outcome::Unoffered(one) => {
                    unoffered.get_or_insert_default().extend(is_new.then(|| Arc::clone(one)));
                }
            }
        }
        for (key, new) in batches {
            let batch = self.batches.remove(&key).unwrap_or_default();
            let batch = merge(&batch, &old_ranks, new, |offer| offer.rank);
            self.batches.extend((!batch.is_empty()).then_some((key, batch)));
        }
        if let Some(new) = unoffered {
            self.unoffered = merge(&self.unoffered, &old_ranks, new, |one| one.rank);
        }
        let keys =
            outcomes.iter().flat_map(|new| new.keys().map(|key| (key, new.device().id.clone())));
        self.by_key = self.by_key.insert_many(keys);
        self.by_id =
            self.by_id.insert_many(outcomes.into_iter().map(|new| (new.device().id.clone(), new)));
    }
}

/// Returns `devices` without those of the ranks `dropped`, and with the `new` ones.
fn merge<T>(
    devices: &[Arc<T>],
    dropped: &BTreeSet<usize>,
    new: Vec<Arc<T>>,
    rank: fn(&T) -> usize,
) -> Ranked<T> {
    let mut all = devices.to_vec();
    // A search reads few devices, and reading one costs more than moving the pointers to all others.
    for dropped in dropped.iter().rev() {
        if let Ok(index) = all.binary_search_by_key(dropped, |one| rank(one)) {
            all.remove(index);
        }
    }
    for one in new {
        all.insert(all.partition_point(|other| rank(other) <= rank(&one)), one);
    }
    all.into()
}
