//! This module lays out the report of `devplugd devices --diff` for a terminal.

use std::collections::BTreeMap;

use super::devices::outage;
use super::table::toned_table;
use super::tone::Tone;
use crate::diff::{Change, DiffReport, ResourceDiff};
use crate::words::{counted, pods_of, some_of};

/// Returns the report as text. IDs with one reason share a row, and the verdict comes last.
pub fn render(report: &DiffReport) -> String {
    let mut sections = Vec::from_iter(report.resources.iter().filter_map(changes));
    if !report.resources.is_empty() {
        let header = ["RESOURCE", "NOW", "AFTER", "UNCHANGED", "RENAMED", "ADDED", "LOST"];
        sections.push(toned_table(header, report.resources.iter().map(totals)));
    }
    let mut lines = Vec::from_iter(report.backends.iter().filter_map(outage));
    lines.extend(notes(report).iter().map(|note| Tone::Plain.paint(note)));
    lines.push(verdict(report));
    sections.push(lines.join("\n"));
    sections.join("\n\n")
}

fn changes(resource: &ResourceDiff) -> Option<String> {
    let mut rows = Vec::new();
    for (tone, what, changes) in
        [(Tone::Bad, "lost", &resource.lost), (Tone::Plain, "renamed", &resource.renamed)]
    {
        let mut by_reason: BTreeMap<&str, Vec<&Change>> = BTreeMap::new();
        changes.iter().for_each(|one| by_reason.entry(&one.reason).or_default().push(one));
        for (reason, group) in by_reason {
            let ids = some_of(group.iter().map(|change| change.id.as_str()));
            let pods = pods_of(group.iter().flat_map(|change| &change.holders));
            rows.push((tone, [ids, what.to_owned(), pods, reason.to_owned()]));
        }
    }
    if !resource.added.is_empty() {
        let ids = some_of(resource.added.iter().map(String::as_str));
        rows.push((Tone::Plain, [ids, "added".to_owned(), String::new(), String::new()]));
    }
    let header = [resource.name.as_str(), "CHANGE", "HELD BY", "REASON"];
    (!rows.is_empty()).then(|| toned_table(header, rows.into_iter()))
}

fn totals(resource: &ResourceDiff) -> (Tone, [String; 7]) {
    let ResourceDiff { name, now, after, unchanged, renamed, added, lost, .. } = resource;
    let [now, after, unchanged, renamed, added, lost_count] =
        [*now, *after, *unchanged, renamed.len(), added.len(), lost.len()].map(|n| n.to_string());
    let tone = if lost.is_empty() { Tone::Plain } else { Tone::Bad };
    (tone, [name.clone(), now, after, unchanged, renamed, added, lost_count])
}

fn notes(report: &DiffReport) -> Vec<String> {
    let mut notes = Vec::new();
    for ResourceDiff { name, reason, from_checkpoint, .. } in &report.resources {
        notes.extend(
            reason.as_ref().map(|why| format!("{name} counts as replaced, because {why}.")),
        );
        notes.extend(from_checkpoint.then(|| {
            format!("{name} has no healthy device now, so its last list in the kubelet's checkpoint counts.")
        }));
    }
    let is_guess = report.resources.iter().any(|resource| resource.reason.is_some())
        || report.not_compared.iter().any(|resource| resource.driver.is_none());
    for resource in &report.not_compared {
        let cause = match resource.driver {
            Some(_) => "the kubelet does not list the devices of DRA",
            None => "it seems to belong to another plugin",
        };
        let (name, count) = (&resource.name, resource.allocatable);
        notes.push(format!("{name} ({count} allocatable) is not compared, because {cause}."));
    }
    notes.extend(
        is_guess.then(|| "To choose the resources yourself, name them with --resource.".to_owned()),
    );
    notes
}

fn verdict(report: &DiffReport) -> String {
    let lost = report.resources.iter().flat_map(|resource| &resource.lost);
    let held = lost.filter(|change| !change.holders.is_empty()).count();
    let is_empty = |resource: &ResourceDiff| resource.unchanged + resource.renamed.len() == 0;
    match (report.lost, held) {
        (0, _) if !report.has_passed() => Tone::Bad.paint("The comparison is not complete."),
        (0, _) if report.resources.iter().all(is_empty) => Tone::Notice
            .paint("No device would be lost, but the config replaces none that the kubelet has."),
        (0, _) => Tone::Plain.paint("No device would be lost."),
        (lost, 0) => Tone::Bad.paint(&format!("{} would be lost.", counted(lost, "device"))),
        (lost, held) => Tone::Bad.paint(&format!(
            "{} would be lost, of which pods hold {held}.",
            counted(lost, "device")
        )),
    }
}
