//! This module lays out the report of `devplugd explain` for a terminal.

use super::table::toned_table;
use super::tone::Tone;
use crate::dra::Claim;
use crate::explain::{DeviceExplanation, Explanation, Group, Outcome, ResourceExplanation};
use crate::words::{counted, some_of};

/// A table shows this many reasons. Only the JSON output has the rest.
const MAX_GROUPS: usize = 10;

/// Returns the explanation as text.
pub fn render(explanation: &Explanation) -> String {
    let resources = explanation.resources.iter().map(resource);
    let claims = explanation.claims.iter().map(claim);
    Vec::from_iter(explanation.devices.iter().map(device).chain(resources).chain(claims))
        .join("\n\n")
}

fn claim(claim: &Claim) -> String {
    let mut head =
        format!("claim {} of DRA driver {}: {}", claim.label(), claim.driver, claim.state());
    head.extend(claim.reason.as_ref().map(|reason| format!(": {reason}")));
    let mut pods = Vec::from_iter(claim.holders.iter().map(|holder| holder.pod.as_str()));
    pods.dedup();
    head.extend((!pods.is_empty()).then(|| format!("; used by {}", some_of(pods))));
    let head = if claim.prepared { Tone::Heading } else { Tone::Bad }.paint(&head);
    if claim.devices.is_empty() {
        return head;
    }
    let rows = claim.devices.iter().cloned().map(|one| {
        let access = if one.admin_access { " (admin access)" } else { "" };
        (Tone::Plain, [one.request + access, one.resource, one.id, one.name])
    });
    format!("{head}\n\n{}", toned_table(["REQUEST", "RESOURCE", "DEVICE", "NAME IN THE API"], rows))
}

fn device(explanation: &DeviceExplanation) -> String {
    let tone = if explanation.healthy { Tone::Heading } else { Tone::Notice };
    let mut sections = vec![tone.paint(&format!(
        "{} of backend {}: {}",
        explanation.id, explanation.backend, explanation.summary
    ))];
    if !explanation.entries.is_empty() {
        let rows = explanation.entries.iter().map(|entry| {
            let file =
                entry.name_in_directory.as_ref().map(|file| format!("{file}:")).unwrap_or_default();
            let line = entry.line.map_or("default".to_owned(), |line| format!("{file}{line}"));
            let tone = if entry.outcome == Outcome::Takes { Tone::Heading } else { Tone::Plain };
            (tone, [entry.name.clone(), line, entry.reason.clone()])
        });
        sections.push(toned_table(["ENTRY", "LINE", "VERDICT"], rows));
    }
    if !explanation.attributes.is_empty() {
        let rows = explanation
            .attributes
            .iter()
            .map(|(name, value)| (Tone::Plain, [name.clone(), value.to_string()]));
        sections.push(toned_table(["ATTRIBUTE", "VALUE"], rows));
    }
    sections.join("\n\n")
}

fn resource(explanation: &ResourceExplanation) -> String {
    let head = format!(
        "{} of backend {}: {} allocatable",
        explanation.name, explanation.backend, explanation.allocatable
    );
    let mut sections = vec![match &explanation.obstacle {
        Some(why) => Tone::Bad.paint(&format!("{head}; {why}")),
        None => Tone::Heading.paint(&head),
    }];
    sections.extend(groups(["IN IT", "STATE"], &explanation.members));
    sections.extend(groups(["NOT IN IT", "REASON"], &explanation.others));
    sections.join("\n\n")
}

fn groups(header: [&str; 2], groups: &[Group]) -> Option<String> {
    let rows = groups.iter().take(MAX_GROUPS).map(|group| {
        (Tone::Plain, [some_of(group.devices.iter().map(String::as_str)), group.reason.clone()])
    });
    let table = (!groups.is_empty()).then(|| toned_table(header, rows))?;
    Some(match groups.iter().skip(MAX_GROUPS).map(|group| group.devices.len()).sum() {
        0 => table,
        rest => format!("{table}\nand {}; --json shows all", counted(rest, "other")),
    })
}
