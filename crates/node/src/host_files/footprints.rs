//! Follows a reply in the kubelet's checkpoint to the host's nodes. All of this blocks.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use devplug_inventory::{HeldSlot, ObservedGrant, TrackedDeviceFile};
use serde_json::Value;

use super::cdi::host_paths;
use super::links::NodeAges;
use crate::checkpoint::Reply;
use crate::layout::Layout;

/// What the reply names outright or through links. With no reply, the slot's ID may name a link.
pub(crate) fn of_nodes(
    layout: &Layout,
    backend: &str,
    (_, slot): &HeldSlot,
    reply: Option<&Reply>,
) -> ObservedGrant {
    let (ages, dir) = (NodeAges::new(layout), layout.alias_dir(backend));
    let target = |link: &Path| {
        let node = fs::read_link(link).ok()?;
        ages.predates(&node, link)?.then(|| node.display().to_string())
    };
    let follow = |link: &Path| TrackedDeviceFile {
        link: link.file_name().and_then(|name| name.to_str()?.parse().ok()),
        path: target(link),
    };
    let Some(Reply { grant, has_other_devices }) = reply else {
        let link = slot.device().parse().ok().map(|id| layout.alias(backend, &id));
        let followed = link.filter(|link| link.is_symlink()).map(|link| follow(&link));
        return ObservedGrant {
            tracked_files: followed.into_iter().collect(),
            ..ObservedGrant::default()
        };
    };
    let paths = grant.nodes.iter().map(|node| Path::new(&node.host_path));
    let (mut links, others): (Vec<&Path>, Vec<&Path>) =
        paths.partition(|path| path.parent() == Some(&dir));
    let is_own = |link: &&Path| {
        let rest = link.file_name().and_then(|name| name.to_str()?.strip_prefix(slot.device()));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    };
    if *has_other_devices && links.iter().any(is_own) {
        links.retain(is_own);
    }
    let outright = |path: &Path| match path.starts_with(&layout.plugin_dir) {
        true => target(path),
        false => {
            Some(resolve(layout, path).unwrap_or_else(|| path.to_owned()).display().to_string())
        }
    };
    ObservedGrant {
        paths: others.into_iter().filter_map(outright).collect(),
        is_ours: !links.is_empty(),
        tracked_files: links.into_iter().map(follow).collect(),
        env: grant.env.clone(),
        has_other_devices: *has_other_devices,
    }
}

/// The node behind a link such as those in `/dev/serial/by-id`.
fn resolve(layout: &Layout, path: &Path) -> Option<PathBuf> {
    let node = layout.local_node(path)?.canonicalize().ok()?;
    Some(Path::new("/dev").join(node.strip_prefix(layout.dev_root.canonicalize().ok()?).ok()?))
}

/// Reads each of a backend's specs once.
pub(crate) struct Specs<'a> {
    layout: &'a Layout,
    backend: &'a str,
    by_kind: BTreeMap<String, Option<Value>>,
}

impl<'a> Specs<'a> {
    pub(crate) fn new(layout: &'a Layout, backend: &'a str) -> Self {
        Self { layout, backend, by_kind: BTreeMap::new() }
    }

    /// The nodes of the slot's own entry, if the reply names one. A claim has no reply in the
    /// checkpoint, and gets the entry that its resource gives it.
    pub(crate) fn follow(
        &mut self,
        (resource, slot): &HeldSlot,
        reply: Option<&Reply>,
    ) -> Option<Vec<TrackedDeviceFile>> {
        let name = slot.device().parse::<devplug_sdk::DeviceId>().ok()?.file_name();
        let kind = match reply {
            Some(reply) => {
                let mut all = reply.cdi_names().filter_map(|full| full.split_once('='));
                all.find(|(_, own)| *own == name)?.0.to_owned()
            }
            None => self.layout.cdi_kind(&resource.name, None),
        };
        let path = self.layout.cdi_spec(self.backend, &kind);
        let read = || serde_json::from_slice(&fs::read(&path).ok()?).ok();
        let spec = self.by_kind.entry(kind).or_insert_with(read).as_ref()?;
        let entry = spec["devices"].as_array()?.iter().find(|entry| entry["name"] == name)?;
        let ages = NodeAges::new(self.layout);
        let nodes =
            host_paths(entry).filter(|node| ages.predates(node.as_ref(), &path) == Some(true));
        Some(
            nodes
                .map(|node| TrackedDeviceFile { link: None, path: Some(node.to_owned()) })
                .collect(),
        )
    }
}
