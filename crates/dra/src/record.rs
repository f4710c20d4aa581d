//! These types are the saved form of the prepared claims.

use devplug_inventory::{HeldSlot, ResourceKey, Via};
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
        self.devices.iter().filter(|device| !device.is_admin).filter_map(|device| {
            let via = Via::Dra(self.driver.as_str().into());
            Some((
                ResourceKey { name: device.resource.parse().ok()?, via },
                device.id.as_str().into(),
            ))
        })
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
    /// Returns whether two claims cannot have these devices at once, because they are the same
    /// device or one is a part of the other. Admin access conflicts with nothing.
    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        let covers = |a: &Self, b: &Self| a.id == b.id || b.parent.as_ref() == Some(&a.id);
        !(self.is_admin || other.is_admin)
            && self.backend == other.backend
            && (covers(self, other) || covers(other, self))
    }
}
