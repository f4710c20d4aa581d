//! A snapshot gathers what all reports are computed from.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use devplug_inventory::{Cordon, Holds, ResourceKey};
use devplug_node::{ContainerRef, Holders, RegistrationState};
use devplug_sdk::ResourceName;

use crate::backend::{BackendView, DeviceLists};
use crate::config::ConfigView;
use crate::device::{DeviceView, Disposition, ListedDevice};
use crate::dra::{Claim, ClaimedDevice, Driver};
use crate::registration::Registration;

/// All that is known at one moment.
pub struct NodeSnapshot {
    pub config: Arc<ConfigView>,
    pub backends: Vec<(BackendView, Arc<DeviceLists>)>,
    pub cordons: Arc<[Cordon]>,
    /// `None` with no daemon.
    pub live: Option<ServingView>,
}

/// What only a daemon knows.
pub struct ServingView {
    pub is_serving: bool,
    pub links: BTreeMap<ResourceName, RegistrationState>,
    pub holders: Arc<Holders>,
    pub holds: Holds,
    pub drivers: Vec<Driver>,
    pub claims: Vec<Claim>,
}

impl NodeSnapshot {
    pub fn new(
        config: Arc<ConfigView>,
        backends: impl Iterator<Item = BackendView>,
        cordons: Arc<[Cordon]>,
        live: Option<ServingView>,
    ) -> Self {
        let mut slots: usize = 0;
        let list = |view: BackendView| {
            let listed = view.listing(slots);
            slots += listed.resources.iter().map(|resource| resource.slots.len()).sum::<usize>();
            (view, listed)
        };
        let backends = backends.map(list).collect();
        Self { config, backends, cordons, live }
    }

    /// By backend: the lists, then what is not offered, each in the backend's order.
    pub fn device_views(&self) -> Vec<DeviceView<'_>> {
        let mut all = Vec::new();
        for (backend, listed) in &self.backends {
            for resource in &listed.resources {
                let members = resource.by_device().into_iter().map(|(id, slots)| {
                    let mut member =
                        ListedDevice { resource, slots, since: listed.since(id), cordon: None };
                    let device = member.offer().map(|offer| &offer.device);
                    member.cordon = device.and_then(|device| {
                        Cordon::covering(&self.cordons, &backend.config.name, device)
                    });
                    let rank = member.offer().map_or(usize::MAX, |offer| offer.rank);
                    let attributes = member.offer().map(|offer| &offer.attributes);
                    (
                        rank,
                        DeviceView {
                            backend,
                            id,
                            device,
                            attributes,
                            whole: OnceCell::new(),
                            place: Disposition::Listed(member),
                        },
                    )
                });
                let mut members: Vec<(usize, DeviceView)> = members.collect();
                members.sort_by_key(|(rank, _)| *rank);
                all.extend(members.into_iter().map(|(_, sighting)| sighting));
            }
            let unoffered = backend.report.offers.iter().flat_map(|offers| &offers.unoffered);
            all.extend(unoffered.chain(&listed.left_out).map(|unoffered| {
                DeviceView {
                    backend,
                    id: unoffered.device.id.as_str(),
                    device: Some(&unoffered.device),
                    attributes: Some(&unoffered.attributes),
                    whole: OnceCell::new(),
                    place: unoffered
                        .reason
                        .as_deref()
                        .map_or(Disposition::Unmatched, Disposition::Withheld),
                }
            }));
        }
        all
    }

    /// The containers that have the device, and how many of its slots may be held. That counts
    /// init containers too, and grants that the kubelet does not show yet.
    pub fn holders(&self, member: &ListedDevice) -> (Vec<ContainerRef>, usize) {
        let Some(ServingView { holders, holds, .. }) = &self.live else { return (Vec::new(), 0) };
        let name = &member.resource.resource_key();
        let held =
            Vec::from_iter(member.slots.iter().flat_map(|(range, _)| holds.among(name, range)));
        let named = held.iter().filter_map(|held| holders.slots.get(held));
        let mut named: Vec<ContainerRef> =
            named.flatten().map(|holder| ContainerRef::clone(holder)).collect();
        named.extend(self.claims_on(member).into_iter().flat_map(|claim| claim.holders.clone()));
        named.sort();
        named.dedup();
        (named, held.len())
    }

    pub(crate) fn link(&self, key: &ResourceKey) -> Option<Registration> {
        match key.via.driver() {
            Some(driver) => Some(self.driver(driver)?.link.clone()),
            None => self.live.as_ref()?.links.get(&key.name).map(Registration::from),
        }
    }

    pub(crate) fn driver(&self, name: &str) -> Option<&Driver> {
        self.live.as_ref()?.drivers.iter().find(|driver| driver.name == name)
    }

    /// The claims that keep the device from others.
    pub(crate) fn claims_on(&self, member: &ListedDevice) -> Vec<&Claim> {
        let Some((live, driver)) = self.live.as_ref().zip(member.resource.via.driver()) else {
            return Vec::new();
        };
        let is_it = |device: &ClaimedDevice| {
            !device.admin_access
                && device.resource == member.resource.name.as_str()
                && member.slots.iter().any(|(range, _)| range.first().as_str() == device.id)
        };
        live.claims
            .iter()
            .filter(|one| one.driver == driver && one.devices.iter().any(is_it))
            .collect()
    }
}
