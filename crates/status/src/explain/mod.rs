//! This module computes the report of `devplugd explain`, which says why a device, a resource or a
//! claim is in its present state.

mod device;
mod entries;
mod resource;

use serde::{Deserialize, Serialize};

use crate::dra::Claim;
use crate::lookup::{ambiguous, is_query};
use crate::snapshot::NodeSnapshot;

pub use device::{DeviceExplanation, EntryExplanation, Outcome};
pub use resource::{Group, ResourceExplanation};

/// The answer of `devplugd explain`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    /// Whether the answer comes from a running daemon, and not from a fresh scan.
    pub live: bool,
    /// The devices that the given name refers to.
    pub devices: Vec<DeviceExplanation>,
    /// The resource that the given name refers to, if any.
    pub resources: Vec<ResourceExplanation>,
    /// The ResourceClaims that the given name refers to.
    #[serde(default)]
    pub claims: Vec<Claim>,
}

impl NodeSnapshot {
    /// Explains a device, a resource or a claim, or a device with regard to one `resource`.
    pub fn explain(&self, name: &str, resource: Option<&str>) -> Result<Explanation, String> {
        // A resource's name contains a slash, a path starts with one, and a device ID has none.
        let is_resource = |name: &str| name.find('/').is_some_and(|at| at > 0) && !is_query(name);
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
        let explained_resource =
            match resource.map(|name| self.explain_resource(&all, name)).transpose() {
                Err(_) if !explanation.claims.is_empty() => None,
                Err(error) if self.live.as_ref().is_some_and(|live| !live.drivers.is_empty()) => {
                    return Err(format!("{error} (and the kubelet has asked for no such claim)"));
                }
                explained_resource => explained_resource?,
            };
        match device {
            Some(name) => {
                let views = self.find(&all, name)?.into_iter();
                if is_query(name) && views.len() > 1 {
                    let candidates = views.map(|view| (view.backend_name(), view.id));
                    return Err(ambiguous(&Vec::from_iter(candidates)));
                }
                explanation.devices.extend(views.map(|view| self.explain_device(view, resource)));
            }
            None => explanation.resources.extend(explained_resource),
        }
        Ok(explanation)
    }
}
