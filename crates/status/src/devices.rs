//! This module computes the report of `devplugd devices`. Its types are the command's JSON output,
//! so fields may only be added.

use std::collections::BTreeMap;

use devplug_sdk::Value;
use serde::Serialize;

use crate::backend::{BackendStatus, BackendView};
use crate::device::{Disposition, attribute_json};
use crate::filter::Filter;
use crate::snapshot::NodeSnapshot;

/// The devices that a config would offer, and those that it would not.
#[derive(Default, Serialize)]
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
    /// Returns whether a backend has failed. A backend that is only waiting does not count.
    pub fn has_failed_backend(&self) -> bool {
        self.backends.iter().any(|backend| backend.status == BackendStatus::Failed)
    }

    /// Lists the devices of the snapshot that `filter` accepts.
    pub fn of(node: &NodeSnapshot, filter: &Filter) -> Self {
        let mut report = Self::default();
        for (backend, lists) in
            node.backends.iter().filter(|(view, _)| filter.accepts_backend(&view.config.name))
        {
            let name = &backend.config.name;
            report.backends.push(backend.into());
            let wanted =
                lists.resources.iter().filter(|one| filter.resources.accepts(one.name.as_str()));
            report.resources.extend(wanted.map(|resource| Resource {
                name: resource.name.to_string(),
                backend: name.clone(),
                driver: resource.via.driver().map(str::to_owned),
                devices: Vec::new(),
            }));
        }
        for view in node.device_views().iter().filter(|view| filter.accepts(view)) {
            let Some(device) = view.with_attributes().map(Device::from) else { continue };
            let reason = match &view.disposition {
                Disposition::Withheld(reason) => reason,
                Disposition::Unmatched => "no resource takes it",
                Disposition::Listed(listed) => {
                    let (replicas, reason) =
                        (listed.replicas(), listed.reason().map(str::to_owned));
                    let offered = Offered { device, replicas, healthy: reason.is_none(), reason };
                    let resource = report.resources.iter_mut().find(|one| view.is_in(&one.name));
                    resource.into_iter().zip([offered]).for_each(|(to, one)| to.devices.push(one));
                    continue;
                }
            };
            let (backend, reason) = (view.backend_name().to_owned(), reason.to_owned());
            report.unoffered.push(Unoffered { backend, device, reason });
        }
        report.resources.retain(|one| !(filter.has_attributes() && one.devices.is_empty()));
        report
    }
}

impl From<&BackendView> for Backend {
    fn from(view: &BackendView) -> Self {
        let (name, reason) = (view.config.name.clone(), view.reason().map(str::to_owned));
        Self { name, status: view.status(), reason }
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
