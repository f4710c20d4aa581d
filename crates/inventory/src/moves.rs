//! This module decides which devices must stay in their resource for the time being. A device that
//! the config wants elsewhere moves only after its pod has released it.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::DeviceId;

use crate::entry::{Entry, EntryState, covering_entry, has_literal_entry};
use crate::holds::HeldSlot;
use crate::resource_key::{ResourceKey, Via};
use crate::shared::SharedMap;

/// The state of the moves between resources, as of one scan.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Moves {
    /// The resource in which the config wants each device, if any.
    pub(crate) wanted: SharedMap<DeviceId, Option<ResourceKey>>,
    /// The devices that a hold keeps from moving, each with the index of the entry and the resource
    /// that it stays in.
    pub(crate) blocked: BTreeMap<DeviceId, (usize, ResourceKey)>,
    /// The resources that this backend served before the scan.
    pub(crate) served: BTreeSet<ResourceKey>,
}

impl Moves {
    /// Returns the index of the entry that serves the devices that are held in the resource `name`.
    pub(crate) fn serving_entry(&self, entries: &[Entry], name: &ResourceKey) -> Option<usize> {
        let index =
            covering_entry(entries, name).filter(|n| entries[*n].state != EntryState::Ceded);
        let is_ours = name.via != Via::Plugin
            || has_literal_entry(entries, name)
            || self.served.contains(name);
        index.filter(|_| is_ours)
    }

    /// Returns the devices that a pod holds in another resource than the config wants, each with
    /// the entry and the resource that it stays in.
    pub(crate) fn blocked_by_holds(
        &self,
        entries: &[Entry],
        blocking_holds: &BTreeMap<&str, Vec<&HeldSlot>>,
    ) -> BTreeMap<DeviceId, (usize, ResourceKey)> {
        let blocked_move = |(&device, held): (&&str, &Vec<&HeldSlot>)| {
            let (id, wanted) = self.wanted.get_full(device)?;
            let mut elsewhere =
                held.iter().map(|held| &held.0).filter(|name| Some(*name) != wanted.as_ref());
            elsewhere.find_map(|name| {
                Some((id.clone(), (self.serving_entry(entries, name)?, name.clone())))
            })
        };
        blocking_holds.iter().filter_map(blocked_move).collect()
    }
}
