//! This module lays out the report of `devplugd status` for a terminal.

use std::collections::BTreeSet;

use super::causes::{by_cause, without_repeats};
use super::table::toned_table;
use super::tone::Tone;
use crate::backend::BackendStatus;
use crate::dra::{Claim, Driver};
use crate::expectation::Expectation;
use crate::registration::Registration;
use crate::replugged::Replugged;
use crate::status::{Backend, Device, Resource, Status};
use crate::words::{age, counted, pods_of, some_of};

/// Without `--all`, a table shows at most this many devices that need no attention.
const MAX_ROWS: usize = 16;

/// Returns the status as text. The long lists come first, so that the summary stays on the screen.
pub fn render(status: &Status, lists_all: bool) -> String {
    let shown = if lists_all { usize::MAX } else { MAX_ROWS };
    let mut sections: Vec<String> = Vec::new();
    if !status.withheld.is_empty() {
        let rows =
            status.withheld.iter().take(shown).map(|one| {
                (Tone::Plain, [one.id.clone(), one.backend.clone(), one.reason.clone()])
            });
        let table = toned_table(["NOT OFFERED", "BACKEND", "REASON"], rows);
        sections.push(table + &more(status.withheld.len().saturating_sub(shown), ""));
    }
    let with_devices = status.resources.iter().filter(|resource| !resource.devices.is_empty());
    sections.extend(with_devices.map(|resource| devices(resource, shown)));
    if !status.cordons.is_empty() {
        let rows = status
            .cordons
            .iter()
            .cloned()
            .map(|one| (Tone::Notice, [one.device, one.backend, one.since, one.reason]));
        sections.push(toned_table(["CORDONED", "BACKEND", "SINCE", "REASON"], rows));
    }
    if !status.claims.is_empty() {
        let header = ["CLAIM", "STATE", "AGE", "DEVICES", "REASON"];
        sections.push(toned_table(header, without_repeats(status.claims.iter().map(claim))));
    }
    let header = ["BACKEND", "STATUS", "AGE", "DEVICES", "LAST SCAN", "RESTARTS", "REASON"];
    sections.push(toned_table(header, status.backends.iter().map(backend)));
    if !status.resources.is_empty() {
        let header = ["RESOURCE", "BACKEND", "ALLOCATABLE", "HELD", "KUBELET", "LAST DROP"];
        sections.push(toned_table(header, status.resources.iter().map(resource)));
    }
    if !status.drivers.is_empty() {
        let header = ["DRA DRIVER", "KUBELET", "RESOURCESLICES", "DEVICES", "REASON"];
        sections.push(toned_table(header, status.drivers.iter().map(driver)));
    }
    for driver in status.drivers.iter().filter(|driver| !driver.limitations.is_empty()) {
        let rows = driver.limitations.iter().cloned().map(|one| {
            let tone = if one.needs_action { Tone::Bad } else { Tone::Plain };
            (tone, [driver.name.clone(), one.feature, one.message])
        });
        sections.push(toned_table(["DRA DRIVER", "LACKS", "REASON"], rows));
    }
    if !status.config.unselected.is_empty() {
        let rows = status.config.unselected.iter().take(shown).cloned().map(|one| {
            (Tone::Plain, [one.resource.unwrap_or("-".to_owned()), one.backend, one.node_selector])
        });
        let table = toned_table(["FOR OTHER NODES", "BACKEND", "NODE SELECTOR"], rows);
        sections.push(table + &more(status.config.unselected.len().saturating_sub(shown), ""));
    }
    sections.push(summary(status).join("\n"));
    sections.join("\n\n")
}

fn summary(status: &Status) -> Vec<String> {
    let Status { version, instance, reason, config, .. } = status;
    let tone = if status.ready { Tone::Plain } else { Tone::Bad };
    let mut lines = vec![
        tone.paint(&format!(
            "devplugd {version}, instance {instance}, up {}: {reason}",
            age(status.age_s)
        )),
        Tone::Plain.paint(&format!(
            "Config {} ({}), in force for {}",
            config.file,
            config.digest,
            age(config.age_s)
        )),
    ];
    lines
        .extend(config.warnings.iter().map(|one| Tone::Notice.paint(&format!("  warning: {one}"))));
    if let Some(refusal) = &config.refused {
        lines.push(
            Tone::Bad.paint(&format!("A newer config was refused {} ago", age(refusal.age_s))),
        );
        lines.extend(refusal.problems.iter().map(|one| Tone::Bad.paint(&format!("  {one}"))));
    }
    let problems = status.problems.iter().map(|problem| format!("Problem: {}", problem.message));
    let missing = status.expectations.iter().filter_map(Expectation::problem);
    lines.extend(problems.chain(missing).map(|line| Tone::Bad.paint(&line)));
    let stale = status.cluster.iter().filter_map(|one| Some((one.reason.clone()?, &*one.object)));
    for (why, objects) in by_cause(stale) {
        lines.push(Tone::Notice.paint(&format!("Cluster ({}): {why}", objects.join(", "))));
    }
    let obstacles = status.resources.iter().filter_map(|one| Some((one.obstacle.clone()?, one)));
    for (why, resources) in by_cause(obstacles) {
        let names = Vec::from_iter(resources.iter().map(|resource| label(resource))).join(", ");
        lines.push(tone_of(resources[0]).paint(&format!("No pod can get {names}: {why}")));
    }
    let devices = status.resources.iter().flat_map(|resource| &resource.devices);
    let (of_pods, of_containers): (Vec<&Replugged>, Vec<&Replugged>) =
        devices.flat_map(|device| &device.replugged).partition(|one| one.needs_new_pod);
    let stale = of_containers.iter().flat_map(|one| &one.holders);
    let stale = stale.map(|one| format!("{}/{}/{}", one.namespace, one.pod, one.container));
    let containers = some_of(BTreeSet::from_iter(stale).iter().map(String::as_str));
    let pods = pods_of(of_pods.iter().flat_map(|one| &one.holders));
    for (what, names) in [("Containers to restart", containers), ("Pods to delete", pods)] {
        if !names.is_empty() {
            lines.push(Tone::Bad.paint(&format!("{what} after a replug: {names}")));
        }
    }
    lines
}

fn backend(backend: &Backend) -> (Tone, [String; 7]) {
    let tone = match backend.status {
        BackendStatus::Ok => Tone::Plain,
        BackendStatus::Starting | BackendStatus::Waiting => Tone::Notice,
        BackendStatus::Failed => Tone::Bad,
    };
    let draining = if backend.draining { ", draining" } else { "" };
    let row = [
        backend.name.clone(),
        format!("{}{draining}", backend.status),
        age(backend.age_s),
        backend.devices.to_string(),
        backend.scan_age_s.map_or("never".to_owned(), |seconds| format!("{} ago", age(seconds))),
        backend.restarts.to_string(),
        backend.reason.clone().unwrap_or_default(),
    ];
    (tone, row)
}

fn tone_of(resource: &Resource) -> Tone {
    let is_registered = resource
        .registration
        .as_ref()
        .is_some_and(|registration| registration.registered && registration.reason.is_none());
    match resource.allocatable {
        healthy if healthy == 0 || !is_registered => Tone::Bad,
        healthy if healthy < resource.capacity => Tone::Notice,
        _ => Tone::Plain,
    }
}

fn resource(resource: &Resource) -> (Tone, [String; 6]) {
    let registration = resource.registration.as_ref();
    let state = registration.map_or("not offered".to_owned(), registration_state);
    let last_drop = registration.and_then(|registration| {
        let last = registration.last_drop.as_ref()?;
        Some(format!("{} ago: {} ({} in all)", age(last.age_s), last.cause, registration.drops))
    });
    let row = [
        label(resource),
        resource.backend.clone(),
        format!("{} of {}", resource.allocatable, resource.capacity),
        resource.held.to_string(),
        state,
        last_drop.unwrap_or_default(),
    ];
    (tone_of(resource), row)
}

fn label(resource: &Resource) -> String {
    let driver = resource.driver.as_ref().map(|driver| format!(" (DRA {driver})"));
    format!("{}{}", resource.name, driver.unwrap_or_default())
}

fn registration_state(registration: &Registration) -> String {
    format!(
        "{}registered for {}",
        if registration.registered { "" } else { "un" },
        age(registration.age_s)
    )
}

fn driver(driver: &Driver) -> (Tone, [String; 5]) {
    let tone = if driver.obstacle().is_none() { Tone::Plain } else { Tone::Bad };
    let [slices, devices] = [driver.slices, driver.devices]
        .map(|count| count.map_or("-".to_owned(), |n| n.to_string()));
    let reason = driver.registration.reason.clone().or(driver.reason.clone()).unwrap_or_default();
    (tone, [driver.name.clone(), registration_state(&driver.registration), slices, devices, reason])
}

fn claim(claim: &Claim) -> (Tone, [String; 5]) {
    let tone = if claim.reason.is_none() { Tone::Plain } else { Tone::Bad };
    let devices = some_of(claim.devices.iter().map(|device| device.id.as_str()));
    let reason = claim.reason.clone().unwrap_or_default();
    (tone, [claim.label(), claim.state().to_owned(), age(claim.age_s), devices, reason])
}

fn devices(resource: &Resource, shown: usize) -> String {
    let mut idle_count: usize = 0;
    let rows = resource.devices.iter().filter(|device| {
        let is_idle = device.healthy && device.held == 0;
        idle_count += usize::from(is_idle);
        !is_idle || idle_count <= shown
    });
    // A reason is given in the row of a pod that it hits, if there is one.
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|device| !device.healthy && device.held == 0);
    let header = [&label(resource), "HEALTH", "AGE", "HELD BY", "REASON"];
    let table = toned_table(header, without_repeats(rows.into_iter().map(device)));
    table + &more(idle_count.saturating_sub(shown), ", healthy and free")
}

fn device(device: &Device) -> (Tone, [String; 5]) {
    let (tone, health) = match (device.cordoned, device.healthy, device.draining) {
        (true, ..) => (Tone::Notice, "cordoned"),
        (_, false, _) => (Tone::Bad, "unhealthy"),
        _ if device.replugged.is_some() => (Tone::Bad, "replugged"),
        (_, _, true) => (Tone::Notice, "draining"),
        _ => (Tone::Plain, "healthy"),
    };
    let mut holders = pods_of(&device.holders);
    if holders.is_empty() && device.held > 0 {
        holders = device.claim.as_ref().map_or("a pod".to_owned(), |name| format!("claim {name}"));
    }
    if device.replicas > 1 && device.held > 0 {
        holders += &format!(" ({} of {})", device.held, counted(device.replicas, "replica"));
    }
    let advice = device.replugged.as_ref().map(Replugged::advice);
    let reason = device.reason.clone().or(advice).unwrap_or_default();
    (tone, [device.id.clone(), health.to_owned(), age(device.age_s), holders, reason])
}

fn more(count: usize, what: &str) -> String {
    if count == 0 { String::new() } else { format!("\nand {count} more{what}; --all shows them") }
}
