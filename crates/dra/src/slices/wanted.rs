//! The slices that a driver should have.

use std::collections::BTreeMap;
use std::sync::Arc;

use devplug_inventory::Offer;
use k8s_openapi::api::resource::v1::{ResourcePool, ResourceSliceSpec};

use super::device;
use crate::names;
use crate::stock::Stocks;

const MAX_DEVICES: usize = 128;

/// By the pool's name. `None` for one that is not known, and is to be left as it is.
pub(super) type Wanted = BTreeMap<String, Option<Pool>>;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Pool {
    backend: Arc<str>,
    /// The devices of each slice.
    pub(super) slices: Vec<Vec<Arc<Offer>>>,
}

pub(super) fn of(stocks: &Stocks, node: &str, driver: &str) -> Wanted {
    let pools = stocks.iter().map(|(backend, stock)| {
        let pool = stock.as_ref().map(|stock| {
            let devices = stock.devices(driver).into_iter().filter_map(|(id, slot)| {
                Some((slot.offer.as_ref()?, slot.health.reason().is_none() && !slot.is_leaving(id)))
            });
            let mut devices = Vec::from_iter(devices);
            devices.sort_by_key(|(offer, _)| offer.rank);
            // An unhealthy device keeps its place, so that a change of health touches one slice.
            let slices = devices.chunks(MAX_DEVICES).map(|all| {
                all.iter().filter(|(_, is_fit)| *is_fit).map(|(one, _)| Arc::clone(one)).collect()
            });
            Pool { backend: Arc::clone(backend), slices: slices.collect() }
        });
        (names::pool(node, backend), pool)
    });
    pools.collect()
}

impl Pool {
    /// The slice of this index, at generation 0.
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
