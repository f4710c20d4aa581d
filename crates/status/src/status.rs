//! All that a daemon has to say of itself.

use std::collections::BTreeMap;
use std::time::Instant;

use devplug_config::Diagnostic;
use devplug_inventory::{Cordon, EntryState, ResourceKey, Via};
use devplug_node::ContainerRef;
use devplug_sdk::text;
use serde::{Deserialize, Serialize};

use crate::backend::{BackendStatus, BackendView, DeviceLists};
use crate::device::{DeviceView, Disposition, ListedDevice};
use crate::dra::{Claim, Driver};
use crate::registration::Registration;
use crate::snapshot::NodeSnapshot;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub instance: String,
    pub age_s: u64,
    pub serving: bool,
    pub ready: bool,
    /// How it is ready, or why it is not.
    pub reason: String,
    pub config: Config,
    pub backends: Vec<Backend>,
    pub resources: Vec<Resource>,
    pub withheld: Vec<Withheld>,
    pub cordons: Vec<Cordon>,
    #[serde(default)]
    pub drivers: Vec<Driver>,
    #[serde(default)]
    pub claims: Vec<Claim>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Config {
    pub file: String,
    pub digest: String,
    pub text: String,
    pub age_s: u64,
    pub warnings: Vec<Diagnostic>,
    pub refused: Option<Refusal>,
    /// The daemon started with a refused config, and this is the last good one.
    #[serde(default)]
    pub fallback: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub age_s: u64,
    pub problems: Vec<Diagnostic>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Backend {
    pub name: String,
    pub status: BackendStatus,
    pub reason: Option<String>,
    pub age_s: u64,
    pub scan_age_s: Option<u64>,
    pub devices: usize,
    pub restarts: u64,
    /// It has left the config.
    pub draining: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Resource {
    pub name: String,
    pub backend: String,
    /// Its DRA driver, if it goes that way.
    #[serde(default)]
    pub driver: Option<String>,
    pub capacity: usize,
    pub allocatable: usize,
    pub held: usize,
    /// Why no further pod can have it.
    pub obstacle: Option<String>,
    /// `None` until it has a list to register.
    pub link: Option<Registration>,
    pub devices: Vec<Device>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Device {
    pub id: String,
    pub healthy: bool,
    pub reason: Option<String>,
    pub age_s: u64,
    pub cordoned: bool,
    pub draining: bool,
    pub replicas: usize,
    /// How many of those may be held. The kubelet does not name every holder.
    pub held: usize,
    pub holders: Vec<ContainerRef>,
    /// The DRA claim that holds it, with its namespace.
    #[serde(default)]
    pub claim: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Withheld {
    pub backend: String,
    pub id: String,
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
}

impl Status {
    /// Only `with_obstacles` does it say why a resource has nothing to give, which takes a look at
    /// every device.
    pub fn new(node: &NodeSnapshot, daemon: &DaemonInfo, with_obstacles: bool) -> Self {
        let (all, config) = (node.device_views(), &node.config);
        let withheld = all.iter().filter_map(|seen| {
            let Disposition::Withheld(reason) = seen.place else { return None };
            let (backend, id) = (seen.backend_name().to_owned(), seen.id.to_owned());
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
            serving: node.live.as_ref().is_some_and(|live| live.is_serving),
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
            },
            backends: node.backends.iter().map(|(view, _)| Backend::of(view, daemon)).collect(),
            resources: node.resources(&all, with_obstacles),
            withheld: withheld.collect(),
            cordons: node.cordons.to_vec(),
            drivers: node.live.iter().flat_map(|live| live.drivers.clone()).collect(),
            claims: node.live.iter().flat_map(|live| live.claims.clone()).collect(),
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
            devices: report.offers.as_ref().map_or(0, |o| o.offered.len() + o.unoffered.len()),
            restarts: daemon.restarts.get(&config.name).copied().unwrap_or(0),
            draining: config.retired,
        }
    }
}

impl NodeSnapshot {
    /// Those that are listed, and those of the config that are not.
    pub fn resources(&self, all: &[DeviceView], with_obstacles: bool) -> Vec<Resource> {
        let mut members: BTreeMap<ResourceKey, Vec<(&str, &ListedDevice)>> = BTreeMap::new();
        for (id, member) in all.iter().filter_map(|seen| Some((seen.id, seen.member()?))) {
            members.entry(member.resource.resource_key()).or_default().push((id, member));
        }
        let mut resources = Vec::new();
        for (backend, listed) in &self.backends {
            for (name, via) in names(backend, listed) {
                let key = name.parse().ok().map(|name| ResourceKey { name, via: via.clone() });
                let members = key.as_ref().and_then(|key| members.remove(key)).unwrap_or_default();
                let devices = Vec::from_iter(members.iter().map(|(id, one)| self.device(id, one)));
                let lists: Vec<&ListedDevice> = members.iter().map(|(_, member)| *member).collect();
                let allocatable = lists.iter().map(|member| member.allocatable()).sum();
                resources.push(Resource {
                    backend: backend.config.name.clone(),
                    capacity: devices.iter().map(|device| device.replicas).sum(),
                    held: devices.iter().map(|device| device.held).sum(),
                    obstacle: match allocatable {
                        _ if !with_obstacles => None,
                        0 => {
                            self.explain_resource(all, &name).ok().and_then(|story| story.obstacle)
                        }
                        _ => self.kubelets_obstacle(&lists),
                    },
                    link: key.and_then(|key| self.link(&key)),
                    driver: via.driver().map(str::to_owned),
                    allocatable,
                    devices,
                    name,
                });
            }
        }
        resources
    }

    fn device(&self, id: &str, member: &ListedDevice) -> Device {
        let (holders, held) = self.holders(member);
        Device {
            id: id.to_owned(),
            healthy: member.reason().is_none(),
            reason: member.reason().map(str::to_owned),
            age_s: member.since.map_or(0, age),
            cordoned: member.cordon.is_some(),
            draining: member.is_draining(),
            replicas: member.replicas(),
            claim: self.claims_on(member).first().map(|claim| claim.label()),
            held,
            holders,
        }
    }
}

/// A default resource with `{attribute}` is left out while it yields nothing: nobody asked for it.
fn names(backend: &BackendView, listed: &DeviceLists) -> Vec<(String, Via)> {
    let listed = Vec::from_iter(listed.resources.iter().map(|resource| resource.resource_key()));
    let mut names =
        Vec::from_iter(listed.iter().map(|one| (one.name.to_string(), one.via.clone())));
    let defaults = backend.config.description.iter().flat_map(|known| &known.default_resources);
    for entry in backend.config.entries.iter().filter(|entry| entry.state == EntryState::Live) {
        let name = (entry.name.to_string(), entry.via.clone());
        let is_idle =
            entry.name.as_literal().is_none() && defaults.clone().any(|d| d.name == name.0);
        if !is_idle && !names.contains(&name) && !listed.iter().any(|one| entry.covers(one)) {
            names.push(name);
        }
    }
    names
}
