//! A pool is the set of ResourceSlices that one backend should have under one driver.

use std::collections::BTreeMap;
use std::slice::Chunks;
use std::sync::Arc;

use devplug_inventory::{Cause, Offer, Resource, Slot};
use k8s_openapi::api::resource::v1::{Device, ResourcePool, ResourceSliceSpec};

use super::device;
use super::gates::Gates;
use super::taint::Taint;
use crate::names;

const MAX_DEVICES_PER_SLICE: usize = 128;
/// From Kubernetes 1.35 on, this is the limit once any device of a ResourceSlice has a taint.
const MAX_DEVICES_WITH_TAINTS: usize = 64;

/// The pools of a driver, by name. A pool that is `None` is not known, and is left as it is.
pub type Pools = BTreeMap<String, Option<Pool>>;

/// A device as its resource lists it.
#[derive(Debug, Clone, Copy)]
pub struct ListedDevice<'a> {
    /// The device's resource.
    pub resource: &'a Resource,
    /// The state of the device, which all its replicas share.
    pub slot: &'a Slot,
    /// Whether the device is listed only for its holders, or only until it is forgotten.
    pub is_leaving: bool,
}

/// The devices that one backend offers to the scheduler.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Pool {
    backend: String,
    /// A device that is not published keeps its place, so that a change of health touches one
    /// ResourceSlice.
    devices: Vec<PoolDevice>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct PoolDevice {
    offer: Arc<Offer>,
    taint: Option<Taint>,
    is_leaving: bool,
    is_gone: bool,
}

impl PoolDevice {
    /// A device that cannot be tainted must be left out while it is unhealthy.
    pub(super) fn is_published(&self, gates: Gates) -> bool {
        !self.is_leaving && (gates.taints || self.taint.is_none())
    }
}

impl Pool {
    /// Creates a pool with the `listed` devices. One that is gone keeps the attributes that it had in
    /// the `previous` pool, because a selector that reads a missing attribute fails its whole pod.
    pub fn new(
        backend: &str,
        listed: BTreeMap<&str, ListedDevice>,
        previous: Option<&Self>,
    ) -> Self {
        let earlier = || previous.into_iter().flat_map(|pool| &pool.devices).map(|one| &one.offer);
        let earlier = std::cell::LazyCell::new(|| {
            BTreeMap::from_iter(earlier().map(|offer| (offer.device.id.as_str(), offer)))
        });
        let devices =
            listed.into_iter().filter_map(|(id, ListedDevice { resource, slot, is_leaving })| {
                let is_gone = slot.offer.is_none() && slot.cause == Cause::Device;
                let offer = if is_gone { *earlier.get(id)? } else { slot.offer.as_ref()? };
                Some(PoolDevice {
                    offer: Arc::clone(offer),
                    taint: Taint::of(slot, resource.taint),
                    is_leaving: is_leaving && !is_gone,
                    is_gone,
                })
            });
        let mut devices = Vec::from_iter(devices);
        devices.sort_by_key(|one| (one.offer.rank, !one.is_gone));
        Self { backend: backend.to_owned(), devices }
    }

    /// Returns the devices of each ResourceSlice.
    pub(super) fn slices(&self, gates: Gates) -> Chunks<'_, PoolDevice> {
        self.devices.chunks(if gates.taints {
            MAX_DEVICES_WITH_TAINTS
        } else {
            MAX_DEVICES_PER_SLICE
        })
    }

    /// Returns the spec of the ResourceSlice with this index, at generation 0.
    pub(super) fn spec(
        &self,
        node: &str,
        driver: &str,
        gates: Gates,
        index: usize,
    ) -> ResourceSliceSpec {
        let render = |PoolDevice { offer, taint, .. }: &PoolDevice| Device {
            taints: taint.as_ref().map(|taint| taint.render(driver)),
            ..device::render(&self.backend, offer, gates.consumable_capacity)
        };
        let devices = self.slices(gates).nth(index).unwrap_or_default().iter();
        let devices = Vec::from_iter(devices.filter(|one| one.is_published(gates)).map(render));
        ResourceSliceSpec {
            driver: driver.to_owned(),
            node_name: Some(node.to_owned()),
            pool: ResourcePool {
                name: names::pool(node, &self.backend),
                generation: 0,
                resource_slice_count: self.slices(gates).len().try_into().unwrap_or(i64::MAX),
            },
            devices: Some(devices).filter(|devices| !devices.is_empty()),
            ..Default::default()
        }
    }
}
