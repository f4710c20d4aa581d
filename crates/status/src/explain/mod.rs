//! Why a device is where it is, and why a resource has what it has.

mod device;
mod entries;
mod resource;

use serde::{Deserialize, Serialize};

use crate::dra::Claim;
use crate::snapshot::NodeSnapshot;

pub use device::{DeviceExplanation, Outcome};
pub use resource::{Group, ResourceExplanation};

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    /// Whether it is a daemon's own account, and not that of a fresh scan.
    pub live: bool,
    pub devices: Vec<DeviceExplanation>,
    pub resources: Vec<ResourceExplanation>,
    #[serde(default)]
    pub claims: Vec<Claim>,
}

impl NodeSnapshot {
    /// Explains a device, a resource or a claim, or a device with regard to one `resource`.
    pub fn explain(&self, name: &str, resource: Option<&str>) -> Result<Explanation, String> {
        // A resource's name has a slash within, a path starts with one, and an ID has none.
        let is_resource = |name: &str| name.find('/').is_some_and(|at| at > 0);
        let (device, resource) = match (name.trim(), resource.map(str::trim)) {
            (name, other) if is_resource(name) => (other, Some(name)),
            (name, other) => (Some(name), other),
        };
        let all = self.device_views();
        let claims = self.live.iter().flat_map(|live| &live.claims);
        let claims =
            claims.filter(|one| device.is_none() && resource == Some(&one.label())).cloned();
        let (devices, resources) = Default::default();
        let mut explanation =
            Explanation { live: self.live.is_some(), devices, resources, claims: claims.collect() };
        let story = match resource.map(|name| self.explain_resource(&all, name)).transpose() {
            Err(_) if !explanation.claims.is_empty() => None,
            Err(error) if self.live.as_ref().is_some_and(|live| !live.drivers.is_empty()) => {
                return Err(format!("{error} (and the kubelet has asked for no such claim)"));
            }
            story => story?,
        };
        match device {
            Some(name) => {
                let stories = self.find(&all, name)?.into_iter();
                explanation.devices.extend(stories.map(|seen| self.explain_device(seen, resource)));
            }
            None => explanation.resources.extend(story),
        }
        Ok(explanation)
    }
}
