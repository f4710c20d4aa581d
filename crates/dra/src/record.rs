//! A prepared claim, as it is saved.

use devplug_inventory::{HeldSlot, ResourceKey, Via};
use devplug_node::Stored;
use devplug_sdk::text;
use serde::{Deserialize, Serialize};

/// The file of all claims.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub(crate) claims: Vec<Claim>,
}

impl Stored for Saved {
    const VERSION: u32 = 1;
    const NAME: &str = "the record of claims";
}

/// What one driver has of a ResourceClaim. It is all that preparing it again needs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The claim's.
    pub uid: String,
    /// The same.
    pub namespace: String,
    /// The same.
    pub name: String,
    /// The driver that prepared it.
    pub driver: String,
    /// When, in seconds of Unix time.
    pub since: u64,
    /// Whether the backends have reset its devices. They must not again, since a pod may be running.
    pub is_reset: bool,
    /// In the order of the allocation.
    pub devices: Vec<ClaimDevice>,
}

/// A device of a claim.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimDevice {
    /// The request that it serves.
    pub request: String,
    /// Its pool in the API.
    pub pool: String,
    /// Its backend.
    pub backend: String,
    /// The resource that it was in.
    pub resource: String,
    /// Its ID.
    pub id: String,
    /// What it is part of.
    pub parent: Option<String>,
    /// The claim has admin access, which keeps the device from nobody.
    pub is_admin: bool,
}

impl Claim {
    /// Tells it from all others, in a form that fits a file's and a CDI device's name.
    pub(crate) fn key(&self) -> String {
        key(&self.driver, &self.uid)
    }

    /// Whether the two are of one claim and one driver.
    pub fn is(&self, other: &Self) -> bool {
        self.driver == other.driver && self.uid == other.uid
    }

    /// The slots that it keeps from others.
    pub(crate) fn holds(&self) -> impl Iterator<Item = HeldSlot> {
        self.devices.iter().filter(|member| !member.is_admin).filter_map(|member| {
            let via = Via::Dra(self.driver.as_str().into());
            Some((
                ResourceKey { name: member.resource.parse().ok()?, via },
                member.id.as_str().into(),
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
    let saved: Saved = devplug_node::fuzzing::read_state(bytes).unwrap_or_default();
    saved.claims.iter().map(|claim| (claim.key(), claim.holds().count())).collect()
}

impl ClaimDevice {
    /// Whether the two are one device, or one is part of the other.
    pub(crate) fn excludes(&self, other: &Self) -> bool {
        let covers = |a: &Self, b: &Self| a.id == b.id || b.parent.as_ref() == Some(&a.id);
        !(self.is_admin || other.is_admin)
            && self.backend == other.backend
            && (covers(self, other) || covers(other, self))
    }
}
