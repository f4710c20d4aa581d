//! This module defines what becomes of a scanned device: it is offered in a resource, or it is not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use devplug_sdk::{AbsolutePath, CdiHook, Device, DeviceId, Edits, Node, ResourceName};

use crate::attributes::Attributes;
use crate::claim_options::{AllowedOptions, ClaimOptions, Variant};
use crate::entry::{Cdi, Placement};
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
    /// This number rises with the device's position in the scan. Among equally good devices, the
    /// earlier one is preferred.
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
    /// See [`Offer::rank`].
    pub rank: usize,
    /// The reason why the device cannot be offered, or `None` if no entry selects it.
    pub reason: Option<String>,
}
