//! This module computes the gauges from the daemon's status.

use devplug_node::ContainerRef;
use devplug_status::BackendStatus;
use devplug_status::status::{Device, NodeProblemKind, Status};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use strum::VariantArray;

struct Gauges(Family<Vec<(&'static str, String)>, Gauge>);

impl Gauges {
    fn new(registry: &mut Registry, name: &str, help: &str) -> Self {
        let family = Family::default();
        registry.register(name, help, family.clone());
        Self(family)
    }

    fn add(&self, labels: &[(&'static str, &str)], amount: impl Into<usize>) {
        let labels = labels.iter().map(|(name, value)| (*name, (*value).to_owned())).collect();
        self.0.get_or_create(&labels).inc_by(amount.into().try_into().unwrap_or(i64::MAX));
    }
}

/// Registers all gauges. No label is named `instance`, `namespace`, `pod` or `container`, because
/// Prometheus sets those when it scrapes.
pub(super) fn register(status: &Status, registry: &mut Registry) {
    let mut gauges = |name: &str, help: &str| Gauges::new(registry, name, help);
    let about = [("version", &*status.version), ("name", &status.instance)];
    gauges("build_info", "The release and the instance's name").add(&about, true);
    gauges("config_info", "The config in force").add(&[("digest", &status.config.digest)], true);
    gauges("config_refused", "Whether a newer config is refused")
        .add(&[], status.config.refused.is_some());
    gauges(
        "config_fallback",
        "Whether the daemon started with the last good config, as its own is refused",
    )
    .add(&[], status.config.fallback);

    let states = gauges("backend_status", "Whether a backend has this status");
    let withheld = gauges("withheld_devices", "Devices that no config could offer");
    for backend in &status.backends {
        let name = ("backend", &*backend.name);
        for state in BackendStatus::VARIANTS {
            states.add(&[name, ("status", state.into())], *state == backend.status);
        }
        withheld.add(&[name], status.withheld.iter().filter(|one| one.backend == name.1).count());
    }

    let registered = gauges("registered", "Whether the kubelet calls this daemon for a resource");
    let allocatable = gauges("allocatable", "Healthy devices, with each replica counted");
    let held = gauges("held", "Devices that pods may hold, with each replica counted");
    let devices = gauges("devices", "Devices by resource and health");
    let unhealthy = gauges("unhealthy_device_info", "A device that is unhealthy and not cordoned");
    let holders = gauges("device_holder_info", "A container that holds a device");
    let replugged = gauges(
        "device_holder_replugged",
        "Whether a container has a dead file of a replugged device; if so, restart the container",
    );
    let unnamed = ContainerRef::default();
    for resource in &status.resources {
        let name = ("resource", &*resource.name);
        if let (Some(registration), None) = (&resource.registration, &resource.driver) {
            registered.add(&[name], registration.registered && registration.reason.is_none());
        }
        allocatable.add(&[name], resource.allocatable);
        held.add(&[name], resource.held);
        for state in ["healthy", "unhealthy", "cordoned"] {
            let count = resource.devices.iter().filter(|device| health(device) == state).count();
            devices.add(&[name, ("backend", &resource.backend), ("health", state)], count);
        }
        for device in &resource.devices {
            let id = ("device", &*device.id);
            if let Some(reason) = device.reason.as_ref().filter(|_| !device.cordoned) {
                unhealthy.add(&[name, id, ("reason", reason)], true);
            }
            let labels = |holder| [&[name, id], &holder_labels(holder)[..]].concat();
            let stale = device.replugged.as_ref().map(|replugged| &replugged.holders);
            for holder in &device.holders {
                holders.add(&labels(holder), true);
                replugged.add(&labels(holder), stale.is_some_and(|stale| stale.contains(holder)));
            }
            if stale.is_some_and(Vec::is_empty) {
                replugged.add(&labels(&unnamed), true);
            }
        }
    }
    let missing = gauges(
        "missing_devices",
        "Devices that a resource's `expect` counts and that are not there",
    );
    for expectation in &status.expectations {
        missing.add(&[("resource", &expectation.resource)], expectation.missing());
    }
    let problems = gauges("node_problem", "Whether the installation has this problem on the node");
    for kind in NodeProblemKind::VARIANTS {
        problems
            .add(&[("problem", kind.into())], status.problems.iter().any(|one| one.kind == *kind));
    }
    let synced = gauges("cluster_synced", "Whether a kind of object in the cluster is up to date");
    for one in &status.cluster {
        synced.add(&[("object", &one.object)], one.reason.is_none());
    }
    register_dra(status, registry);
}

fn register_dra(status: &Status, registry: &mut Registry) {
    let mut gauges = |name: &str, help: &str| Gauges::new(registry, name, help);
    let registered = gauges("dra_registered", "Whether the kubelet calls this daemon for a driver");
    let published =
        gauges("dra_published", "Whether a driver's ResourceSlices are known to be up to date");
    let claims = gauges("dra_claims", "Claims by driver and state");
    let devices = gauges("dra_claim_info", "A device of a claim");
    for driver in &status.drivers {
        let name = ("driver", &*driver.name);
        registered.add(&[name], driver.registration.registered);
        published.add(&[name], driver.published);
        let own = status.claims.iter().filter(|claim| claim.driver == driver.name);
        for state in ["prepared", "preparing", "refused"] {
            claims.add(
                &[name, ("state", state)],
                own.clone().filter(|one| one.state() == state).count(),
            );
        }
    }
    for claim in &status.claims {
        for device in &claim.devices {
            let what = [("resource", &*device.resource), ("device", &device.id)];
            let who = [("claim_namespace", &*claim.namespace), ("claim", &claim.name)];
            devices.add(&[what, who].concat(), true);
        }
    }
}

fn holder_labels(holder: &ContainerRef) -> [(&'static str, &str); 3] {
    let ContainerRef { namespace, pod, container } = holder;
    [("holder_namespace", namespace), ("holder_pod", pod), ("holder_container", container)]
}

fn health(device: &Device) -> &'static str {
    match (device.cordoned, device.healthy) {
        (true, _) => "cordoned",
        (_, true) => "healthy",
        _ => "unhealthy",
    }
}
