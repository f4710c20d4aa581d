//! DRA's drivers and claims.

use devplug_node::ContainerRef;
use serde::{Deserialize, Serialize};

use crate::registration::Registration;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Driver {
    pub name: String,
    pub link: Registration,
    /// Whether its slices are known to be right, and why not.
    pub published: bool,
    pub reason: Option<String>,
    /// When they last were. `None` if never.
    pub slices: Option<usize>,
    pub devices: Option<usize>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub driver: String,
    pub age_s: u64,
    pub prepared: bool,
    /// Why its latest preparation failed.
    pub reason: Option<String>,
    pub devices: Vec<ClaimedDevice>,
    pub holders: Vec<ContainerRef>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClaimedDevice {
    pub request: String,
    pub backend: String,
    pub resource: String,
    pub id: String,
    /// Its pool and its name in the API.
    pub name: String,
    pub admin_access: bool,
}

impl Driver {
    /// What keeps new pods from its devices.
    pub fn obstacle(&self) -> Option<String> {
        let (reason, usual) = match (self.link.registered, self.published) {
            (false, _) => (&self.link.reason, "it is registering with the kubelet"),
            (_, false) => (&self.reason, "it is publishing its slices"),
            _ => return None,
        };
        Some(format!("DRA driver {}: {}", self.name, reason.as_deref().unwrap_or(usual)))
    }
}

impl Claim {
    /// With its namespace.
    pub fn label(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn state(&self) -> &'static str {
        match (self.prepared, &self.reason) {
            (true, _) => "prepared",
            (_, None) => "preparing",
            _ => "refused",
        }
    }
}
