//! The reports show DRA drivers and ResourceClaims in this form.

use devplug_node::ContainerRef;
use serde::{Deserialize, Serialize};

use crate::registration::Registration;

/// The state of one DRA driver.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Driver {
    /// The name of the driver.
    pub name: String,
    /// The driver's registration with the kubelet.
    #[serde(rename = "link")]
    pub registration: Registration,
    /// Whether the driver's ResourceSlices are known to be up to date.
    pub published: bool,
    /// Why the ResourceSlices are not up to date.
    pub reason: Option<String>,
    /// The number of ResourceSlices when they were last up to date, or `None` if they never were.
    pub slices: Option<usize>,
    /// The number of devices in those ResourceSlices.
    pub devices: Option<usize>,
    /// The features that the driver lacks on this cluster.
    #[serde(default)]
    pub limitations: Vec<Limitation>,
}

/// A feature that a DRA driver lacks.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Limitation {
    /// The name of the feature, which is that of its gate if it has one.
    pub feature: String,
    /// What is missing, and what follows from that.
    pub message: String,
    /// Whether the config or the daemon's rights need an admin's attention.
    pub needs_action: bool,
}

/// A ResourceClaim that the kubelet has asked this daemon to prepare.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Claim {
    /// The namespace of the ResourceClaim.
    pub namespace: String,
    /// The name of the ResourceClaim.
    pub name: String,
    /// The UID of the ResourceClaim.
    pub uid: String,
    /// The name of the DRA driver that prepares the claim.
    pub driver: String,
    /// The seconds since the kubelet asked for the claim.
    pub age_s: u64,
    /// Whether the claim's devices are ready for its pods.
    pub prepared: bool,
    /// Why the latest attempt to prepare the claim failed.
    pub reason: Option<String>,
    /// The devices that the scheduler allocated to the claim.
    pub devices: Vec<ClaimedDevice>,
    /// The containers that use the claim.
    pub holders: Vec<ContainerRef>,
}

/// One device of a ResourceClaim.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClaimedDevice {
    /// The name of the claim's request that the device satisfies.
    pub request: String,
    /// The name of the device's backend.
    pub backend: String,
    /// The name of the device's resource.
    pub resource: String,
    /// The device ID.
    pub id: String,
    /// The device's name in the Kubernetes API, as `POOL/DEVICE`.
    pub name: String,
    /// Whether the claim has admin access, which does not keep the device from other claims.
    pub admin_access: bool,
}

impl Driver {
    /// Returns why new pods cannot get the driver's devices, or `None` if they can.
    pub fn obstacle(&self) -> Option<String> {
        let (reason, default_reason) = match (self.registration.registered, self.published) {
            (false, _) => (&self.registration.reason, "it is registering with the kubelet"),
            (_, false) => (&self.reason, "it is publishing its ResourceSlices"),
            _ => return None,
        };
        Some(format!("DRA driver {}: {}", self.name, reason.as_deref().unwrap_or(default_reason)))
    }
}

impl Claim {
    /// Returns the claim's name as `NAMESPACE/NAME`.
    pub fn label(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// Returns `prepared`, `preparing` or `refused`.
    pub fn state(&self) -> &'static str {
        match (self.prepared, &self.reason) {
            (true, _) => "prepared",
            (_, None) => "preparing",
            _ => "refused",
        }
    }
}
