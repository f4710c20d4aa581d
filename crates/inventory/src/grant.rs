//! Merges the edits of the devices that one container gets.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::{
    AbsolutePath, CdiKind, DeviceId, Edits, Health, Merge, Mount, Node, ResourceName, Variable,
};

use crate::{Cdi, Offer, Resource, SlotId};

/// Why a container cannot have what the kubelet asked for.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The resource has no such slot.
    #[error("{:?} is not one of its devices", .0.as_str())]
    Unknown(SlotId),
    /// The slot failed after the kubelet chose it.
    #[error("{0} is unhealthy: {1}")]
    Unhealthy(SlotId, String),
    /// The container asks for more than the config allows. People search for these words, which
    /// NVIDIA's plugin has too.
    #[error(
        "the maximum request size for shared resources is {max}, and this container asks for {asked}"
    )]
    TooMany {
        /// The resource's limit.
        max: usize,
        /// The request.
        asked: usize,
    },
    /// The kubelet would silently keep only one of the two.
    #[error("{first} and {second} would both be {path} in the container")]
    Clash {
        /// In the container.
        path: AbsolutePath,
        /// On the host.
        first: AbsolutePath,
        /// On the host.
        second: AbsolutePath,
    },
    /// A variable that merges as JSON holds something else.
    #[error("the value of {0} is not a JSON object")]
    NotJson(String),
}

/// What one container gets from one resource.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Grant {
    /// By their path in the container.
    pub nodes: BTreeMap<AbsolutePath, Node>,
    /// By their path in the container.
    pub mounts: BTreeMap<AbsolutePath, Mount>,
    /// Variables are in no device's CDI spec, since CDI cannot merge them.
    pub env: BTreeMap<String, String>,
    /// Devices whose nodes and mounts are in a CDI spec of ours, and not above, each with the kind
    /// that its backend chose.
    pub cdi_devices: Vec<(Option<CdiKind>, DeviceId)>,
    /// The CDI devices that the backend named.
    pub cdi_names: BTreeSet<String>,
    /// How the reply names both.
    pub cdi: Cdi,
}

impl Resource {
    /// What a container needs for these slots. Replicas of one device count once.
    pub fn grant(&self, ids: &[SlotId]) -> Result<Grant, Refusal> {
        // Every limit allows one, so the commonest request need not search the slots for it.
        if ids.len() > 1
            && let Some(max) = self.slots.values().find_map(|slot| slot.offer.as_ref()?.max_request)
            && ids.len() > max
        {
            return Err(Refusal::TooMany { max, asked: ids.len() });
        }
        let offer = |id: &SlotId| {
            let unknown = || Refusal::Unknown(id.clone());
            let slot = self.slots.get(id).ok_or_else(unknown)?;
            if let Health::Unhealthy(reason) = &slot.health {
                return Err(Refusal::Unhealthy(id.clone(), reason.clone()));
            }
            slot.offer.as_deref().ok_or_else(unknown)
        };
        Grant::of(ids.iter().map(offer).collect::<Result<Vec<&Offer>, Refusal>>()?)
    }
}

impl Grant {
    /// What a container needs for these devices, whatever their health.
    pub fn of<'a>(offers: impl IntoIterator<Item = &'a Offer>) -> Result<Self, Refusal> {
        let mut grant = Self::default();
        // Clashes count whichever way a node travels.
        let mut everything = Self::default();
        let mut env: Vec<&Variable> = Vec::new();
        let mut seen: BTreeSet<(&ResourceName, &DeviceId)> = BTreeSet::new();
        for offer in offers {
            let unknown = || Refusal::Unknown(offer.device.id.as_str().into());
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

    /// Whether one device's edits agree among themselves.
    pub fn check(edits: &Edits) -> Result<(), Refusal> {
        Self::default().add_paths(edits)?;
        merge_env(&edits.env).map(drop)
    }

    fn add_paths(&mut self, edits: &Edits) -> Result<(), Refusal> {
        let agree = |path: &AbsolutePath, first: &AbsolutePath, second: &AbsolutePath| {
            let clash = || Refusal::Clash {
                path: path.clone(),
                first: first.clone(),
                second: second.clone(),
            };
            (first == second).then_some(()).ok_or_else(clash)
        };
        for node in &edits.nodes {
            let kept =
                self.nodes.entry(node.container_path.clone()).or_insert_with(|| node.clone());
            agree(&node.container_path, &kept.host_path, &node.host_path)?;
            kept.permissions = kept.permissions.union(node.permissions);
        }
        for mount in &edits.mounts {
            let kept =
                self.mounts.entry(mount.container_path.clone()).or_insert_with(|| mount.clone());
            agree(&mount.container_path, &kept.host_path, &mount.host_path)?;
            kept.read_only &= mount.read_only;
        }
        Ok(())
    }
}

fn merge_env<'a>(
    env: impl IntoIterator<Item = &'a Variable>,
) -> Result<BTreeMap<String, String>, Refusal> {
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
            Merge::JsonUnion => union(&values).map_err(|_| Refusal::NotJson(name.to_owned()))?,
        };
        Ok((name.to_owned(), value))
    });
    merged.collect()
}

/// Byte for byte as Go writes it, like the plugins that we replace: compact, with sorted keys and
/// five more characters escaped.
fn union(objects: &[&str]) -> serde_json::Result<String> {
    let mut all: BTreeMap<String, serde_json::Value> = BTreeMap::new();
    for object in objects {
        all.append(&mut serde_json::from_str(object)?);
    }
    let escape = |json: String, c: char| json.replace(c, &format!("\\u{:04x}", u32::from(c)));
    Ok(['<', '>', '&', '\u{2028}', '\u{2029}']
        .into_iter()
        .fold(serde_json::to_string(&all)?, escape))
}
