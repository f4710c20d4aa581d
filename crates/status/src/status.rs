//! This module computes the report of `devplugd status`, from which the gauges are computed too.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::time::Instant;

use devplug_config::{Diagnostic, Unselected};
use devplug_inventory::{Cordon, EntryState, ResourceKey, Via};
use devplug_node::ContainerRef;
use devplug_sdk::text;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::backend::{BackendStatus, BackendView, DeviceLists};
use crate::device::{DeviceView, Disposition, ListedDevice};
use crate::dra::{Claim, Driver};
use crate::expectation::Expectation;
use crate::registration::Registration;
use crate::replugged::Replugged;
use crate::snapshot::NodeSnapshot;

/// The state of a running daemon.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// The daemon's release.
    pub version: String,
    /// The name of the daemon's instance.
    pub instance: String,
    /// The seconds since the daemon started.
    pub age_s: u64,
    /// Whether the daemon is the leader.
    pub serving: bool,
    /// Whether the daemon passes the readiness probe.
    pub ready: bool,
    /// How the daemon is ready, or why it is not.
    pub reason: String,
    /// The config in force.
    pub config: Config,
    /// The running backends.
    pub backends: Vec<Backend>,
    /// The resources that are listed, and those of the config that are not.
    pub resources: Vec<Resource>,
    /// The devices that cannot be offered.
    pub withheld: Vec<Withheld>,
    /// The cordons of all backends.
    pub cordons: Vec<Cordon>,
    /// The DRA drivers.
    #[serde(default)]
    pub drivers: Vec<Driver>,
    /// The ResourceClaims that the kubelet has asked for.
    #[serde(default)]
    pub claims: Vec<Claim>,
    /// The resources that have `expect`.
    #[serde(default)]
    pub expectations: Vec<Expectation>,
    /// What is wrong with the way in which the daemon is installed on this node.
    #[serde(default)]
    pub problems: Vec<NodeProblem>,
    /// The state of each kind of object that the daemon reads or writes for `[cluster]`.
    #[serde(default)]
    pub cluster: Vec<ClusterObject>,
}

/// A mistake in the installation that shows only on the node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeProblem {
    /// Which mistake it is.
    pub kind: NodeProblemKind,
    /// The mistake and its fix, in words.
    pub message: String,
}

/// The kinds of [`NodeProblem`].
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NodeProblemKind {
    /// The node is in two of the chart's groups.
    GroupsOverlap,
    /// The kubelet's root directory is not where the daemon was told.
    KubeletRoot,
}

/// The state of one kind of object in the cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterObject {
    /// The kind, such as `labels`.
    pub object: String,
    /// Why the object may be out of date, or `None` if it is not.
    pub reason: Option<String>,
}

/// The config in force.
#[derive(Debug, Serialize, Deserialize)]
pub struct Config {
    /// The path of the config file.
    pub file: String,
    /// A short hash of `text`.
    pub digest: String,
    /// The config as TOML.
    pub text: String,
    /// The seconds since the config came into force.
    pub age_s: u64,
    /// The warnings about the config.
    pub warnings: Vec<Diagnostic>,
    /// A newer config that was refused.
    pub refused: Option<Refusal>,
    /// Whether the daemon started with a refused config, so that the last good one is in force.
    #[serde(default)]
    pub fallback: bool,
    /// The backends and entries whose `node_selector` does not fit this node.
    #[serde(default)]
    pub unselected: Vec<Unselected>,
}

/// Why and when a config was refused.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    /// The seconds since the config was refused.
    pub age_s: u64,
    /// The config's errors.
    pub problems: Vec<Diagnostic>,
}

/// The state of one backend.
#[derive(Debug, Serialize, Deserialize)]
pub struct Backend {
    /// The backend's name in the config.
    pub name: String,
    /// Whether the backend is working.
    pub status: BackendStatus,
    /// Why the backend is waiting or has failed.
    pub reason: Option<String>,
    /// The seconds since the backend last came up or went down.
    pub age_s: u64,
    /// The seconds since the last successful scan began.
    pub scan_age_s: Option<u64>,
    /// The number of devices that this scan found, whether they are offered or not.
    pub devices: usize,
    /// How often the backend's worker has failed and was replaced.
    pub restarts: u64,
    /// Whether the backend has left the config, and runs only for the devices that pods hold.
    pub draining: bool,
}

/// The state of one resource.
#[derive(Debug, Serialize, Deserialize)]
pub struct Resource {
    /// The name of the resource.
    pub name: String,
    /// The name of the resource's backend.
    pub backend: String,
    /// The name of the DRA driver, if the resource uses DRA.
    #[serde(default)]
    pub driver: Option<String>,
    /// The number of listed devices, with each replica counted.
    pub capacity: usize,
    /// How many of `capacity` are healthy.
    pub allocatable: usize,
    /// How many of `capacity` pods may hold.
    pub held: usize,
    /// Why no further pod can get the resource.
    pub obstacle: Option<String>,
    /// The resource's registration. This is `None` until the resource has a list to register.
    #[serde(rename = "link")]
    pub registration: Option<Registration>,
    /// The seconds after which the pods of a failed device are evicted, if they are.
    #[serde(default)]
    pub evict_after_s: Option<f64>,
    /// The listed devices.
    pub devices: Vec<Device>,
}

/// The state of one listed device.
#[derive(Debug, Serialize, Deserialize)]
pub struct Device {
    /// The device ID.
    pub id: String,
    /// Whether the kubelet may grant the device.
    pub healthy: bool,
    /// Why the device is unhealthy.
    pub reason: Option<String>,
    /// The seconds since the device's health last changed, or else since it was first listed.
    pub age_s: u64,
    /// Whether the device is broken or gone. A cordon, a change of the config and an outage of the
    /// backend make a device unhealthy without that.
    #[serde(default)]
    pub failed: bool,
    /// Whether the device is unhealthy only because the config has taken it out of this resource.
    #[serde(default)]
    pub moved: bool,
    /// Whether the device or its parent is cordoned.
    pub cordoned: bool,
    /// Whether the device stays in this resource only until its pod lets go.
    pub draining: bool,
    /// The number of slots that the device has.
    pub replicas: usize,
    /// How many of the replicas may be held. The kubelet does not name every holder.
    pub held: usize,
    /// The containers that are known to hold the device.
    pub holders: Vec<ContainerRef>,
    /// The ResourceClaim that holds the device, as `NAMESPACE/NAME`.
    #[serde(default)]
    pub claim: Option<String>,
    /// The containers that started before the device was last plugged in, if there are any.
    #[serde(default)]
    pub replugged: Option<Replugged>,
}

/// A device that its backend reports but that cannot be offered.
#[derive(Debug, Serialize, Deserialize)]
pub struct Withheld {
    /// The name of the device's backend.
    pub backend: String,
    /// The device ID.
    pub id: String,
    /// Why the device cannot be offered.
    pub reason: String,
}

fn age(since: impl Into<Instant>) -> u64 {
    since.into().elapsed().as_secs()
}

/// What a status says of the daemon's process.
pub struct DaemonInfo {
    /// The name of the instance.
    pub instance: String,
    /// When the daemon started.
    pub started: Instant,
    /// How the daemon is ready, or why it is not.
    pub readiness: Result<&'static str, String>,
    /// How often each backend's worker was replaced.
    pub restarts: BTreeMap<String, u64>,
    /// What is wrong with the installation on this node.
    pub problems: Vec<NodeProblem>,
    /// The state of the objects in the cluster.
    pub cluster: Vec<ClusterObject>,
}

impl Status {
    /// Computes the status. Each resource's `obstacle` is filled in only if `with_obstacles` is
    /// set, because that takes a look at every device.
    pub fn new(node: &NodeSnapshot, daemon: &DaemonInfo, with_obstacles: bool) -> Self {
        let (all, config) = (node.device_views(), &node.config);
        let withheld = all.iter().filter_map(|view| {
            let Disposition::Withheld(reason) = view.disposition else { return None };
            let (backend, id) = (view.backend_name().to_owned(), view.id.to_owned());
            Some(Withheld { backend, id, reason: reason.to_owned() })
        });
        let refusal = |(problems, since): &(Vec<Diagnostic>, Instant)| Refusal {
            age_s: age(*since),
            problems: problems.clone(),
        };
        Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            instance: daemon.instance.clone(),
            age_s: age(daemon.started),
            serving: node.live.as_ref().is_some_and(|live| live.is_leader),
            ready: daemon.readiness.is_ok(),
            reason: daemon.readiness.clone().map_or_else(|why| why, str::to_owned),
            config: Config {
                file: config.file.clone(),
                digest: text::digest(&config.text),
                text: config.text.clone(),
                age_s: age(config.since),
                warnings: config.warnings.clone(),
                refused: config.refused.as_ref().map(refusal),
                fallback: config.is_fallback,
                unselected: config.unselected.clone(),
            },
            backends: node.backends.iter().map(|(view, _)| Backend::of(view, daemon)).collect(),
            resources: node.resources(&all, with_obstacles),
            withheld: withheld.collect(),
            cordons: node.cordons.to_vec(),
            drivers: node.live.iter().flat_map(|live| live.drivers.clone()).collect(),
            claims: node.live.iter().flat_map(|live| live.claims.clone()).collect(),
            expectations: node
                .backends
                .iter()
                .flat_map(|(view, _)| Expectation::of(view))
                .collect(),
            problems: daemon.problems.clone(),
            cluster: daemon.cluster.clone(),
        }
    }
}

impl Backend {
    fn of(view: &BackendView, daemon: &DaemonInfo) -> Self {
        let BackendView { config, report, .. } = view;
        Self {
            name: config.name.clone(),
            status: view.status(),
            reason: view.reason().map(str::to_owned),
            age_s: age(report.since),
            scan_age_s: report.scanned.map(age),
            devices: report.offers.as_ref().map_or(0, |offers| offers.device_count()),
            restarts: daemon.restarts.get(&config.name).copied().unwrap_or(0),
            draining: config.retired,
        }
    }
}

impl NodeSnapshot {
    /// Returns the resources that are listed, and those of the config that are not.
    pub fn resources(&self, all: &[DeviceView], with_obstacles: bool) -> Vec<Resource> {
        let mut by_resource: BTreeMap<ResourceKey, Vec<(&str, &ListedDevice)>> = BTreeMap::new();
        for (id, listed) in all.iter().filter_map(|view| Some((view.id, view.listed()?))) {
            by_resource.entry(listed.resource.resource_key()).or_default().push((id, listed));
        }
        let mut resources = Vec::new();
        for (backend, lists) in &self.backends {
            let scanned = LazyCell::new(|| scanned_devices(backend));
            for (name, via) in resource_names(backend, lists) {
                let key = name.parse().ok().map(|name| ResourceKey { name, via: via.clone() });
                let in_resource =
                    key.as_ref().and_then(|key| by_resource.remove(key)).unwrap_or_default();
                let device = |(id, listed): &(&str, &ListedDevice)| {
                    let (failed, moved) = match listed.offer() {
                        Some(offer) => (offer.is_broken, false),
                        None => {
                            scanned.get(id).map_or((true, false), |is_usable| (false, *is_usable))
                        }
                    };
                    Device {
                        failed,
                        moved: moved && backend.reason().is_none(),
                        ..self.device(id, listed)
                    }
                };
                let devices = Vec::from_iter(in_resource.iter().map(device));
                let mut entries = backend.config.entries.iter();
                let evict_after = entries.find_map(|entry| {
                    entry.evict_after.filter(|_| key.as_ref().is_some_and(|key| entry.covers(key)))
                });
                let listed_devices: Vec<&ListedDevice> =
                    in_resource.iter().map(|(_, listed)| *listed).collect();
                let allocatable = listed_devices.iter().map(|listed| listed.allocatable()).sum();
                resources.push(Resource {
                    backend: backend.config.name.clone(),
                    capacity: devices.iter().map(|device| device.replicas).sum(),
                    held: devices.iter().map(|device| device.held).sum(),
                    obstacle: match allocatable {
                        _ if !with_obstacles => None,
                        0 => self
                            .explain_resource(all, &name)
                            .ok()
                            .and_then(|explanation| explanation.obstacle),
                        _ => self.kubelet_obstacle(&listed_devices),
                    },
                    registration: key.and_then(|key| self.registration(&key)),
                    driver: via.driver().map(str::to_owned),
                    evict_after_s: evict_after.map(|delay| delay.as_secs_f64()),
                    allocatable,
                    devices,
                    name,
                });
            }
        }
        resources
    }

    fn device(&self, id: &str, listed: &ListedDevice) -> Device {
        let (holders, held) = self.holders(listed);
        Device {
            id: id.to_owned(),
            healthy: listed.reason().is_none(),
            reason: listed.reason().map(str::to_owned),
            age_s: listed.since.map_or(0, age),
            failed: false,
            moved: false,
            cordoned: listed.cordon.is_some(),
            draining: listed.is_leaving(),
            replicas: listed.replicas(),
            claim: self.claims_on(listed).first().map(|claim| claim.label()),
            replugged: self.replugged(listed),
            held,
            holders,
        }
    }
}

/// Returns the devices of the last scan, each with whether some config could offer it.
fn scanned_devices(backend: &BackendView) -> BTreeMap<&str, bool> {
    let Some(offers) = &backend.report.offers else { return BTreeMap::new() };
    let offered = offers.offered().map(|one| (one.device.id.as_str(), true));
    let others = offers.unoffered.iter().map(|one| (one.device.id.as_str(), one.reason.is_none()));
    offered.chain(others).collect()
}

/// Returns the name and the front end of each resource that a backend lists or has an entry for. A
/// default resource with a placeholder is left out while it has no device, because nobody asked for
/// it.
fn resource_names(backend: &BackendView, lists: &DeviceLists) -> Vec<(String, Via)> {
    let keys = Vec::from_iter(lists.resources.iter().map(|resource| resource.resource_key()));
    let mut names = Vec::from_iter(keys.iter().map(|one| (one.name.to_string(), one.via.clone())));
    let defaults = backend.config.description.iter().flat_map(|known| &known.default_resources);
    for entry in backend.config.entries.iter().filter(|entry| entry.state == EntryState::Live) {
        let name = (entry.name.to_string(), entry.via.clone());
        let is_unused_default = entry.name.as_literal().is_none()
            && defaults.clone().any(|default| default.name == name.0);
        if !is_unused_default && !names.contains(&name) && !keys.iter().any(|one| entry.covers(one))
        {
            names.push(name);
        }
    }
    names
}
