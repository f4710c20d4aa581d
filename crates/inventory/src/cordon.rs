//! An admin takes a device out of service with a cordon, which makes the device unhealthy.

use std::time::SystemTime;

use devplug_sdk::Device;
use serde::{Deserialize, Serialize};

use crate::resource::Resource;

/// A cordon on one device and its parts. It is stored and is JSON output, so fields may only be
/// added.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cordon {
    /// The name of the device's backend.
    pub backend: String,
    /// The ID of the device.
    pub device: String,
    /// The reason that the admin gave.
    pub reason: String,
    /// When the cordon was set, in RFC 3339.
    pub since: String,
    /// How the NodeDevices object names the device, if the cordon comes from there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_node_devices: Option<String>,
}

impl Cordon {
    /// Returns a cordon that an admin sets at the time `now`.
    pub fn new(backend: String, device: String, reason: String, now: SystemTime) -> Self {
        let since = humantime::format_rfc3339_seconds(now).to_string();
        Self { backend, device, reason, since, in_node_devices: None }
    }

    /// Returns whether the cordon is on exactly this device.
    pub fn is_on(&self, backend: &str, device: &str) -> bool {
        self.backend == backend && self.device == device
    }

    /// Returns the cordon on `device`, or else the one on its parent.
    pub fn covering<'a>(all: &'a [Self], backend: &str, device: &Device) -> Option<&'a Self> {
        let mut ids = [&device.id].into_iter().chain(&device.parent);
        ids.find_map(|id| all.iter().find(|cordon| cordon.is_on(backend, id.as_str())))
    }

    /// Returns why `device`, which the cordon covers, is unhealthy.
    pub fn explain(&self, device: &str) -> String {
        match self.device == device {
            true => format!("it is cordoned: {}", self.reason),
            false => format!("its parent {} is cordoned: {}", self.device, self.reason),
        }
    }

    /// Makes the cordoned devices in the `resources` of `backend` unhealthy.
    pub fn apply(all: &[Self], backend: &str, resources: &mut [Resource]) {
        for resource in resources.iter_mut().filter(|_| !all.is_empty()) {
            resource.cordon(|offer| {
                Some(Self::covering(all, backend, &offer.device)?.explain(offer.device.id.as_str()))
            });
        }
    }
}
