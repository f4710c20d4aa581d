//! `devplugd devices`. The types here are its JSON output, so fields may only be added.

use std::collections::BTreeMap;

use devplug_sdk::Value;
use serde::Serialize;

use crate::backend::BackendStatus;
use crate::device::{Disposition, attribute_json};
use crate::snapshot::NodeSnapshot;

#[derive(Default, Serialize)]
/// The devices that a config would offer, and those that it would not.
pub struct DevicesReport {
    pub(crate) backends: Vec<Backend>,
    pub(crate) resources: Vec<Resource>,
    pub(crate) unoffered: Vec<Unoffered>,
}

#[derive(Serialize)]
pub(crate) struct Backend {
    pub(crate) name: String,
    pub(crate) status: BackendStatus,
    pub(crate) reason: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Resource {
    pub(crate) name: String,
    pub(crate) backend: String,
    pub(crate) driver: Option<String>,
    pub(crate) devices: Vec<Offered>,
}

#[derive(Serialize)]
pub(crate) struct Offered {
    #[serde(flatten)]
    pub(crate) device: Device,
    pub(crate) replicas: usize,
    pub(crate) healthy: bool,
    pub(crate) reason: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Unoffered {
    pub(crate) backend: String,
    #[serde(flatten)]
    pub(crate) device: Device,
    pub(crate) reason: String,
}

#[derive(Serialize)]
pub(crate) struct Device {
    pub(crate) id: String,
    pub(crate) parent: Option<String>,
    pub(crate) numa_node: Option<u32>,
    #[serde(serialize_with = "attributes")]
    pub(crate) attributes: BTreeMap<String, Value>,
}

impl DevicesReport {
    /// Returns whether a backend has failed. One that waits has not.
    pub fn has_failed_backend(&self) -> bool {
        self.backends.iter().any(|backend| backend.status == BackendStatus::Failed)
    }

    /// Lists every device of the snapshot.
    pub fn of(node: &NodeSnapshot) -> Self {
        let mut report = Self::default();
        for (view, listed) in &node.backends {
            let (name, reason) = (&view.config.name, view.reason().map(str::to_owned));
            report.backends.push(Backend { name: name.clone(), status: view.status(), reason });
            report.resources.extend(listed.resources.iter().map(|resource| Resource {
                name: resource.name.to_string(),
                backend: name.clone(),
                driver: resource.via.driver().map(str::to_owned),
                devices: Vec::new(),
            }));
        }
        for seen in node.device_views() {
            let Some(device) = seen.whole().map(Device::from) else { continue };
            let reason = match &seen.place {
                Disposition::Withheld(reason) => reason,
                Disposition::Unmatched => "no resource takes it",
                Disposition::Listed(member) => {
                    let (replicas, reason) =
                        (member.replicas(), member.reason().map(str::to_owned));
                    let offered = Offered { device, replicas, healthy: reason.is_none(), reason };
                    let resource = report.resources.iter_mut().find(|one| seen.is_in(&one.name));
                    resource.into_iter().zip([offered]).for_each(|(to, one)| to.devices.push(one));
                    continue;
                }
            };
            let (backend, reason) = (seen.backend_name().to_owned(), reason.to_owned());
            report.unoffered.push(Unoffered { backend, device, reason });
        }
        report
    }
}

impl From<&devplug_sdk::Device> for Device {
    fn from(device: &devplug_sdk::Device) -> Self {
        Self {
            id: device.id.to_string(),
            parent: device.parent.as_ref().map(ToString::to_string),
            numa_node: device.locality.numa_node,
            attributes: device.attributes.clone(),
        }
    }
}

fn attributes<S: serde::Serializer>(
    all: &BTreeMap<String, Value>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(all.iter().map(|(name, value)| (name, attribute_json(value))))
}
