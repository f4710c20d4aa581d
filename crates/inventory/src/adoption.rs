//! This module adopts the slots that another plugin granted under IDs of its own.
//!
//! The kubelet fails a pod at its next admission unless the pod's IDs are listed as healthy. So such
//! an ID stands for the device whose files the pod was granted, until the pod lets go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use devplug_sdk::{Device, DeviceId, Edits, Merge, Node};

use crate::conflicts::UNIQUE_ID_LEN;
use crate::entry::Cdi;
use crate::held_hardware::HeldHardware;
use crate::holds::{HeldSlot, Holds};
use crate::observed_grant::ObservedGrant;
use crate::offer::Offer;
use crate::offers::Offers;
use crate::resource::Slot;

/// This map gives the device behind each adopted slot. It outlives a scan, because another device
/// may take the same paths later.
#[derive(Debug, Default)]
pub(crate) struct Adoptions(BTreeMap<HeldSlot, DeviceId>);

/// The adopted slots whose devices are present.
#[derive(Default)]
pub(crate) struct Adopted<'a> {
    pub(crate) slots: Vec<(&'a HeldSlot, Slot)>,
    /// The number of replicas that those slots take from each device.
    taken: BTreeMap<&'a DeviceId, u32>,
}

impl Adopted<'_> {
    /// Returns the number of containers that can still have the device under its own ID.
    pub(crate) fn replicas_left(&self, offer: &Offer) -> u32 {
        offer.replicas - self.taken.get(&offer.device.id).unwrap_or(&0).min(&offer.replicas)
    }
}

impl Adoptions {
    pub(crate) fn contains(&self, held: &HeldSlot) -> bool {
        self.0.contains_key(held)
    }

    /// Finds the device behind each held ID that the scan does not know.
    pub(crate) fn update<'a>(
        &mut self,
        holds: &'a Holds,
        hardware: &HeldHardware,
        offers: &'a Offers,
    ) -> Adopted<'a> {
        self.0.retain(|(resource, slot), _| holds.contains(resource, slot));
        let with_candidates = |held: &'a HeldSlot| {
            let observed = hardware.observed(held).filter(|observed| !observed.is_ours)?;
            let is_unknown = !held.1.is_replica() && offers.outcome(held.1.device()).is_none();
            is_unknown.then(|| (held, &observed.paths, candidates(held, observed, offers)))
        };
        let served = holds.iter().filter(|held| offers.served.contains(&held.0));
        let mut wanted = Vec::from_iter(served.filter_map(with_candidates));
        // A reply for several devices does not say which ID is which, so those choose last.
        wanted.sort_by_key(|(held, _, candidates)| (!self.contains(held), candidates.len()));

        let mut adopted = Adopted::default();
        // The IDs of one reply cover each of its devices before any device has two of them.
        let mut uses: BTreeMap<(&BTreeSet<String>, &DeviceId), u32> = BTreeMap::new();
        for (held, paths, mut candidates) in wanted {
            let earlier = self.0.get(held);
            candidates.retain(|offer| {
                adopted.replicas_left(offer) > 0 && earlier.is_none_or(|id| *id == offer.device.id)
            });
            let taken = |offer: &&Offer| uses.get(&(paths, &offer.device.id)).copied();
            if let Some(offer) = candidates.into_iter().min_by_key(taken) {
                self.0.insert(held.clone(), offer.device.id.clone());
                *uses.entry((paths, &offer.device.id)).or_default() += 1;
                *adopted.taken.entry(&offer.device.id).or_default() += 1;
                adopted.slots.push((held, slot(held, offer)));
            }
        }
        adopted
    }
}

/// Returns the devices of the hold's resource that its container may have been granted.
fn candidates<'a>(held: &HeldSlot, observed: &ObservedGrant, offers: &'a Offers) -> Vec<&'a Offer> {
    let all = offers.offered().map(|offer| &**offer);
    let all = Vec::from_iter(all.filter(|offer| offer.resource_key() == held.0));
    // A reply that names only CDI devices has no paths.
    if matches!(all[..], [only] if only.replicas > 1 && observed.paths.is_empty()) {
        return all;
    }
    let owners = |path: &String| {
        let file = |offer: &&'a Offer| {
            Some((*offer, offer.own_device_files().find(|file| file.host_path.as_str() == path)?))
        };
        Vec::from_iter(all.iter().filter_map(file))
    };
    let identified = |path: &String| match owners(path)[..] {
        // A long ID with a plain path may be of this backend's own device, which has gone and left
        // its path to another. This backend's own replies name a file with an alias by its link.
        [(offer, file)]
            if held.1.device().len() < UNIQUE_ID_LEN
                || file.alias.is_some()
                || offer.replicas > 1 =>
        {
            Some((&offer.device.id, offer))
        }
        _ => None,
    };
    let by_id = BTreeMap::from_iter(observed.paths.iter().filter_map(identified));
    by_id.into_values().filter(|offer| variables_agree(observed, offer)).collect()
}

/// Returns whether no variable of the reply lists other devices in place of this one.
fn variables_agree(observed: &ObservedGrant, offer: &Offer) -> bool {
    let variables = offer.edits.iter().flat_map(|edits| &edits.env);
    variables.filter(|variable| variable.merge() == Merge::Join).all(|variable| {
        let granted = observed.env.get(variable.name());
        granted.is_none_or(|list| list.split(',').any(|item| item == variable.value()))
    })
}

/// Returns the slot for `held`. The kubelet may grant it again before the release is known, so it
/// has plain paths, as the other plugin's reply had.
fn slot(held: &HeldSlot, offer: &Offer) -> Slot {
    let edits = offer.edits.clone().map(|edits| Edits {
        nodes: edits.nodes.into_iter().map(|file| Node { alias: None, ..file }).collect(),
        files: Vec::new(),
        ..edits
    });
    // As a part, the slot shares the device's cordon.
    let (id, parent) = (DeviceId::fit(held.1.device()), Some(offer.device.id.clone()));
    Slot::of(&Arc::new(Offer {
        device: Device { id, parent, ..offer.device.clone() },
        replicas: 1,
        cdi: Cdi::default(),
        moving_out: true,
        former_aliases: Vec::new(),
        edits,
        ..offer.clone()
    }))
}
