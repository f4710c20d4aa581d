//! This module ties each hold to hardware, by way of device files. The held ID alone is not enough
//! when a device's ID has changed, or when the hold is in a resource that this backend does not
//! serve.
//!
//! An alias is a stable name that a backend gives to a device file that the kernel may renumber.
//! The Allocate reply names a symbolic link of that name instead of the file.

use std::collections::BTreeMap;
use std::sync::Arc;

use devplug_sdk::{DeviceId, Edits, Health, Node, ResourceName};

use crate::holds::{HeldSlot, Holds};
use crate::observed_grant::{ObservedGrant, TrackedDeviceFile};
use crate::offer::Offer;
use crate::offers::{Key, Offers};
use crate::resource_key::ResourceKey;
use crate::slots::SlotId;

/// This map records the hardware behind each hold on one backend's devices.
#[derive(Debug, Default)]
pub(crate) struct HeldHardware(BTreeMap<HeldSlot, Hardware>);

/// The hardware behind one hold.
#[derive(Debug, Default)]
struct Hardware {
    observed: ObservedGrant,
    /// This map gives, for the recorded alias of each tracked device file, the name of its symbolic
    /// link in the reply.
    aliases: BTreeMap<DeviceId, DeviceId>,
    /// This map gives the current alias of each file whose recorded alias is a former one.
    renamed: BTreeMap<DeviceId, DeviceId>,
}

impl Hardware {
    /// Returns the current alias of each tracked device file, with the name of its symbolic link.
    fn links(&self) -> impl Iterator<Item = (&DeviceId, &DeviceId)> {
        self.aliases.iter().map(|(alias, link)| (self.renamed.get(alias).unwrap_or(alias), link))
    }
}

/// This index gives the holds on the device files of a scan.
#[derive(Default, Hash)]
pub(crate) struct HeldDeviceFiles<'a> {
    by_alias: BTreeMap<&'a str, Vec<&'a HeldSlot>>,
    /// A file that several devices have, such as `/dev/vfio/vfio`, identifies none of them and is
    /// left out.
    by_path: BTreeMap<&'a str, Vec<&'a HeldSlot>>,
    /// This map gives, for each held alias, the number of each resource's devices that have it.
    owners: BTreeMap<DeviceId, BTreeMap<ResourceName, usize>>,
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
        offers: &Offers,
    ) {
        let alias_at = |path: &String| {
            let owners = offers.offers_with(Key::Path(path.parse().ok()?));
            let all = owners.flat_map(|offer| offer.device_files());
            all.filter(|file| file.host_path.as_str() == path).find_map(|file| file.alias.clone())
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

    /// Moves each hold on a vanished alias to the device file that had that alias before. The
    /// device must be in the hold's resource, because the pod asked for a device of that kind.
    pub(crate) fn follow_former_aliases(&mut self, holds: &Holds, offers: &Offers) {
        self.0.values_mut().for_each(|hardware| hardware.renamed.clear());
        let mut current: BTreeMap<(ResourceKey, &str), &DeviceId> = BTreeMap::new();
        for offer in offers.offers_with(Key::FormerAliases) {
            for (former, alias) in &offer.former_aliases {
                current.insert((offer.resource_key(), former.as_str()), alias);
            }
        }
        if current.is_empty() {
            return;
        }
        for held in holds.iter() {
            let current = |alias: &str| current.get(&(held.0.clone(), alias)).copied().cloned();
            let hardware = self.0.entry(held.clone()).or_default();
            if hardware.aliases.is_empty() && current(held.1.device()).is_some() {
                hardware
                    .aliases
                    .extend(held.1.device().parse().map(|id: DeviceId| (id.clone(), id)));
            }
            let aliases = hardware.aliases.keys();
            hardware.renamed =
                aliases.filter_map(|old| Some((old.clone(), current(old.as_str())?))).collect();
        }
    }

    /// Returns what the slot's container was granted, if that is recorded.
    pub(crate) fn observed(&self, held: &HeldSlot) -> Option<&ObservedGrant> {
        self.0.get(held).map(|hardware| &hardware.observed)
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
        offers: &Offers,
    ) -> HeldDeviceFiles<'a> {
        let mut index = HeldDeviceFiles::default();
        for (held, is_ours) in holds {
            let hardware = self.0.get(held);
            let mut aliases = Vec::from_iter(
                hardware.into_iter().flat_map(Hardware::links).map(|(alias, _)| alias.as_str()),
            );
            aliases.extend((is_ours && aliases.is_empty()).then(|| held.1.device()));
            aliases
                .into_iter()
                .for_each(|alias| index.by_alias.entry(alias).or_default().push(held));
            // If a reply covers several devices and the held ID still names one of them, the
            // reply's other device files belong to the other devices.
            let is_known_by_id = |observed: &ObservedGrant| {
                observed.has_other_devices
                    && offers
                        .offer(held.1.device())
                        .is_some_and(|offer| observed.names_file_of(offer))
            };
            let observed = hardware.map(|one| &one.observed).filter(|one| !is_known_by_id(one));
            for path in observed.iter().flat_map(|one| &one.paths) {
                index.by_path.entry(path).or_default().push(held);
            }
        }
        let has_several_owners = |path| offers.with_key(Key::Path(path)).nth(1).is_some();
        index.by_path.retain(|path, _| !path.parse().is_ok_and(has_several_owners));
        for alias in index.by_alias.keys().filter_map(|alias| alias.parse::<DeviceId>().ok()) {
            for offer in offers.offers_with(Key::Alias(alias.clone())) {
                let owners = index.owners.entry(alias.clone()).or_default();
                *owners.entry(offer.resource.clone()).or_default() += 1;
            }
        }
        index
    }

    /// Returns whether a device file of the hold has another alias now, or belongs to another
    /// device than `offer`, which has the hold's ID.
    pub(crate) fn has_moved(&self, held: &HeldSlot, offer: &Offer, offers: &Offers) -> bool {
        let Some(hardware) = self.0.get(held) else { return false };
        let is_elsewhere = |alias: &DeviceId| {
            !offer.device_files().any(|file| file.alias.as_ref() == Some(alias))
                && offers.with_key(Key::Alias(alias.clone())).next().is_some()
        };
        !hardware.renamed.is_empty() || hardware.aliases.keys().any(is_elsewhere)
    }

    /// Returns an offer for a held slot whose hardware has since got another ID or moved to another
    /// resource. The offer has the slot's device ID and only the slot's device files, so that the
    /// reply in the kubelet's checkpoint stays valid.
    pub(crate) fn former_offer(
        &self,
        held: &HeldSlot,
        index: &HeldDeviceFiles,
        offers: &Offers,
    ) -> Option<Offer> {
        let (ResourceKey { name, via }, slot) = held;
        let link_of = |file: &Node| {
            let alias = file.alias.as_ref()?;
            index.by_alias.get(alias.as_str())?.contains(&held).then(|| {
                let mut links = self.0.get(held).into_iter().flat_map(Hardware::links);
                links.find(|(current, _)| *current == alias).map_or(alias, |(_, link)| link).clone()
            })
        };
        // Of several devices that have a file, one in the hold's own resource stands for it.
        let (near, far): (Vec<&Arc<Offer>>, Vec<&Arc<Offer>>) =
            offers.offered().partition(|offer| offer.resource == *name);
        let (mut sources, mut own): (Vec<&Arc<Offer>>, Vec<&Node>) = Default::default();
        for offer in near.into_iter().chain(far) {
            let is_new = |file: &&Node| {
                link_of(file).is_some() && own.iter().all(|known| known.alias != file.alias)
            };
            if offer.device_files().any(|file| is_new(&file)) {
                let files = offer.edits.iter().flat_map(|edits| &edits.nodes);
                own.extend(Vec::from_iter(files.filter(is_new)));
                sources.push(offer);
            }
        }
        let mut former = Offer::clone(sources.first()?);
        let others = own.iter().flat_map(|file| index.holds_on(file, name));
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
        former.is_broken = !has_all_files || sources.iter().any(|offer| offer.is_broken);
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
    /// Returns the holds that keep a device of `resource` from having `file`. If the config gives
    /// the file to several devices, a hold counts only where the file still identifies one.
    fn holds_on(&self, file: &Node, resource: &ResourceName) -> impl Iterator<Item = &'a HeldSlot> {
        let owners = file.alias.as_ref().and_then(|alias| self.owners.get(alias));
        let counts = move |held: &&HeldSlot| {
            owners.is_none_or(|owners| {
                owners.values().sum::<usize>() == 1
                    || (held.0.name == *resource && owners.get(resource) == Some(&1))
            })
        };
        let holds = file.alias.as_ref().and_then(|alias| self.by_alias.get(alias.as_str()));
        holds.into_iter().flatten().copied().filter(counts)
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
            let mut holds =
                self.holds_on(file, &offer.resource).chain(by_path.into_iter().flatten().copied());
            Some((path, holds.find(|held| is_other(&held.1))?))
        })
    }
}
