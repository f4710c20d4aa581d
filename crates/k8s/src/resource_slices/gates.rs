//! This module finds out which fields of a ResourceSlice the API server keeps. It silently drops
//! those whose feature gate is off, and a broken device without its taint looks free.

use k8s_openapi::api::resource::v1::{
    Device, DeviceTaint, ResourcePool, ResourceSlice, ResourceSliceSpec,
};
use kube::Api;
use kube::api::{ObjectMeta, PostParams};

use crate::client::{ApiClient, ApiError};
use crate::names;

/// The feature gates that are on in the API server.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Gates {
    /// Whether `DRADeviceTaints` is on.
    pub taints: bool,
    /// Whether `DRAConsumableCapacity` is on.
    pub consumable_capacity: bool,
}

impl Gates {
    /// Asks the server with a dry run, which stores nothing.
    pub(super) async fn probe(api: &ApiClient, node: &str, driver: &str) -> Result<Self, ApiError> {
        // No backend's pool has a dot in its last part.
        let pool = names::pool(node, "dry") + ".run";
        let taint =
            DeviceTaint { key: "probe".into(), effect: "NoSchedule".into(), ..Default::default() };
        let device = Device {
            name: "probe".into(),
            taints: Some(vec![taint]),
            allow_multiple_allocations: Some(true),
            ..Default::default()
        };
        let name = Some(names::resource_slice(driver, &pool, 0));
        let spec = ResourceSliceSpec {
            driver: driver.to_owned(),
            node_name: Some(node.to_owned()),
            pool: ResourcePool { name: pool, generation: 0, resource_slice_count: 1 },
            devices: Some(vec![device]),
            ..Default::default()
        };
        let slice = ResourceSlice { metadata: ObjectMeta { name, ..Default::default() }, spec };
        let params = PostParams { dry_run: true, field_manager: None };
        let create = async |client| Api::<ResourceSlice>::all(client).create(&params, &slice).await;
        Ok(Self::used_by(&api.call("create a ResourceSlice in a dry run", create).await?.spec))
    }

    /// Returns these gates without those whose fields were `sent` and are not `stored`. The API
    /// servers of one cluster can differ.
    pub(super) fn after_write(self, sent: &ResourceSliceSpec, stored: &ResourceSliceSpec) -> Self {
        let (sent, stored) = (Self::used_by(sent), Self::used_by(stored));
        Self {
            taints: self.taints && sent.taints == stored.taints,
            consumable_capacity: self.consumable_capacity
                && sent.consumable_capacity == stored.consumable_capacity,
        }
    }

    fn used_by(spec: &ResourceSliceSpec) -> Self {
        let devices = || spec.devices.iter().flatten();
        Self {
            taints: devices().any(|device| device.taints.is_some()),
            consumable_capacity: devices()
                .any(|device| device.allow_multiple_allocations.is_some()),
        }
    }
}
