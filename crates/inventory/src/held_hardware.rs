//! This module ties each hold to hardware, by way of device files. The held ID alone is not enough
//! when a device's ID has changed, or when the hold is in a resource that this backend does not
//! serve.
//!
//! An alias is a stable name that a backend gives to a device file that the kernel may renumber.
//! The Allocate reply names a symbolic link of that name instead of the file.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use devplug_sdk::{DeviceId, Edits, Health, Node};

use crate::holds::HeldSlot;
use crate::observed_grant::{ObservedGrant, TrackedDeviceFile};
use crate::offer::Offer;
use crate::resource_key::ResourceKey;
use crate::slots::SlotId;

/// This map records the hardware behind each hold on one backend's devices.
#[derive(Debug, Default)]
pub(crate) struct HeldHardware(BTreeMap<HeldSlot, Hardware>);

/// The hardware behind one hold.
#[derive(Debug, Default)]
struct Hardware {
    observed: ObservedGrant,
    /// This map gives, for the current alias of each tracked device file, the name of its symbolic
    /// link in the reply.
    aliases: BTreeMap<DeviceId, DeviceId>,
}

/// This index gives the holds on each device file that belongs to only one device of a scan. A file
/// that several devices have, such as `/dev/vfio/vfio`, identifies none of them.
#[derive(Default)]
pub(crate) struct HeldDeviceFiles<'a> {
    by_alias: BTreeMap<&'a str, Vec<&'a HeldSlot>>,
    by_path: BTreeMap<&'a str, Vec<&'a HeldSlot>>,
}

impl HeldHardware {
    pub(crate) fn retain(&mut self, is_held: impl Fn(&HeldSlot) -> bool) {
        self.0.retain(|held, _| is_held(held));
    }

    /// Records the hardware behind a held slot while the slot's ID still names that hardware.
    pub(crate) fn record_offer(&mut self, held: &HeldSlot, offer: &Offer) {
        let hardware = self.0.entry(held.clone()).or_default();
        hardware.observed.is_ours = true;
        if hardware.aliases.is_empty() {
            let aliases = offer.own_device_files().filter_map(|file| file.alias.clone());
            hardware.aliases = aliases.map(|alias| (alias.clone(), alias)).collect();
        }
    }

    /// Records an observed grant. A path may pass to another device later, so the path of each
    /// tracked file is turned into an alias at once.
    pub(crate) fn record_observed_grant(
        &mut self,
        held: HeldSlot,
        mut observed: ObservedGrant,
        offers: &[Arc<Offer>],
    ) {
        let alias_at = |path: &String| {
            let mut all = offers.iter().flat_map(|offer| offer.device_files());
            all.find(|file| file.host_path.as_str() == path)?.alias.clone()
        };
        let aliases =
            observed.tracked_files.drain(..).filter_map(|TrackedDeviceFile { link, path }| {
                let alias = path.as_ref().and_then(alias_at).or(link.clone())?;
                Some((alias.clone(), link.unwrap_or(alias)))
            });
        let aliases: BTreeMap<DeviceId, DeviceId> = aliases.collect();
        let hardware = self.0.entry(held).or_default();
        if !aliases.is_empty() {
            hardware.aliases = aliases;
        }
        observed.is_ours |= hardware.observed.is_ours;
        hardware.observed = observed;
    }

    /// Returns whether this backend is known to have granted the slot.
    pub(crate) fn is_ours(&self, held: &HeldSlot) -> bool {
        self.0.get(held).is_some_and(|hardware| hardware.observed.is_ours)
    }

    /// Returns whether the Allocate reply shows that a hold with the offer's ID is on the offer's
    /// device.
    pub(crate) fn confirms(&self, held: &HeldSlot, offer: &Offer) -> bool {
        let Some(Hardware { observed, .. }) = self.0.get(held) else { return false };
        let names_device =
            |value: &str| value.split(',').any(|item| item == offer.device.id.as_str());
        let mut variables = offer.edits.iter().flat_map(|edits| &edits.env);
        observed.is_ours
            || observed.names_file_of(offer)
            || variables.any(|variable| {
                names_device(variable.value())
                    && observed.env.get(variable.name()).is_some_and(|value| names_device(value))
            })
    }

    /// Indexes `holds` by device file. Each hold comes with a flag that says whether its resource
    /// is this backend's. If so, and if no alias is recorded for the hold, its device ID is taken
    /// as an alias.
    pub(crate) fn index<'a>(
        &'a self,
        holds: impl Iterator<Item = (&'a HeldSlot, bool)>,
        offers: &[Arc<Offer>],
    ) -> HeldDeviceFiles<'a> {
        let mut index = HeldDeviceFiles::default();
        let by_id = LazyCell::new(|| {
            BTreeMap::from_iter(offers.iter().map(|offer| (offer.device.id.as_str(), offer)))
        });
        for (held, is_ours) in holds {
            let hardware = self.0.get(held);
            let mut aliases = Vec::from_iter(
                hardware.iter().flat_map(|one| one.aliases.keys()).map(DeviceId::as_str),
            );
            aliases.extend((is_ours && aliases.is_empty()).then(|| held.1.device()));
            aliases
                .into_iter()
                .for_each(|alias| index.by_alias.entry(alias).or_default().push(held));
            // If a reply covers several devices and the held ID still names one of them, the
            // reply's other device files belong to the other devices.
            let is_known_by_id = |observed: &ObservedGrant| {
                observed.has_other_devices
                    && by_id.get(held.1.device()).is_some_and(|offer| observed.names_file_of(offer))
            };
            let observed = hardware.map(|one| &one.observed).filter(|one| !is_known_by_id(one));
            for path in observed.iter().flat_map(|one| &one.paths) {
                index.by_path.entry(path).or_default().push(held);
            }
        }
        if index.by_alias.is_empty() && index.by_path.is_empty() {
            return index;
        }
        let mut owners: BTreeMap<&str, &DeviceId> = BTreeMap::new();
        for (id, file) in
            offers.iter().flat_map(|one| one.device_files().map(|file| (&one.device.id, file)))
        {
            let alias = file.alias.as_ref().map(DeviceId::as_str);
            let path = file.host_path.as_str();
            let is_held = index.by_path.contains_key(path)
                || alias.is_some_and(|alias| index.by_alias.contains_key(alias));
            if is_held && *owners.entry(path).or_insert(id) != id {
                index.by_path.remove(path);
                alias.map(|alias| index.by_alias.remove(alias));
            }
        }
        index
    }

    /// Returns whether a device file of the hold belongs to another device than `offer`, which has
    /// the hold's ID.
    pub(crate) fn has_moved(&self, held: &HeldSlot, offer: &Offer, offers: &[Arc<Offer>]) -> bool {
        let has = |offer: &Offer, alias| {
            offer.device_files().any(|file| file.alias.as_ref() == Some(alias))
        };
        let mut aliases = self.0.get(held).into_iter().flat_map(|one| one.aliases.keys());
        aliases.any(|alias| !has(offer, alias) && offers.iter().any(|other| has(other, alias)))
    }

    /// Returns an offer for a held slot whose hardware has since got another ID or moved to another
    /// resource. The offer has the slot's device ID and only the slot's device files, so that the
    /// reply in the kubelet's checkpoint stays valid.
    pub(crate) fn former_offer(
        &self,
        held: &HeldSlot,
        index: &HeldDeviceFiles,
        offers: &[Arc<Offer>],
    ) -> Option<Offer> {
        let (ResourceKey { name, via }, slot) = held;
        let link_of = |file: &Node| {
            let alias = file.alias.as_ref()?;
            index.by_alias.get(alias.as_str())?.contains(&held).then(|| {
                self.0.get(held).and_then(|one| one.aliases.get(alias)).unwrap_or(alias).clone()
            })
        };
        let sources =
            offers.iter().filter(|offer| offer.device_files().any(|file| link_of(file).is_some()));
        let sources = Vec::from_iter(sources);
        let mut former = Offer::clone(sources.first()?);
        let own = sources.iter().flat_map(|offer| &offer.edits).flat_map(|edits| &edits.nodes);
        let own = Vec::from_iter(own.filter(|file| link_of(file).is_some()));
        let others = own.iter().flat_map(|file| index.holds_on(file));
        let other_slot = others.map(|other| &other.1).find(|other| other.device() != slot.device());
        let has_all_files = self.0.get(held).is_none_or(|one| one.aliases.len() <= own.len());
        let unhealthy_reason = sources.iter().find_map(|offer| offer.device.health.reason());
        former.device.health = match (unhealthy_reason, other_slot) {
            (Some(reason), _) => Health::Unhealthy(reason.to_owned()),
            (_, Some(other_slot)) => {
                Health::Unhealthy(format!("it cannot be distinguished from {other_slot}"))
            }
            _ if !has_all_files => Health::Unhealthy("one of its device files is gone".to_owned()),
            _ => Health::Healthy,
        };
        let mut edits = Edits { files: Vec::new(), ..former.edits.take()? };
        edits.nodes.retain(|file| file.alias.is_none());
        edits
            .nodes
            .extend(own.iter().map(|file| Node { alias: link_of(file), ..Node::clone(file) }));
        former.device.id = slot.device().parse().ok()?;
        let (resource, via) = (name.clone(), via.clone());
        Some(Offer { resource, via, moving_out: true, edits: Some(edits), ..former })
    }
}

impl<'a> HeldDeviceFiles<'a> {
    /// Returns the holds on the alias of `file`.
    fn holds_on(&self, file: &Node) -> impl Iterator<Item = &'a HeldSlot> {
        let holds = file.alias.as_ref().and_then(|alias| self.by_alias.get(alias.as_str()));
        holds.into_iter().flatten().copied()
    }

    /// Returns the holds that may be on a device file with an alias.
    pub(crate) fn holds_by_alias(&self) -> impl Iterator<Item = &'a HeldSlot> {
        self.by_alias.values().flatten().copied()
    }

    /// Returns the path of a device file of the offer that a pod holds under another ID, and that
    /// hold.
    pub(crate) fn conflict<'o>(&self, offer: &'o Offer) -> Option<(&'o str, &'a HeldSlot)> {
        let is_other = |slot: &SlotId| slot.device() != offer.device.id.as_str();
        offer.own_device_files().find_map(|file| {
            let path = file.host_path.as_str();
            // Device files such as `/dev/fuse` are meant to be shared, and so is a device for which
            // the config sets replicas.
            let is_exclusive = offer.replicas == 1
                && (file.alias.is_some() || path.ends_with(|c: char| c.is_ascii_digit()));
            let by_path = self.by_path.get(path).filter(|_| is_exclusive);
            let mut holds = self.holds_on(file).chain(by_path.into_iter().flatten().copied());
            Some((path, holds.find(|held| is_other(&held.1))?))
        })
    }
}
