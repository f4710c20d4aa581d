//! The links that replies name in place of nodes which the kernel may renumber. All of this blocks.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use devplug_inventory::Offer;
use nix::time::ClockId;

use super::directory::{Failures, cannot_write, entries};
use crate::atomic_write;
use crate::checkpoint::Reply;
use crate::layout::Layout;

/// Tells whether a node is still the one that a link or a spec was written for.
pub(super) struct NodeAges<'a> {
    layout: &'a Layout,
    boot: SystemTime,
}

impl<'a> NodeAges<'a> {
    pub(super) fn new(layout: &'a Layout) -> Self {
        // The kernel's clock for files lags, so a second is added.
        let uptime = ClockId::CLOCK_BOOTTIME.now().map(Duration::from);
        let boot = uptime.map(|uptime| SystemTime::now() - uptime - Duration::from_secs(1));
        Self { layout, boot: boot.unwrap_or(UNIX_EPOCH) }
    }

    /// Whether the host's node is older than `file`, and both are of this boot. The kernel makes a
    /// new node for each device that gets the name. `None` if either is missing.
    pub(super) fn predates(&self, node: &Path, file: &Path) -> Option<bool> {
        let written = fs::symlink_metadata(file).and_then(|file| file.modified()).ok()?;
        let node = fs::metadata(self.layout.local_node(node)?).ok()?;
        let changed =
            Duration::new(node.ctime().try_into().ok()?, node.ctime_nsec().try_into().ok()?);
        Some(self.boot <= written && node.created().unwrap_or(UNIX_EPOCH + changed) <= written)
    }
}

/// Makes the links of `offers`, and removes all others: one from before our start may lead to
/// another device's node by now.
pub(super) fn sync(
    layout: &Layout,
    backend: &str,
    offers: &[Arc<Offer>],
    replies: &[Reply],
) -> Failures {
    // Pods admitted before the config turned CDI on still name their links.
    let named = replies.iter().flat_map(|reply| &reply.grant.nodes);
    let named = BTreeSet::from_iter(named.map(|node| Path::new(&node.host_path)));
    let mut stale: BTreeSet<PathBuf> = entries(&layout.alias_dir(backend)).collect();
    let (ages, mut failed) = (std::cell::LazyCell::new(|| NodeAges::new(layout)), Failures::new());
    let mut kept: BTreeSet<PathBuf> = BTreeSet::new();
    for offer in offers {
        for node in offer.edits.iter().flat_map(|edits| &edits.nodes) {
            let Some(alias) = &node.alias else { continue };
            let (link, target) = (layout.alias(backend, alias), node.host_path.as_str().as_ref());
            if offer.paths_go_through_cdi() && !stale.contains(&link) && !named.contains(&*link) {
                continue;
            }
            let is_right = fs::read_link(&link).is_ok_and(|old| old == target);
            // A link that is older than its node would not vouch for it after a restart.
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
    failed
}
