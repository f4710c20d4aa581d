//! The story of one resource.

use std::collections::HashMap;

use devplug_config::nearest;
use devplug_sdk::text;
use serde::{Deserialize, Serialize};

use super::entries::{is_named, live_entries, named_entries};
use crate::backend::{BackendStatus, BackendView};
use crate::device::{DeviceView, ListedDevice};
use crate::dra::Driver;
use crate::snapshot::NodeSnapshot;
use crate::words::counted;

#[derive(Debug, Serialize, Deserialize)]
pub struct ResourceExplanation {
    pub name: String,
    pub backend: String,
    /// What its list has healthy.
    pub allocatable: usize,
    /// Why no further pod can have it. `None` if one can.
    pub obstacle: Option<String>,
    /// Its devices, by how they are.
    pub members: Vec<Group>,
    /// Its backend's other devices, by why they are not in it. The closest come first.
    pub others: Vec<Group>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Group {
    pub reason: String,
    pub devices: Vec<String>,
}

impl NodeSnapshot {
    /// `name` may be a template as the config has it, which stands for all that it yields.
    pub fn explain_resource(
        &self,
        all: &[DeviceView],
        name: &str,
    ) -> Result<ResourceExplanation, String> {
        let backend = self.server_of(name).ok_or_else(|| self.unknown_resource(name))?;
        let template = live_entries(backend).find(|(_, entry)| entry.name.to_string() == name);
        let is_member = |seen: &&DeviceView| {
            let covers = |member: &ListedDevice| {
                template.is_some_and(|(_, e)| e.name.covers(&member.resource.name))
            };
            seen.is_in(name) || seen.member().is_some_and(covers)
        };
        let (members, others): (Vec<&DeviceView>, Vec<&DeviceView>) = all
            .iter()
            .filter(|seen| seen.backend_name() == backend.config.name)
            .partition(is_member);
        let lists: Vec<&ListedDevice> = members.iter().filter_map(|seen| seen.member()).collect();
        let state = |seen: &&DeviceView| {
            let member = seen.member()?;
            Some((
                usize::from(member.reason().is_none()),
                self.membership(member),
                seen.id.to_owned(),
            ))
        };
        let entries = named_entries(backend, name);
        let absence = |seen: &&DeviceView| {
            let (distance, reason) = self.why_not(seen, name, &entries);
            seen.device.map(|_| (distance, reason, seen.id.to_owned()))
        };
        let mut story = ResourceExplanation {
            name: name.to_owned(),
            backend: backend.config.name.clone(),
            allocatable: lists.iter().map(|member| member.allocatable()).sum(),
            obstacle: None,
            members: groups(members.iter().filter_map(state)),
            others: groups(others.iter().filter_map(absence)),
        };
        story.obstacle = self.obstacle(backend, &story, &lists);
        Ok(story)
    }

    fn server_of(&self, name: &str) -> Option<&BackendView> {
        let mut backends = self.backends.iter();
        let found = backends.find(|(backend, listed)| {
            listed.resources.iter().any(|resource| resource.name.as_str() == name)
                || live_entries(backend).any(|(_, entry)| is_named(entry, name))
        });
        found.map(|(backend, _)| backend)
    }

    /// The first thing to mend, from the backend up to the kubelet.
    fn obstacle(
        &self,
        backend: &BackendView,
        story: &ResourceExplanation,
        lists: &[&ListedDevice],
    ) -> Option<String> {
        let (name, reason) = (&backend.config.name, backend.reason().unwrap_or_default());
        let some = |group: &Group| match &group.devices[..] {
            [only] => only.clone(),
            several => counted(several.len(), "device"),
        };
        Some(match (backend.status(), story.members.first(), story.others.first()) {
            _ if story.allocatable > 0 => return self.kubelets_obstacle(lists),
            (BackendStatus::Starting, ..) => {
                format!("backend {name} has not finished its first scan")
            }
            (BackendStatus::Waiting, ..) => format!("backend {name} is waiting: {reason}"),
            (BackendStatus::Failed, ..) => format!("backend {name} has failed: {reason}"),
            (_, Some(first), _) => {
                let reason = first.reason.trim_start_matches("unhealthy: ");
                let rest = match lists.len() - first.devices.len() {
                    0 => String::new(),
                    rest => format!(" (`explain` has the reasons of {})", counted(rest, "other")),
                };
                format!("no device is healthy; {}: {reason}{rest}", some(first))
            }
            (_, None, Some(first)) => {
                format!("it has no device; closest, {}: {}", some(first), first.reason)
            }
            (_, None, None) => format!("backend {name} finds no device"),
        })
    }

    /// What keeps pods from a resource that has healthy devices.
    pub(crate) fn kubelets_obstacle(&self, lists: &[&ListedDevice]) -> Option<String> {
        let live = self.live.as_ref()?;
        if !live.is_serving {
            return Some("this daemon does not serve".to_owned());
        }
        let mut drivers =
            lists.iter().filter_map(|member| self.driver(member.resource.via.driver()?));
        if let Some(obstacle) = drivers.find_map(Driver::obstacle) {
            return Some(obstacle);
        }
        let mut links =
            lists.iter().filter_map(|member| self.link(&member.resource.resource_key()));
        if let Some(link) = links.find(|link| !link.registered || link.reason.is_some()) {
            return link.reason.or(Some("it is registering with the kubelet".to_owned()));
        }
        let is_free = |member: &&ListedDevice| {
            let mut healthy =
                member.slots.iter().filter(|(_, slot)| slot.health.reason().is_none());
            let name = member.resource.resource_key();
            healthy.any(|(range, _)| live.holds.among(&name, range).count() < range.count())
        };
        (!lists.iter().any(is_free)).then(|| "pods hold all that is allocatable".to_owned())
    }

    fn unknown_resource(&self, name: &str) -> String {
        let entries = self.backends.iter().flat_map(|(backend, _)| live_entries(backend));
        let names: Vec<String> = entries.map(|(_, entry)| entry.name.to_string()).collect();
        let mut message = format!("the config has no resource {:?}", text::abridge(name, 80));
        if let Some(near) = nearest(name, &Vec::from_iter(names.iter().map(String::as_str)), 0.8) {
            message += &format!("; did you mean {near}?");
        }
        if let Some(first) = self.config.refused.as_ref().and_then(|(problems, _)| problems.first())
        {
            message += &format!(" (a newer config is refused: {first})");
        }
        let nameless = self.backends.iter().filter(|(view, _)| view.config.description.is_none());
        for (view, _) in nameless {
            let reason = view.reason().unwrap_or("it is starting");
            message += &format!(" (backend {} has not named its own: {reason})", view.config.name);
        }
        message
    }
}

/// Gathers devices by reason: the lowest rank first, then the commonest.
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
