//! This module turns the daemon's status into the report for the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use devplug_k8s::report::{
    BackendSummary, DeviceGroup, Eviction, NodeReport, PodName, PodProblem, Problem, ProblemKind,
    ResourceSummary,
};
use devplug_node::ContainerRef;
use devplug_status::status::{Backend, Resource, Status};
use devplug_status::{BackendStatus, Expectation, NodeSnapshot};

/// A backend's labels stay for this long while it cannot confirm them. That is enough for a driver
/// to be built after a reboot.
const LABELS_GRACE_S: u64 = 15 * 60;

/// This collects devices into groups, each under a key `K` of the caller's.
struct Groups<K>(BTreeMap<(K, String, Option<String>, String), DeviceGroup>);

impl<K: Ord> Groups<K> {
    fn new() -> Self {
        Self(BTreeMap::new())
    }

    fn add(
        &mut self,
        key: K,
        backend: &str,
        resource: Option<&String>,
        reason: &str,
        id: &str,
    ) -> &mut DeviceGroup {
        let (backend, resource, reason) =
            (backend.to_owned(), resource.cloned(), reason.to_owned());
        let entry = self.0.entry((key, backend.clone(), resource.clone(), reason.clone()));
        let group =
            entry.or_insert(DeviceGroup { backend, resource, reason, ..Default::default() });
        // Several containers of a pod may hold the same device.
        if group.devices.last().is_none_or(|last| last != id) {
            group.devices.push(id.to_owned());
        }
        group
    }

    fn finish(self) -> Vec<DeviceGroup> {
        self.0.into_values().collect()
    }
}

/// Returns the report for a snapshot and its status. `backends` names every backend that runs.
pub fn of(node: &NodeSnapshot, status: &Status, backends: Vec<String>) -> NodeReport {
    let mut labels = node.labels();
    for backend in status.backends.iter().filter(|backend| backend.age_s >= LABELS_GRACE_S) {
        labels.entry(backend.name.clone()).or_default().is_complete = true;
    }
    // A backend that has only just been started has no view yet.
    backends.into_iter().for_each(|name| _ = labels.entry(name).or_default());
    let is_complete = labels.len() == node.backends.len()
        && node.backends.iter().all(|(view, _)| match view.report.offers {
            Some(_) => view.lists.is_some(),
            None => view.status() != BackendStatus::Starting && !view.config.awaits_labels,
        });
    let backend = |one: &Backend| BackendSummary {
        name: one.name.clone(),
        status: one.status.into(),
        reason: one.reason.clone(),
    };
    let resource = |one: &Resource| ResourceSummary {
        name: one.name.clone(),
        devices: one.devices.len(),
        capacity: one.capacity,
        allocatable: one.allocatable,
    };
    let mut report = NodeReport {
        is_complete,
        labels,
        backends: status.backends.iter().map(backend).collect(),
        resources: status.resources.iter().map(resource).collect(),
        missing: status.expectations.iter().map(Expectation::missing).sum(),
        problems: problems(status),
        config_digest: status.config.digest.clone(),
        ..NodeReport::default()
    };
    add_devices(&mut report, status);
    report
}

fn problems(status: &Status) -> Vec<Problem> {
    let why_down =
        |name: &str| status.backends.iter().find(|one| one.name == name)?.reason.as_ref();
    let missing = status.expectations.iter().filter_map(|one| {
        let cause = why_down(&one.backend).map(|why| format!("; its backend is down: {why}"));
        Some((ProblemKind::DevicesMissing, one.problem()? + &cause.unwrap_or_default()))
    });
    // A backend that has scanned before shows in its devices' health, if it stays down.
    let failed = status
        .backends
        .iter()
        .filter(|one| one.status == BackendStatus::Failed && one.scan_age_s.is_none());
    let failed = failed.map(|Backend { name, reason, .. }| {
        (
            ProblemKind::BackendFailed,
            format!("backend {name} cannot scan: {}", reason.as_deref().unwrap_or_default()),
        )
    });
    let errors = status.config.refused.iter().flat_map(|refusal| &refusal.problems);
    let refused =
        errors.map(|error| (ProblemKind::ConfigRefused, format!("the config is refused: {error}")));
    let problems =
        status.problems.iter().map(|one| (ProblemKind::Misconfigured, one.message.clone()));
    missing
        .chain(failed)
        .chain(refused)
        .chain(problems)
        .map(|(kind, message)| Problem { kind, message })
        .collect()
}

fn add_devices(report: &mut NodeReport, status: &Status) {
    let pod = |holder: &ContainerRef| PodName {
        namespace: holder.namespace.clone(),
        name: holder.pod.clone(),
    };
    let (mut unhealthy, mut cordoned, mut withheld) = (Groups::new(), Groups::new(), Groups::new());
    for resource in &status.resources {
        let (backend, name, mut of_pods) = (&resource.backend, Some(&resource.name), Groups::new());
        for device in &resource.devices {
            let is_broken = device.failed || !(device.moved || device.cordoned);
            if let Some(reason) = device.reason.as_ref().filter(|_| is_broken || device.cordoned) {
                let groups = if device.cordoned { &mut cordoned } else { &mut unhealthy };
                groups
                    .add((), backend, name, reason, &device.id)
                    .pods
                    .extend(device.holders.iter().map(pod));
                for holder in device.holders.iter().filter(|_| is_broken) {
                    of_pods.add((pod(holder), device.failed), backend, name, reason, &device.id);
                }
            }
            for replugged in device.replugged.iter().filter(|_| !device.failed) {
                for holder in &replugged.holders {
                    of_pods.add(
                        (pod(holder), false),
                        backend,
                        name,
                        &replugged.advice(),
                        &device.id,
                    );
                }
            }
        }
        let eviction = eviction(resource, status);
        report.pod_problems.extend(of_pods.0.into_iter().map(
            |(((pod, has_failed), ..), devices)| PodProblem {
                pod,
                devices,
                eviction: eviction.filter(|_| has_failed),
            },
        ));
    }
    status
        .withheld
        .iter()
        .for_each(|one| _ = withheld.add((), &one.backend, None, &one.reason, &one.id));
    (report.unhealthy, report.cordoned, report.withheld) =
        (unhealthy.finish(), cordoned.finish(), withheld.finish());
}

fn eviction(resource: &Resource, status: &Status) -> Option<Eviction> {
    let after = Duration::from_secs_f64(resource.evict_after_s?);
    let expectation = status.expectations.iter().find(|one| one.resource == resource.name);
    let listed = resource.devices.iter().filter(|one| !one.moved);
    let mut backends = status.backends.iter();
    Some(Eviction {
        after,
        devices: listed.clone().count().max(expectation.map_or(0, |one| one.expected)),
        working: listed.filter(|one| !one.failed).count(),
        is_backend_down: backends.any(|one| one.name == resource.backend && one.reason.is_some()),
    })
}
