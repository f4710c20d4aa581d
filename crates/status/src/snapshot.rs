//! A snapshot gathers what all reports are computed from.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use devplug_inventory::{Cordon, Holds, Offer, ResourceKey};
use devplug_node::{ContainerRef, ContainerStarts, Holders, RegistrationState};
use devplug_sdk::ResourceName;

use crate::backend::{BackendView, DeviceLists};
use crate::config::ConfigView;
use crate::device::{DeviceView, Disposition, ListedDevice};
use crate::dra::{Claim, ClaimedDevice, Driver};
use crate::registration::Registration;

/// Everything that is known about the node's devices at one moment.
pub struct NodeSnapshot {
    /// The config in force.
    pub config: Arc<ConfigView>,
    /// Each backend, with its device lists.
    pub backends: Vec<(BackendView, Arc<DeviceLists>)>,
    /// The cordons of all backends.
    pub cordons: Arc<[Cordon]>,
    /// The running daemon's state. This is `None` if the snapshot comes from a single scan.
    pub live: Option<LiveState>,
}

/// The state that only a running daemon knows.
pub struct LiveState {
    /// Whether this daemon is the leader.
    pub is_leader: bool,
    /// The registration of each resource that uses the device plugin API.
    pub registrations: BTreeMap<ResourceName, RegistrationState>,
    /// The containers that PodResources shows for each slot and claim.
    pub holders: Arc<Holders>,
    /// The slots that pods may hold.
    pub holds: Holds,
    /// When the containers last started.
    pub container_starts: Arc<ContainerStarts>,
    /// The DRA drivers.
    pub drivers: Vec<Driver>,
    /// The ResourceClaims that the kubelet has asked for.
    pub claims: Vec<Claim>,
}

impl NodeSnapshot {
    /// Returns the devices that an entry took in each backend's last scan.
    pub fn offered(&self) -> impl Iterator<Item = &Arc<Offer>> {
        self.backends.iter().flat_map(|(view, _)| &view.report.offers).flat_map(|all| all.offered())
    }

    /// Returns a snapshot, and computes the lists of each backend that has not published any.
    pub fn new(
        config: Arc<ConfigView>,
        backends: impl Iterator<Item = BackendView>,
        cordons: Arc<[Cordon]>,
        live: Option<LiveState>,
    ) -> Self {
        let mut slots: usize = 0;
        let list = |view: BackendView| {
            let lists = view.device_lists(slots);
            slots += lists.resources.iter().map(|resource| resource.slots.len()).sum::<usize>();
            (view, lists)
        };
        let backends = backends.map(list).collect();
        Self { config, backends, cordons, live }
    }

    /// Returns the names of the resources that are listed, and of the entries without a placeholder.
    pub(crate) fn resource_names(&self) -> Vec<String> {
        let mut names = BTreeSet::new();
        for (view, lists) in &self.backends {
            names.extend(lists.resources.iter().map(|resource| resource.name.clone()));
            names.extend(view.config.entries.iter().filter_map(|entry| entry.name.as_literal()));
        }
        names.iter().map(ToString::to_string).collect()
    }

    /// Returns every device, one backend after another. A backend's listed devices come before
    /// those that are not offered, and both keep the order in which the backend reported them.
    pub fn device_views(&self) -> Vec<DeviceView<'_>> {
        let mut all = Vec::new();
        for (backend, lists) in &self.backends {
            for resource in &lists.resources {
                let views = resource.by_device().into_iter().map(|(id, slots)| {
                    let mut listed = ListedDevice {
                        resource,
                        slots,
                        since: lists.since(id),
                        cordon: None,
                        newest_files: &lists.newest_files,
                    };
                    let device = listed.offer().map(|offer| &offer.device);
                    listed.cordon = device.and_then(|device| {
                        Cordon::covering(&self.cordons, &backend.config.name, device)
                    });
                    let rank = listed.offer().map_or(usize::MAX, |offer| offer.rank);
                    let attributes = listed.offer().map(|offer| &offer.attributes);
                    (
                        rank,
                        DeviceView {
                            backend,
                            id,
                            device,
                            attributes,
                            full_device: OnceCell::new(),
                            disposition: Disposition::Listed(listed),
                        },
                    )
                });
                let mut views: Vec<(usize, DeviceView)> = views.collect();
                views.sort_by_key(|(rank, _)| *rank);
                all.extend(views.into_iter().map(|(_, view)| view));
            }
            let unoffered = backend
                .report
                .offers
                .iter()
                .flat_map(|offers| offers.unoffered.iter().map(Arc::as_ref));
            all.extend(unoffered.chain(&lists.left_out).map(|unoffered| {
                DeviceView {
                    backend,
                    id: unoffered.device.id.as_str(),
                    device: Some(&unoffered.device),
                    attributes: Some(&unoffered.attributes),
                    full_device: OnceCell::new(),
                    disposition: unoffered
                        .reason
                        .as_deref()
                        .map_or(Disposition::Unmatched, Disposition::Withheld),
                }
            }));
        }
        all
    }

    /// Returns the containers that hold the device, and how many of its slots may be held. The
    /// count includes init containers, and grants that the kubelet does not show yet.
    pub(crate) fn holders(&self, listed: &ListedDevice) -> (Vec<ContainerRef>, usize) {
        let Some(LiveState { holders, holds, .. }) = &self.live else { return (Vec::new(), 0) };
        let name = &listed.resource.resource_key();
        let held =
            Vec::from_iter(listed.slots.iter().flat_map(|(range, _)| holds.among(name, range)));
        let containers = held.iter().filter_map(|held| holders.slots.get(held));
        let mut containers: Vec<ContainerRef> =
            containers.flatten().map(|holder| ContainerRef::clone(holder)).collect();
        containers
            .extend(self.claims_on(listed).into_iter().flat_map(|claim| claim.holders.clone()));
        containers.sort();
        containers.dedup();
        (containers, held.len())
    }

    pub(crate) fn registration(&self, key: &ResourceKey) -> Option<Registration> {
        match key.via.driver() {
            Some(driver) => Some(self.driver(driver)?.registration.clone()),
            None => self.live.as_ref()?.registrations.get(&key.name).map(Registration::from),
        }
    }

    pub(crate) fn driver(&self, name: &str) -> Option<&Driver> {
        self.live.as_ref()?.drivers.iter().find(|driver| driver.name == name)
    }

    /// Returns the claims that hold the device. A claim with admin access does not count.
    pub(crate) fn claims_on(&self, listed: &ListedDevice) -> Vec<&Claim> {
        let Some((live, driver)) = self.live.as_ref().zip(listed.resource.via.driver()) else {
            return Vec::new();
        };
        let is_this_device = |device: &ClaimedDevice| {
            !device.admin_access
                && device.resource == listed.resource.name.as_str()
                && listed.slots.iter().any(|(range, _)| range.device() == device.id)
        };
        live.claims
            .iter()
            .filter(|one| one.driver == driver && one.devices.iter().any(is_this_device))
            .collect()
    }
}
