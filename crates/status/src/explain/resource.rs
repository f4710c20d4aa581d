//! This module explains which devices a resource has, and why it lacks the others.

use std::collections::HashMap;

use devplug_config::most_similar;
use devplug_inventory::PathHint;
use devplug_sdk::{Value, text};
use serde::{Deserialize, Serialize};

use super::entries::{is_named, live_entries, named_entries};
use crate::backend::{BackendStatus, BackendView};
use crate::device::{DeviceView, ListedDevice};
use crate::dra::Driver;
use crate::snapshot::NodeSnapshot;
use crate::words::counted;

/// Why a resource has the devices that it has.
#[derive(Debug, Serialize, Deserialize)]
pub struct ResourceExplanation {
    /// The name of the resource.
    pub name: String,
    /// The name of the resource's backend.
    pub backend: String,
    /// The number of healthy devices in the resource's list, with each replica counted.
    pub allocatable: usize,
    /// Why no further pod can get the resource, or `None` if one can.
    pub obstacle: Option<String>,
    /// The resource's devices, grouped by their state.
    pub members: Vec<Group>,
    /// The backend's other devices, grouped by why they are not in the resource. Those that come
    /// closest to matching are first.
    pub others: Vec<Group>,
}

/// The devices that share one state or one reason.
#[derive(Debug, Serialize, Deserialize)]
pub struct Group {
    /// The state or the reason, in words.
    pub reason: String,
    /// The device IDs.
    pub devices: Vec<String>,
}

impl NodeSnapshot {
    /// Explains one resource. `name` may have placeholders, as in the config, and then stands for
    /// every resource that the entry makes.
    pub(crate) fn explain_resource(
        &self,
        all: &[DeviceView],
        name: &str,
    ) -> Result<ResourceExplanation, String> {
        let backend = self.backend_of(name).ok_or_else(|| self.unknown_resource(name))?;
        let template = live_entries(backend).find(|(_, entry)| entry.name.to_string() == name);
        let is_in_resource = |view: &&DeviceView| {
            let covers = |listed: &ListedDevice| {
                template.is_some_and(|(_, entry)| entry.name.covers(&listed.resource.name))
            };
            view.is_in(name) || view.listed().is_some_and(covers)
        };
        let (members, others): (Vec<&DeviceView>, Vec<&DeviceView>) = all
            .iter()
            .filter(|view| view.backend_name() == backend.config.name)
            .partition(is_in_resource);
        let listed_devices: Vec<&ListedDevice> =
            members.iter().filter_map(|view| view.listed()).collect();
        let state = |view: &&DeviceView| {
            let listed = view.listed()?;
            Some((
                usize::from(listed.reason().is_none()),
                self.describe_listed(listed),
                view.id.to_owned(),
            ))
        };
        let entries = named_entries(backend, name);
        let absence = |view: &&DeviceView| {
            let (distance, reason) = self.why_not(view, name, &entries);
            view.device.map(|_| (distance, reason, view.id.to_owned()))
        };
        let mut explanation = ResourceExplanation {
            name: name.to_owned(),
            backend: backend.config.name.clone(),
            allocatable: listed_devices.iter().map(|listed| listed.allocatable()).sum(),
            obstacle: None,
            members: groups(members.iter().filter_map(state)),
            others: groups(others.iter().filter_map(absence)),
        };
        explanation.obstacle = self.obstacle(backend, &explanation, &listed_devices);
        Ok(explanation)
    }

    fn backend_of(&self, name: &str) -> Option<&BackendView> {
        let mut backends = self.backends.iter();
        let found = backends.find(|(backend, lists)| {
            lists.resources.iter().any(|resource| resource.name.as_str() == name)
                || live_entries(backend).any(|(_, entry)| is_named(entry, name))
        });
        found.map(|(backend, _)| backend)
    }

    /// Returns the first problem to fix, in the order from the backend to the kubelet.
    fn obstacle(
        &self,
        backend: &BackendView,
        explanation: &ResourceExplanation,
        listed_devices: &[&ListedDevice],
    ) -> Option<String> {
        let (name, reason) = (&backend.config.name, backend.reason().unwrap_or_default());
        let name_or_count = |group: &Group| match &group.devices[..] {
            [only] => only.clone(),
            several => counted(several.len(), "device"),
        };
        Some(match (backend.status(), explanation.members.first(), explanation.others.first()) {
            _ if explanation.allocatable > 0 => return self.kubelet_obstacle(listed_devices),
            (BackendStatus::Starting, ..) => {
                format!("backend {name} has not finished its first scan")
            }
            (BackendStatus::Waiting, ..) => format!("backend {name} is waiting: {reason}"),
            (BackendStatus::Failed, ..) => format!("backend {name} has failed: {reason}"),
            (_, Some(first), _) => {
                let reason = first.reason.trim_start_matches("unhealthy: ");
                let rest = match listed_devices.len() - first.devices.len() {
                    0 => String::new(),
                    rest => format!(" (`explain` has the reasons of {})", counted(rest, "other")),
                };
                format!("no device is healthy; {}: {reason}{rest}", name_or_count(first))
            }
            _ if let Some(PathHint { message, help, .. }) =
                path_hint(backend, &explanation.name) =>
            {
                format!("it has no device, because {message}; {help}")
            }
            (_, None, Some(_)) if let Some(absence) = absent_path(backend, &explanation.name) => {
                format!("it has no device, because {absence}")
            }
            (_, None, Some(first)) => {
                format!("it has no device; closest, {}: {}", name_or_count(first), first.reason)
            }
            (_, None, None) => format!("backend {name} finds no device"),
        })
    }

    /// Returns why pods cannot get a resource although it has healthy devices.
    pub(crate) fn kubelet_obstacle(&self, listed_devices: &[&ListedDevice]) -> Option<String> {
        let live = self.live.as_ref()?;
        if !live.is_leader {
            return Some("this daemon is not the leader".to_owned());
        }
        let mut drivers =
            listed_devices.iter().filter_map(|listed| self.driver(listed.resource.via.driver()?));
        if let Some(obstacle) = drivers.find_map(Driver::obstacle) {
            return Some(obstacle);
        }
        let mut registrations = listed_devices
            .iter()
            .filter_map(|listed| self.registration(&listed.resource.resource_key()));
        if let Some(registration) = registrations
            .find(|registration| !registration.registered || registration.reason.is_some())
        {
            return registration.reason.or(Some("it is registering with the kubelet".to_owned()));
        }
        let is_free = |listed: &&ListedDevice| {
            let mut healthy =
                listed.slots.iter().filter(|(_, slot)| slot.health.reason().is_none());
            let name = listed.resource.resource_key();
            healthy.any(|(range, _)| live.holds.among(&name, range).count() < range.count())
        };
        (!listed_devices.iter().any(is_free))
            .then(|| "pods hold all that is allocatable".to_owned())
    }

    fn unknown_resource(&self, name: &str) -> String {
        let mut unselected = self.config.unselected.iter();
        if let Some(entry) = unselected.find(|one| one.resource.as_deref() == Some(name)) {
            return format!("{name} is only for nodes with `{}`", entry.node_selector);
        }
        let entries = self.backends.iter().flat_map(|(backend, _)| live_entries(backend));
        let names: Vec<String> = entries.map(|(_, entry)| entry.name.to_string()).collect();
        let mut message = format!("the config has no resource {:?}", text::abridge(name, 80));
        if let Some(suggestion) =
            most_similar(name, &Vec::from_iter(names.iter().map(String::as_str)), 0.8)
        {
            message += &format!("; did you mean {suggestion}?");
        }
        if let Some(first) = self.config.refused.as_ref().and_then(|(problems, _)| problems.first())
        {
            message += &format!(" (a newer config is refused: {first})");
        }
        let undescribed =
            self.backends.iter().filter(|(view, _)| view.config.description.is_none());
        for (view, _) in undescribed {
            let reason = view.reason().unwrap_or("it is starting");
            message += &format!(
                " (backend {} has not described its default resources: {reason})",
                view.config.name
            );
        }
        message
    }
}

/// Returns the first path in the resource's entries that cannot match as it is written.
fn path_hint(backend: &BackendView, resource: &str) -> Option<PathHint> {
    let (description, offers) =
        backend.config.description.as_ref().zip(backend.report.offers.as_ref())?;
    let entries = named_entries(backend, resource).into_iter();
    entries.flat_map(|(_, entry)| entry.path_hints(&description.attributes, offers)).next()
}

/// Says that no device has a path, if each of the resource's entries fails for that reason.
fn absent_path(backend: &BackendView, resource: &str) -> Option<String> {
    let (description, offers) =
        backend.config.description.as_ref().zip(backend.report.offers.as_ref())?;
    let entries = named_entries(backend, resource).into_iter();
    let absent = entries.map(|(_, entry)| entry.absent_path(&description.attributes, offers));
    let (attribute, path) = *absent.collect::<Option<Vec<_>>>()?.first()?;
    let known = offers.values_of(attribute).flat_map(Value::items).filter_map(Value::as_str);
    let similar = most_similar(path, &Vec::from_iter(known), 0.8);
    let suggestion = similar.map(|similar| format!("; the most similar is {similar:?}"));
    Some(format!(
        "no device of the node has `{attribute} = {path:?}`{}",
        suggestion.unwrap_or_default()
    ))
}

/// Groups `(rank, reason, ID)` triples by reason. The groups with the lowest rank come first, and
/// among those the largest.
fn groups(devices: impl Iterator<Item = (usize, String, String)>) -> Vec<Group> {
    let mut index: HashMap<String, usize> = HashMap::new();
    let mut groups: Vec<(usize, Group)> = Vec::new();
    for (rank, reason, device) in devices {
        let at = *index.entry(reason.clone()).or_insert(groups.len());
        if at == groups.len() {
            groups.push((rank, Group { reason, devices: Vec::new() }));
        }
        groups[at].1.devices.push(device);
    }
    groups.sort_by_key(|(rank, group)| (*rank, std::cmp::Reverse(group.devices.len())));
    groups.into_iter().map(|(_, group)| group).collect()
}
