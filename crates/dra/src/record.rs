//! These types are the saved form of the prepared claims.

use std::collections::BTreeSet;

use devplug_inventory::{ClaimOptions, HeldSlot, ResourceKey, SlotId, Via};
use devplug_k8s::claims::ContainerClaims;
use devplug_node::{ClaimUse, KubeletPods, Stored};
use devplug_sdk::text;
use serde::{Deserialize, Serialize};

/// The contents of the file that records all claims.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedClaims {
    pub(crate) claims: Vec<Claim>,
}

impl Stored for SavedClaims {
    const VERSION: u32 = 1;
    const NAME: &str = "the record of claims";
}

/// One driver's part of a ResourceClaim, with all that is needed to prepare it again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The UID of the ResourceClaim.
    pub uid: String,
    /// The namespace of the ResourceClaim.
    pub namespace: String,
    /// The name of the ResourceClaim.
    pub name: String,
    /// The name of the driver that prepared the claim.
    pub driver: String,
    /// The time at which the claim was prepared, in seconds of Unix time.
    pub since: u64,
    /// Whether the backends have reset the claim's devices. A second reset must not happen, since a
    /// pod may be running.
    pub is_reset: bool,
    /// The claim's devices, in the order of the allocation.
    pub devices: Vec<ClaimDevice>,
    /// The names of the pods that the claim was reserved for when it was prepared. Earlier releases
    /// did not record them.
    #[serde(default)]
    pub pods: Vec<String>,
    /// The UIDs of those pods. A pod that replaces another can have its name and other containers.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub pod_uids: BTreeSet<String>,
    /// The name that the claim's pod gives it, if it was made from a template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_claim_name: Option<String>,
    /// What each container of those pods takes that uses the claim. The set is empty if that is
    /// not known.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub containers: BTreeSet<ContainerClaims>,
}

/// A device of a claim.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimDevice {
    /// The name of the claim's request that the device was allocated for.
    pub request: String,
    /// The name of the device's pool in the API.
    pub pool: String,
    /// The name of the device's backend.
    pub backend: String,
    /// The resource that the device was in when the claim was prepared.
    pub resource: String,
    /// The device ID.
    pub id: String,
    /// The ID of the device's parent, if the device is a part of another.
    pub parent: Option<String>,
    /// Whether the claim has admin access to the device, which is not a hold.
    pub is_admin: bool,
    /// The number of the replica that the claim holds, if the device is shared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<u32>,
    /// The ID that the scheduler gave to this share of the device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share_id: Option<String>,
    /// The options that the claim and its DeviceClass set for the device.
    #[serde(default, skip_serializing_if = "ClaimOptions::is_empty")]
    pub options: ClaimOptions,
}

impl Claim {
    /// Returns a key that is unique to the claim and its driver, and is valid in the name of a file
    /// or a CDI device.
    pub(crate) fn key(&self) -> String {
        key(&self.driver, &self.uid)
    }

    /// Returns whether both records are for the same ResourceClaim and the same driver.
    pub fn is_same_claim(&self, other: &Self) -> bool {
        self.driver == other.driver && self.uid == other.uid
    }

    /// Returns whether both records have the same namespace and name, which a later ResourceClaim
    /// can have too.
    pub(crate) fn has_same_name(&self, other: &Self) -> bool {
        self.namespace == other.namespace && self.name == other.name
    }

    /// Returns what the kubelet's pods, if it has answered, show about the claim.
    pub(crate) fn use_by(&self, pods: Option<&KubeletPods>) -> ClaimUse {
        pods.map_or(ClaimUse::Unknown, |all| all.claim_use(&self.namespace, &self.name, &self.pods))
    }

    /// Returns the slots that the claim holds.
    pub(crate) fn holds(&self) -> impl Iterator<Item = HeldSlot> {
        let held = self.devices.iter().filter(|device| !device.is_admin);
        held.filter_map(|device| Some((self.resource_key(device)?, device.slot())))
    }

    /// Returns each device for which the claim has options, with its resource.
    pub(crate) fn options(&self) -> impl Iterator<Item = (ResourceKey, String, ClaimOptions)> {
        let devices = self.devices.iter().filter(|device| !device.options.is_empty());
        devices
            .filter_map(|one| Some((self.resource_key(one)?, one.id.clone(), one.options.clone())))
    }

    /// Returns whether one of the claim's containers names several claims or requests.
    pub(crate) fn is_combined(&self) -> bool {
        self.containers.iter().any(|container| container.len() > 1)
    }

    /// Returns the claim as `NAMESPACE/NAME`.
    pub(crate) fn label(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    fn resource_key(&self, device: &ClaimDevice) -> Option<ResourceKey> {
        let via = Via::Dra(self.driver.as_str().into());
        Some(ResourceKey { name: device.resource.parse().ok()?, via })
    }
}

pub(crate) fn key(driver: &str, uid: &str) -> String {
    format!("{}-{}", text::fit(uid, "-", 36), text::digest(driver))
}

/// Reads a record as a daemon does. Returns each claim's key and how many devices it holds.
#[cfg(fuzzing)]
pub fn read_record(bytes: &[u8]) -> Vec<(String, usize)> {
    let saved: SavedClaims = devplug_node::fuzzing::read_state(bytes).unwrap_or_default();
    saved.claims.iter().map(|claim| (claim.key(), claim.holds().count())).collect()
}

impl ClaimDevice {
    /// Returns the slot that stands for this use of the device.
    pub(crate) fn slot(&self) -> SlotId {
        self.replica.map_or_else(|| self.id.as_str().into(), |n| SlotId::replica(&self.id, n))
    }

    /// Returns whether two claims cannot have these devices at once, because they are the same
    /// device or replica, or one is a part of the other. Admin access conflicts with nothing.
    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        let is_part = |a: &Self, b: &Self| a.parent.as_ref() == Some(&b.id);
        let are_other_replicas = self.replica.zip(other.replica).is_some_and(|(a, b)| a != b);
        !(self.is_admin || other.is_admin)
            && self.backend == other.backend
            && ((self.id == other.id && !are_other_replicas)
                || is_part(self, other)
                || is_part(other, self))
    }
}
