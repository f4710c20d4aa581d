//! This module defines the outcome of a scan: the devices that are offered in a resource, and those
//! that are not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use devplug_sdk::{AbsolutePath, CdiHook, Device, DeviceId, Edits, Node, ResourceName, Value};

use crate::attributes::Attributes;
use crate::claim_options::{AllowedOptions, ClaimOptions, ClaimedOptions, Variant};
use crate::entry::{Cdi, Entry, Placement};
use crate::holds::Holds;
use crate::moves::Moves;
use crate::resource_key::{ResourceKey, Via};

/// An offer is a device that an entry took for a resource, with everything that is needed to list
/// and grant the device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    /// The device, whose attributes have moved to `attributes`. The device is unhealthy if `edits`
    /// is `None`.
    pub device: Device,
    /// Whether the scan found the device itself unhealthy, and not only impossible to grant.
    pub is_broken: bool,
    /// The attributes of the device.
    pub attributes: Attributes,
    /// The name of the resource that the device is in.
    pub resource: ResourceName,
    /// The front end that serves the resource.
    pub via: Via,
    /// The number of containers that can share the device.
    pub replicas: u32,
    /// The settings for passing the device to the container through CDI.
    pub cdi: Cdi,
    /// Whether the kubelet is told the device's NUMA node.
    pub topology: bool,
    /// The entry's placement policy, which applies to the whole resource.
    pub placement: Option<Placement>,
    /// The entry's limit on the slots of one container, which applies to the whole resource.
    pub max_request: Option<usize>,
    /// Whether the device stays in this resource only until a pod releases it, because the config
    /// or the scan puts it elsewhere.
    pub moving_out: bool,
    /// The position of the device in the scan. Among equally good devices, the earlier one is
    /// preferred.
    pub rank: usize,
    /// Everything that a container needs to use the device, or `None` if the device cannot be
    /// granted.
    pub edits: Option<Edits>,
    /// The hooks of the CDI entries, for all devices of the same entry of the config.
    pub cdi_hooks: Arc<[CdiHook]>,
    /// Each alias that one of the device files may have had before, with the file's current alias.
    pub former_aliases: Vec<(DeviceId, DeviceId)>,
    /// The host paths of the device files that come with every device of the resource.
    pub common_device_files: Arc<BTreeSet<AbsolutePath>>,
    /// The options that a ResourceClaim may set.
    pub claim_options: Arc<AllowedOptions>,
    /// How the device is granted with the options of each claim that has it, or why it cannot be.
    pub variants: BTreeMap<ClaimOptions, Result<Variant, String>>,
}

impl Offer {
    /// Returns the key of the resource that the device is in.
    pub fn resource_key(&self) -> ResourceKey {
        ResourceKey { name: self.resource.clone(), via: self.via.clone() }
    }

    /// Returns all device files that a container can get with the device, in the Allocate reply or
    /// through CDI.
    pub fn device_files(&self) -> impl Iterator<Item = &Node> {
        self.edits.iter().flat_map(device_files)
    }

    /// Returns the device files that can identify this device, which excludes those that are common
    /// to the resource.
    pub(crate) fn own_device_files(&self) -> impl Iterator<Item = &Node> {
        self.device_files().filter(|file| !self.common_device_files.contains(&file.host_path))
    }

    /// Returns whether the device files and mounts go into a CDI spec that the daemon writes,
    /// instead of the Allocate reply.
    pub fn paths_go_through_cdi(&self) -> bool {
        self.cdi.is_on() && self.edits.as_ref().is_some_and(|edits| edits.cdi_entries.is_empty())
    }
}

/// Returns the device files of `edits`, including those of its named CDI entries.
pub(crate) fn device_files(edits: &Edits) -> impl Iterator<Item = &Node> {
    let named = edits.cdi_entries.iter().filter(|entry| entry.name.is_some());
    edits.nodes.iter().chain(named.flat_map(|entry| &entry.nodes))
}

/// Removes the device files that only repeat an earlier one under a former alias. Returns each such
/// alias with the current one.
pub(crate) fn take_former_aliases(edits: &mut Edits) -> Vec<(DeviceId, DeviceId)> {
    let mut former = Vec::new();
    for file in std::mem::take(&mut edits.nodes) {
        let is_same = |other: &&Node| {
            (&other.host_path, &other.container_path) == (&file.host_path, &file.container_path)
        };
        match (edits.nodes.iter().find(is_same).and_then(|first| first.alias.clone()), &file.alias)
        {
            (Some(current), Some(alias)) if current != *alias => {
                former.push((alias.clone(), current));
            }
            _ => edits.nodes.push(file),
        }
    }
    edits.nodes.shrink_to_fit();
    former
}

/// A device that a scan found and that is in no resource.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unoffered {
    /// The device, whose attributes have moved to `attributes`.
    pub device: Device,
    /// The attributes of the device.
    pub attributes: Attributes,
    /// The reason why the device cannot be offered, or `None` if no entry selects it.
    pub reason: Option<String>,
}

/// The outcome of one scan, in which each device is either offered or not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offers {
    /// The devices that an entry took.
    pub offered: Vec<Arc<Offer>>,
    /// All other devices of the scan.
    pub unoffered: Vec<Unoffered>,
    /// The resources that this backend serves. The caller passes them to the next
    /// `DeviceAssignment::new`, even after a restart.
    pub served: BTreeSet<ResourceKey>,
    pub(crate) moves: Moves,
    /// The claims' options that were known at the scan.
    pub(crate) claimed_options: ClaimedOptions,
}

impl Offers {
    /// Returns the outcome of a scan that finds no device for the resources that are `served`.
    pub fn none(served: BTreeSet<ResourceKey>) -> Self {
        let moves = Moves { served: served.clone(), ..Moves::default() };
        let (offered, unoffered, claimed_options) = Default::default();
        Self { offered, unoffered, served, moves, claimed_options }
    }

    /// Returns the attribute's value of each device that has one, whether it is offered or not.
    pub fn values_of(&self, attribute: &str) -> impl Iterator<Item = &Value> {
        let offered = self.offered.iter().map(|offer| &offer.attributes);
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
}
