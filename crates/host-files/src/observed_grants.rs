//! This module follows a reply in the kubelet's checkpoint to the host's device files. All of its
//! functions block.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use devplug_inventory::{HeldSlot, ObservedGrant, TrackedDeviceFile};
use serde_json::Value;

use crate::cdi::host_paths;
use crate::links::DeviceFileAges;
use devplug_node::Layout;
use devplug_node::checkpoint::Reply;

/// Returns the device files that the reply names, directly or through links. If there is no reply,
/// the slot's ID may be the name of a link.
pub(crate) fn of_device_files(
    layout: &Layout,
    backend: &str,
    (_, slot): &HeldSlot,
    reply: Option<&Reply>,
) -> ObservedGrant {
    let (ages, dir) = (DeviceFileAges::new(layout), layout.instance_path(backend));
    let target = |link: &Path| {
        let device_file = fs::read_link(link).ok()?;
        ages.predates(&device_file, link)?.then(|| device_file.display().to_string())
    };
    let follow = |link: &Path| TrackedDeviceFile {
        link: link.file_name().and_then(|name| name.to_str()?.parse().ok()),
        path: target(link),
    };
    let Some(Reply { grant, has_other_devices, .. }) = reply else {
        let link = slot.device().parse().ok().map(|id| layout.alias(backend, &id));
        let followed = link.filter(|link| link.is_symlink()).map(|link| follow(&link));
        return ObservedGrant {
            tracked_files: followed.into_iter().collect(),
            ..ObservedGrant::default()
        };
    };
    let paths = grant.nodes.iter().map(|device_file| Path::new(&device_file.host_path));
    let (mut links, others): (Vec<&Path>, Vec<&Path>) =
        paths.partition(|path| path.parent() == Some(&dir));
    let is_own = |link: &&Path| {
        let rest = link.file_name().and_then(|name| name.to_str()?.strip_prefix(slot.device()));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    };
    if *has_other_devices && links.iter().any(is_own) {
        links.retain(is_own);
    }
    let direct_target = |path: &Path| match path.starts_with(&layout.plugin_dir) {
        true => target(path),
        false => {
            Some(resolve(layout, path).unwrap_or_else(|| path.to_owned()).display().to_string())
        }
    };
    ObservedGrant {
        paths: others.into_iter().filter_map(direct_target).collect(),
        is_ours: !links.is_empty(),
        tracked_files: links.into_iter().map(follow).collect(),
        env: grant.env.clone(),
        has_other_devices: *has_other_devices,
    }
}

/// Returns whether a container that starts with `reply` gets the host's `device_file`, whose link is
/// `alias`. Links and CDI specs follow a renumbered device, and the paths in another plugin's reply
/// do not.
pub(crate) fn leads_to(layout: &Layout, reply: &Reply, device_file: &Path, alias: &str) -> bool {
    let paths = || reply.grant.nodes.iter().map(|node| Path::new(&node.host_path));
    let is_link = |path: &Path| path.starts_with(&layout.plugin_dir) && path.ends_with(alias);
    // This runs at every pass, so the disk is read only if no path matches by its name.
    reply.cdi_names().next().is_some()
        || paths().any(|path| device_file.starts_with(path) || is_link(path))
        || paths().any(|path| resolve(layout, path).is_some_and(|target| target == device_file))
}

/// Returns the device file behind a link, such as one in `/dev/serial/by-id`.
fn resolve(layout: &Layout, path: &Path) -> Option<PathBuf> {
    let device_file = layout.local_device_file(path)?.canonicalize().ok()?;
    Some(
        Path::new("/dev")
            .join(device_file.strip_prefix(layout.dev_root.canonicalize().ok()?).ok()?),
    )
}

/// This reader parses each of a backend's CDI specs once.
pub(crate) struct SpecReader<'a> {
    layout: &'a Layout,
    backend: &'a str,
    by_kind: BTreeMap<String, Option<Value>>,
}

impl<'a> SpecReader<'a> {
    pub(crate) fn new(layout: &'a Layout, backend: &'a str) -> Self {
        Self { layout, backend, by_kind: BTreeMap::new() }
    }

    /// Returns the device files in the slot's own CDI entry, if the reply names that entry. A claim
    /// has no reply in the checkpoint, so its entry is looked up under its resource's CDI kind.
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
        let ages = DeviceFileAges::new(self.layout);
        let device_files = host_paths(entry)
            .filter(|device_file| ages.predates(device_file.as_ref(), &path) == Some(true));
        Some(
            device_files
                .map(|device_file| TrackedDeviceFile {
                    link: None,
                    path: Some(device_file.to_owned()),
                })
                .collect(),
        )
    }
}
