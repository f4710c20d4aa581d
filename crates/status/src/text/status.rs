//! `devplugd status`.

use super::table::toned_table;
use super::tone::Tone;
use crate::backend::BackendStatus;
use crate::dra::{Claim, Driver};
use crate::registration::Registration;
use crate::status::{Backend, Device, Resource, Status};
use crate::words::{age, counted, some_of};

/// Without `--all`, a list has this many lines that call for no attention.
const SHOWN: usize = 16;

/// The long lists come first, so that the summary stays on the screen.
pub fn render(status: &Status, lists_all: bool) -> String {
    let shown = if lists_all { usize::MAX } else { SHOWN };
    let mut sections: Vec<String> = Vec::new();
    if !status.withheld.is_empty() {
        let rows =
            status.withheld.iter().take(shown).map(|one| {
                (Tone::Plain, [one.id.clone(), one.backend.clone(), one.reason.clone()])
            });
        let table = toned_table(["NOT OFFERED", "BACKEND", "REASON"], rows);
        sections.push(table + &more(status.withheld.len().saturating_sub(shown), ""));
    }
    let listed = status.resources.iter().filter(|resource| !resource.devices.is_empty());
    sections.extend(listed.map(|resource| devices(resource, shown)));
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
        sections.push(toned_table(header, status.claims.iter().map(claim)));
    }
    let header = ["BACKEND", "STATUS", "AGE", "DEVICES", "LAST SCAN", "RESTARTS", "REASON"];
    sections.push(toned_table(header, status.backends.iter().map(backend)));
    if !status.resources.is_empty() {
        let header = ["RESOURCE", "BACKEND", "ALLOCATABLE", "HELD", "KUBELET", "LAST DROP"];
        sections.push(toned_table(header, status.resources.iter().map(resource)));
    }
    if !status.drivers.is_empty() {
        let header = ["DRA DRIVER", "KUBELET", "SLICES", "DEVICES", "REASON"];
        sections.push(toned_table(header, status.drivers.iter().map(driver)));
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
    for resource in &status.resources {
        let line = |why: &String| format!("No pod can get {}: {why}", label(resource));
        lines.extend(resource.obstacle.as_ref().map(|why| tone_of(resource).paint(&line(why))));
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
    let is_linked =
        resource.link.as_ref().is_some_and(|link| link.registered && link.reason.is_none());
    match resource.allocatable {
        healthy if healthy == 0 || !is_linked => Tone::Bad,
        healthy if healthy < resource.capacity => Tone::Notice,
        _ => Tone::Plain,
    }
}

fn resource(resource: &Resource) -> (Tone, [String; 6]) {
    let link = resource.link.as_ref();
    let state = link.map_or("not offered".to_owned(), registration);
    let last_drop = link.and_then(|link| {
        let last = link.last_drop.as_ref()?;
        Some(format!("{} ago: {} ({} in all)", age(last.age_s), last.cause, link.drops))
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

fn registration(link: &Registration) -> String {
    format!("{}registered for {}", if link.registered { "" } else { "un" }, age(link.age_s))
}

fn driver(driver: &Driver) -> (Tone, [String; 5]) {
    let tone = if driver.obstacle().is_none() { Tone::Plain } else { Tone::Bad };
    let [slices, devices] = [driver.slices, driver.devices]
        .map(|count| count.map_or("-".to_owned(), |n| n.to_string()));
    let reason = driver.link.reason.clone().or(driver.reason.clone()).unwrap_or_default();
    (tone, [driver.name.clone(), registration(&driver.link), slices, devices, reason])
}

fn claim(claim: &Claim) -> (Tone, [String; 5]) {
    let tone = if claim.reason.is_none() { Tone::Plain } else { Tone::Bad };
    let devices = some_of(claim.devices.iter().map(|device| device.id.as_str()));
    let reason = claim.reason.clone().unwrap_or_default();
    (tone, [claim.label(), claim.state().to_owned(), age(claim.age_s), devices, reason])
}

fn devices(resource: &Resource, shown: usize) -> String {
    let mut plain: usize = 0;
    let rows = resource.devices.iter().filter(|device| {
        let is_plain = device.healthy && device.held == 0;
        plain += usize::from(is_plain);
        !is_plain || plain <= shown
    });
    let table =
        toned_table([&label(resource), "HEALTH", "AGE", "HELD BY", "REASON"], rows.map(device));
    table + &more(plain.saturating_sub(shown), ", healthy and free")
}

fn device(device: &Device) -> (Tone, [String; 5]) {
    let (tone, health) = match (device.cordoned, device.healthy, device.draining) {
        (true, ..) => (Tone::Notice, "cordoned"),
        (_, false, _) => (Tone::Bad, "unhealthy"),
        (_, _, true) => (Tone::Notice, "draining"),
        _ => (Tone::Plain, "healthy"),
    };
    let mut pods =
        Vec::from_iter(device.holders.iter().map(|t| format!("{}/{}", t.namespace, t.pod)));
    pods.dedup();
    let mut holders = some_of(pods.iter().map(String::as_str));
    if holders.is_empty() && device.held > 0 {
        holders = device.claim.as_ref().map_or("a pod".to_owned(), |name| format!("claim {name}"));
    }
    if device.replicas > 1 && device.held > 0 {
        holders += &format!(" ({} of {})", device.held, counted(device.replicas, "replica"));
    }
    let reason = device.reason.clone().unwrap_or_default();
    (tone, [device.id.clone(), health.to_owned(), age(device.age_s), holders, reason])
}

fn more(count: usize, what: &str) -> String {
    if count == 0 { String::new() } else { format!("\nand {count} more{what}; --all shows them") }
}
