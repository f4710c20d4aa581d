//! These types are all that the cluster is told of a node. They contain no times and nothing that
//! changes with each pod, so that a node at rest has an unchanging report.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use devplug_inventory::label::BackendLabels;
use devplug_sdk::text::abridge;
use serde::Serialize;

/// A message names this many devices of a group.
const NAMED_DEVICES: usize = 3;

/// The state of a node's devices.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeReport {
    /// Whether every backend has tried to scan. Until then, a lack of problems proves nothing.
    pub is_complete: bool,
    /// The labels of each backend that runs on the node, by its name.
    pub labels: BTreeMap<String, BackendLabels>,
    /// The backends that run on the node.
    pub backends: Vec<BackendSummary>,
    /// The resources of those backends.
    pub resources: Vec<ResourceSummary>,
    /// The devices that are unhealthy and not cordoned.
    pub unhealthy: Vec<DeviceGroup>,
    /// The devices that are cordoned.
    pub cordoned: Vec<DeviceGroup>,
    /// The devices that no config could offer.
    pub withheld: Vec<DeviceGroup>,
    /// The number of devices that the config expects and that are not there.
    pub missing: usize,
    /// What is wrong, other than the health of devices.
    pub problems: Vec<Problem>,
    /// The pods whose devices have failed or were replugged.
    pub pod_problems: Vec<PodProblem>,
    /// The digest of the config in force.
    pub config_digest: String,
    /// The generation of the NodeDevices object whose cordons this report reflects.
    pub observed_generation: Option<i64>,
}

/// The state of one backend.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct BackendSummary {
    /// The backend's name in the config.
    pub name: String,
    /// The backend's status, as `devplugd status` shows it.
    pub status: &'static str,
    /// Why the backend is waiting or has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// The size of one resource.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ResourceSummary {
    /// The name of the resource.
    pub name: String,
    /// The number of listed devices.
    pub devices: usize,
    /// The number of listed devices, with each replica counted.
    pub capacity: usize,
    /// How many of `capacity` are healthy.
    pub allocatable: usize,
}

/// The devices of one resource or backend that share a reason.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DeviceGroup {
    /// The name of the devices' backend.
    pub backend: String,
    /// The name of the devices' resource, if they are in one.
    pub resource: Option<String>,
    /// What is the matter with the devices.
    pub reason: String,
    /// The device IDs.
    pub devices: Vec<String>,
    /// The pods that hold any of the devices.
    pub pods: BTreeSet<PodName>,
}

/// A pod's namespace and name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodName {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
}

/// The devices of one pod that share a problem.
#[derive(Debug, Clone, PartialEq)]
pub struct PodProblem {
    /// The pod that holds the devices.
    pub pod: PodName,
    /// The devices and their problem.
    pub devices: DeviceGroup,
    /// What decides on the pod's eviction. This is `None` if the pod is not to be evicted.
    pub eviction: Option<Eviction>,
}

/// The facts about a resource that decide when the pods of its failed devices are evicted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Eviction {
    /// How long a device must have failed.
    pub after: Duration,
    /// How many devices the resource lists, or expects if that is more.
    pub devices: usize,
    /// How many of those have not failed.
    pub working: usize,
    /// Whether the backend is down, so that nobody knows whether a device has recovered.
    pub is_backend_down: bool,
}

/// One thing that is wrong with the node.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    /// The kind of problem.
    pub kind: ProblemKind,
    /// The problem in words.
    pub message: String,
}

/// The kinds of problem, from the most pressing. Their names are the reasons of Events and of the
/// condition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
pub enum ProblemKind {
    /// A device is unhealthy.
    DeviceUnhealthy,
    /// A resource has fewer devices than it expects.
    DevicesMissing,
    /// A backend has never been able to scan.
    BackendFailed,
    /// A newer config is refused.
    ConfigRefused,
    /// The daemon is installed wrongly, or a cordon names no device.
    Misconfigured,
}

impl DeviceGroup {
    /// Returns the group in one sentence.
    pub(super) fn message(&self) -> String {
        let named = self.devices[..self.devices.len().min(NAMED_DEVICES)].join(", ");
        let more = match self.devices.len().saturating_sub(NAMED_DEVICES) {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let owner = self.resource.as_ref().unwrap_or(&self.backend);
        format!("{named}{more} of {owner}: {}", abridge(&self.reason, 500))
    }
}

impl std::fmt::Display for PodName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The value of the condition `DevicesHealthy`.
#[derive(Debug, PartialEq)]
pub(super) struct Health {
    pub(super) status: &'static str,
    pub(super) reason: &'static str,
    pub(super) message: String,
}

impl NodeReport {
    /// Returns the node's health, or `None` if it is too early to tell.
    pub(super) fn health(&self) -> Option<Health> {
        let of_devices =
            self.unhealthy.iter().map(|group| (ProblemKind::DeviceUnhealthy, group.message()));
        let others =
            self.problems.iter().filter(|problem| problem.kind <= ProblemKind::BackendFailed);
        let total = self.unhealthy.len() + others.clone().count();
        let all = of_devices.chain(others.map(|problem| (problem.kind, problem.message.clone())));
        let (kinds, mut messages): (Vec<ProblemKind>, Vec<String>) = all.take(3).unzip();
        messages.extend((total > kinds.len()).then(|| format!("and {} more", total - kinds.len())));
        match kinds.first() {
            Some(kind) => Some(Health {
                status: "False",
                reason: kind.into(),
                message: abridge(&messages.join("; "), 1000),
            }),
            None => self.is_complete.then(|| Health {
                status: "True",
                reason: "DevicesHealthy",
                message: "no device is unhealthy or missing".to_owned(),
            }),
        }
    }
}
