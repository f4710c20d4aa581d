//! This module lays out the report of `devplugd devices` for a terminal.

use super::table::table;
use crate::backend::BackendStatus;
use crate::device::attribute_json;
use crate::devices::{Backend, Device, DevicesReport};
use crate::escape::printable;

/// Returns the report as text. The long list of devices that are not offered comes first, so that
/// the offered ones stay on the screen.
pub fn render(report: &DevicesReport) -> String {
    let mut sections: Vec<String> = Vec::new();
    if !report.unoffered.is_empty() {
        let rows = report.unoffered.iter();
        let rows = rows.map(|unoffered| {
            [
                unoffered.backend.clone(),
                unoffered.device.id.clone(),
                unoffered.reason.clone(),
                attributes(&unoffered.device),
            ]
        });
        sections.push(format!(
            "Not offered\n{}",
            table(["BACKEND", "DEVICE", "REASON", "ATTRIBUTES"], rows)
        ));
    }
    for resource in &report.resources {
        let healthy = resource.devices.iter().filter(|offered| offered.healthy);
        let allocatable: usize = healthy.map(|offered| offered.replicas).sum();
        let mut section =
            format!("{}: {allocatable} allocatable, from {}", resource.name, resource.backend);
        section.extend(resource.driver.as_ref().map(|_| ", by DRA"));
        if !resource.devices.is_empty() {
            let rows = resource.devices.iter().map(|offered| {
                let health = offered
                    .reason
                    .as_ref()
                    .map_or("healthy".to_owned(), |why| format!("unhealthy: {why}"));
                [
                    offered.device.id.clone(),
                    offered.replicas.to_string(),
                    health,
                    attributes(&offered.device),
                ]
            });
            section +=
                &format!("\n{}", table(["DEVICE", "REPLICAS", "HEALTH", "ATTRIBUTES"], rows));
        }
        sections.push(section);
    }
    sections.extend(report.backends.iter().filter_map(outage));
    if sections.is_empty() { "No devices were found.".to_owned() } else { sections.join("\n\n") }
}

/// Returns why a backend does not scan, unless it does.
pub(super) fn outage(backend: &Backend) -> Option<String> {
    let state = if backend.status == BackendStatus::Waiting { "is waiting" } else { "failed" };
    Some(format!("Backend {} {state}: {}", backend.name, printable(backend.reason.as_ref()?)))
}

/// Formats the attributes so that they can be pasted into a `match`. Attributes with a dot, such as
/// `property.*`, run to dozens, so only the JSON output has them.
fn attributes(device: &Device) -> String {
    let plain = device.attributes.iter().filter(|(name, _)| !name.contains('.'));
    plain
        .map(|(name, value)| format!("{name}={}", attribute_json(value)))
        .collect::<Vec<_>>()
        .join(", ")
}
