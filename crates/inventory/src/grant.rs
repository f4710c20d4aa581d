//! This module merges the edits of the devices that are granted to one container.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::{
    AbsolutePath, CdiKind, DeviceId, Edits, Health, Merge, Mount, Node, ResourceName, Variable,
};

use crate::entry::Cdi;
use crate::offer::Offer;
use crate::resource::Resource;
use crate::slots::SlotId;

/// The reason why a container cannot be granted the requested slots.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum GrantError {
    /// The resource has no such slot.
    #[error("{:?} is not one of its devices", .0.as_str())]
    Unknown(SlotId),
    /// The slot failed after the kubelet chose it.
    #[error("{0} is unhealthy: {1}")]
    Unhealthy(SlotId, String),
    /// The container requests more slots than the config allows. The message uses wording that
    /// people know from other device plugins and search for.
    #[error(
        "the maximum request size for shared resources is {max}, and this container asks for {asked}"
    )]
    TooMany {
        /// The resource's `max_request`.
        max: usize,
        /// The number of slots that the container requests.
        asked: usize,
    },
    /// Two host paths map to one path in the container. The kubelet would silently keep only one of
    /// them.
    #[error("{first} and {second} would both be {path} in the container")]
    PathConflict {
        /// The path in the container.
        path: AbsolutePath,
        /// The first path on the host.
        first: AbsolutePath,
        /// The second path on the host.
        second: AbsolutePath,
    },
    /// A path in the container lies below a device file, so the runtime could not create it.
    #[error("{file} would be a device file in the container, so {inner} cannot be below it")]
    BelowDeviceFile {
        /// The device file's path in the container.
        file: AbsolutePath,
        /// The other path in the container.
        inner: AbsolutePath,
    },
    /// An environment variable that is merged as JSON has a value that is not a JSON object.
    #[error("the value of {0} is not a JSON object")]
    NotJson(String),
}

/// A grant is everything that one container gets from one resource.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Grant {
    /// The device files, by their path in the container.
    pub device_files: BTreeMap<AbsolutePath, Node>,
    /// The mounts, by their path in the container.
    pub mounts: BTreeMap<AbsolutePath, Mount>,
    /// The environment variables. They are in no device's CDI spec, because CDI cannot merge their
    /// values.
    pub env: BTreeMap<String, String>,
    /// The devices whose device files and mounts are in a CDI spec that the daemon writes, instead
    /// of the fields above. Each comes with the CDI kind that its backend chose.
    pub cdi_devices: Vec<(Option<CdiKind>, DeviceId)>,
    /// The CDI devices that the backend named.
    pub cdi_names: BTreeSet<String>,
    /// The way in which the Allocate reply names `cdi_devices` and `cdi_names`.
    pub cdi: Cdi,
}

impl Resource {
    /// Returns what a container needs for these slots. Several replicas of one device count as that
    /// device once.
    pub fn grant(&self, ids: &[SlotId]) -> Result<Grant, GrantError> {
        // Every limit allows one slot, so the most common request skips the search for the limit.
        if ids.len() > 1
            && let Some(max) = self.slots.values().find_map(|slot| slot.offer.as_ref()?.max_request)
            && ids.len() > max
        {
            return Err(GrantError::TooMany { max, asked: ids.len() });
        }
        let offer = |id: &SlotId| {
            let unknown = || GrantError::Unknown(id.clone());
            let slot = self.slots.get(id).ok_or_else(unknown)?;
            if let Health::Unhealthy(reason) = &slot.health {
                return Err(GrantError::Unhealthy(id.clone(), reason.clone()));
            }
            slot.offer.as_deref().ok_or_else(unknown)
        };
        Grant::of(ids.iter().map(offer).collect::<Result<Vec<&Offer>, GrantError>>()?)
    }
}

impl Grant {
    /// Returns what a container needs for these devices, whatever their health.
    pub fn of<'a>(offers: impl IntoIterator<Item = &'a Offer>) -> Result<Self, GrantError> {
        let mut grant = Self::default();
        // Two paths conflict whether they reach the container in the reply or through CDI.
        let mut everything = Self::default();
        let mut env: Vec<&Variable> = Vec::new();
        let mut seen: BTreeSet<(&ResourceName, &DeviceId)> = BTreeSet::new();
        for offer in offers {
            let unknown = || GrantError::Unknown(offer.device.id.as_str().into());
            let edits = offer.edits.as_ref().ok_or_else(unknown)?;
            if !seen.insert((&offer.resource, &offer.device.id)) {
                continue;
            }
            everything.add_paths(edits)?;
            grant.cdi.field |= offer.cdi.field || !offer.cdi.is_on();
            grant.cdi.annotation = grant.cdi.annotation.or_else(|| offer.cdi.annotation.clone());
            if offer.paths_go_through_cdi() {
                grant.cdi_devices.push((edits.cdi_kind.clone(), offer.device.id.clone()));
            } else {
                grant.add_paths(edits)?;
            }
            grant.cdi_names.extend(edits.cdi_names.iter().cloned());
            env.extend(&edits.env);
        }
        Ok(Self { env: merge_env(env)?, ..grant })
    }

    /// Returns the environment variables of a container with these devices.
    pub fn env_of<'a>(
        offers: impl IntoIterator<Item = &'a Offer>,
    ) -> Result<BTreeMap<String, String>, GrantError> {
        merge_env(offers.into_iter().flat_map(|offer| &offer.edits).flat_map(|edits| &edits.env))
    }

    /// Checks that one device's edits do not conflict with each other.
    pub fn check(edits: &Edits) -> Result<(), GrantError> {
        Self::default().add_paths(edits)?;
        // Only a file with an alias is known to be no directory.
        for file in edits.nodes.iter().filter(|file| file.alias.is_some()) {
            let mounts = edits.mounts.iter().map(|mount| &mount.container_path);
            let mut paths = edits.nodes.iter().map(|other| &other.container_path).chain(mounts);
            let is_below = |path: &&AbsolutePath| {
                let rest = path.as_str().strip_prefix(file.container_path.as_str());
                rest.is_some_and(|rest| rest.starts_with('/'))
            };
            if let Some(inner) = paths.find(is_below).cloned() {
                return Err(GrantError::BelowDeviceFile {
                    file: file.container_path.clone(),
                    inner,
                });
            }
        }
        merge_env(&edits.env).map(drop)
    }

    fn add_paths(&mut self, edits: &Edits) -> Result<(), GrantError> {
        let check_same_source =
            |path: &AbsolutePath, first: &AbsolutePath, second: &AbsolutePath| {
                let conflict = || GrantError::PathConflict {
                    path: path.clone(),
                    first: first.clone(),
                    second: second.clone(),
                };
                (first == second).then_some(()).ok_or_else(conflict)
            };
        for file in &edits.nodes {
            let existing = self
                .device_files
                .entry(file.container_path.clone())
                .or_insert_with(|| file.clone());
            check_same_source(&file.container_path, &existing.host_path, &file.host_path)?;
            existing.permissions = existing.permissions.union(file.permissions);
        }
        for mount in &edits.mounts {
            let existing =
                self.mounts.entry(mount.container_path.clone()).or_insert_with(|| mount.clone());
            check_same_source(&mount.container_path, &existing.host_path, &mount.host_path)?;
            existing.read_only &= mount.read_only;
        }
        Ok(())
    }
}

fn merge_env<'a>(
    env: impl IntoIterator<Item = &'a Variable>,
) -> Result<BTreeMap<String, String>, GrantError> {
    let mut by_name: BTreeMap<&str, (Merge, Vec<&str>)> = BTreeMap::new();
    for variable in env {
        let (merge, values) = by_name.entry(variable.name()).or_insert((Merge::Set, Vec::new()));
        if variable.merge() == Merge::Set || variable.merge() != *merge {
            values.clear();
        }
        *merge = variable.merge();
        values.push(variable.value());
    }
    let merged = by_name.into_iter().map(|(name, (merge, mut values))| {
        let mut seen: BTreeSet<&str> = BTreeSet::new();
        values.retain(|value| seen.insert(value));
        let value = match merge {
            Merge::Set | Merge::Join => values.join(","),
            Merge::JsonUnion => {
                json_union(&values).map_err(|_| GrantError::NotJson(name.to_owned()))?
            }
        };
        Ok((name.to_owned(), value))
    });
    merged.collect()
}

/// Merges JSON objects into one. The output matches, byte for byte, that of the Go plugins that
/// devplugd replaces: it is compact, has sorted keys, and escapes five more characters than JSON
/// requires.
fn json_union(objects: &[&str]) -> serde_json::Result<String> {
    let mut all: BTreeMap<String, serde_json::Value> = BTreeMap::new();
    for object in objects {
        all.append(&mut serde_json::from_str(object)?);
    }
    let json = serde_json::to_string(&all)?;
    let escape = |json: String, c: char| match json.contains(c) {
        true => json.replace(c, &format!("\\u{:04x}", u32::from(c))),
        false => json,
    };
    Ok(['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(json, escape))
}
