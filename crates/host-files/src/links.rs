//! This module keeps the symbolic links that replies name in place of device files which the kernel
//! may renumber. All of its functions block.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use devplug_inventory::Offer;

use crate::directory::{Failures, Synced, cannot_write, entries};
use devplug_node::Layout;
use devplug_node::atomic_write;
use devplug_node::boot_time;
use devplug_node::checkpoint::Reply;

/// This type tells whether a device file is still the one that a link or a spec was written for.
pub(crate) struct DeviceFileAges<'a> {
    layout: &'a Layout,
    boot: SystemTime,
}

impl<'a> DeviceFileAges<'a> {
    pub(crate) fn new(layout: &'a Layout) -> Self {
        Self { layout, boot: boot_time() }
    }

    /// Returns whether the host's `device_file` is older than `file`, and both are of this boot.
    /// The kernel creates a new device file for each device that gets the name. Returns `None` if
    /// either file is missing.
    pub(crate) fn predates(&self, device_file: &Path, file: &Path) -> Option<bool> {
        let written = fs::symlink_metadata(file).and_then(|file| file.modified()).ok()?;
        let device_file = fs::metadata(self.layout.local_device_file(device_file)?).ok()?;
        let changed = Duration::new(
            device_file.ctime().try_into().ok()?,
            device_file.ctime_nsec().try_into().ok()?,
        );
        Some(
            self.boot <= written
                && device_file.created().unwrap_or(UNIX_EPOCH + changed) <= written,
        )
    }
}

/// Creates the links of `offers` and removes all others, because a link from before this daemon
/// started may lead to another device's file.
pub(crate) fn sync(
    layout: &Layout,
    backend: &str,
    offers: &[Arc<Offer>],
    replies: &[Reply],
) -> Synced {
    // Pods admitted before the config turned CDI on still name their links.
    let named = replies.iter().flat_map(|reply| &reply.grant.nodes);
    let named = BTreeSet::from_iter(named.map(|device_file| Path::new(&device_file.host_path)));
    let mut stale: BTreeSet<PathBuf> = entries(&layout.instance_path(backend)).collect();
    let (ages, mut failed) = (LazyCell::new(|| DeviceFileAges::new(layout)), Failures::new());
    let mut kept: BTreeSet<PathBuf> = BTreeSet::new();
    for offer in offers {
        for device_file in offer.edits.iter().flat_map(|edits| &edits.nodes) {
            let Some(alias) = &device_file.alias else { continue };
            let (link, target) =
                (layout.alias(backend, alias), device_file.host_path.as_str().as_ref());
            let is_unused =
                offer.paths_go_through_cdi() && !stale.contains(&link) && !named.contains(&*link);
            if is_unused || kept.contains(&link) {
                continue;
            }
            let is_right = fs::read_link(&link).is_ok_and(|old| old == target);
            // A link that is older than its device file would not be trusted after a restart.
            let outcome = match is_right && ages.predates(target, &link) != Some(false) {
                true => Ok(()),
                false => atomic_write::link_atomically(&link, target),
            };
            match outcome {
                Err(error) if !is_right => {
                    failed.insert(offer.device.id.clone(), cannot_write(&link, &error));
                }
                _ => drop(kept.insert(link)),
            }
        }
    }
    stale.retain(|link| !kept.contains(link));
    stale.iter().for_each(|link| _ = fs::remove_file(link));
    Synced { failed, is_in_use: !kept.is_empty() }
}
