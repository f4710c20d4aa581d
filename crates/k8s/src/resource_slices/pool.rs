//! A pool is the set of ResourceSlices that one backend should have under one driver.

use std::collections::BTreeMap;
use std::sync::Arc;

use devplug_inventory::{Offer, Slot, SlotId};
use k8s_openapi::api::resource::v1::{ResourcePool, ResourceSliceSpec};

use super::device;
use crate::names;

const MAX_DEVICES_PER_SLICE: usize = 128;

/// The pools of a driver, by name. A pool that is `None` is not known, and is left as it is.
pub type Pools = BTreeMap<String, Option<Pool>>;

/// The devices that one backend offers to the scheduler.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Pool {
    backend: String,
    /// The devices of each ResourceSlice.
    pub(super) slices: Vec<Vec<Arc<Offer>>>,
}

impl Pool {
    /// Creates a pool with those of `devices` that new claims may get.
    pub fn new(backend: &str, devices: BTreeMap<&SlotId, &Slot>) -> Self {
        let mut devices = Vec::from_iter(devices.into_iter().filter_map(|(id, slot)| {
            Some((slot.offer.as_ref()?, slot.health.reason().is_none() && !slot.is_leaving(id)))
        }));
        devices.sort_by_key(|(offer, _)| offer.rank);
        // An unhealthy device keeps its place, so that a change of health touches one
        // ResourceSlice.
        let slices = devices.chunks(MAX_DEVICES_PER_SLICE).map(|all| {
            all.iter()
                .filter(|(_, is_available)| *is_available)
                .map(|(one, _)| Arc::clone(one))
                .collect()
        });
        Self { backend: backend.to_owned(), slices: slices.collect() }
    }

    /// Returns the spec of the ResourceSlice with this index, at generation 0.
    pub(super) fn spec(&self, node: &str, driver: &str, index: usize) -> ResourceSliceSpec {
        let devices = self.slices[index].iter().map(|offer| device::render(&self.backend, offer));
        ResourceSliceSpec {
            driver: driver.to_owned(),
            node_name: Some(node.to_owned()),
            pool: ResourcePool {
                name: names::pool(node, &self.backend),
                generation: 0,
                resource_slice_count: self.slices.len().try_into().unwrap_or(i64::MAX),
            },
            devices: Some(Vec::from_iter(devices)).filter(|devices| !devices.is_empty()),
            ..Default::default()
        }
    }
}
