//! This module works out which containers started before their device was last plugged in.

use devplug_host_files::NewestFile;
use devplug_node::ContainerRef;
use serde::{Deserialize, Serialize};

use crate::device::ListedDevice;
use crate::snapshot::NodeSnapshot;

/// A device that was plugged in again while containers had it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Replugged {
    /// The host path of the new device file.
    pub path: String,
    /// The seconds since that file was created.
    pub age_s: u64,
    /// The containers that must restart. This is empty if the kubelet does not name the holder.
    pub holders: Vec<ContainerRef>,
    /// Whether a restart is not enough, because the kubelet would give a container the old path.
    pub needs_new_pod: bool,
}

impl Replugged {
    /// Returns the cause and the advice.
    pub fn advice(&self) -> String {
        let remedy = match self.needs_new_pod {
            true => "delete the pod, because the kubelet would restart it with the old path",
            false => "restart the container",
        };
        format!(
            "it was replugged after the container started, so the container has a dead device \
             file; {remedy}"
        )
    }
}

impl NodeSnapshot {
    /// Returns the containers that have a dead file of the device. A device that is still absent
    /// has none, because a restart would not help.
    pub(crate) fn replugged(&self, listed: &ListedDevice) -> Option<Replugged> {
        let (live, key) = (self.live.as_ref()?, listed.resource.resource_key());
        let present = listed.slots.iter().filter(|(_, slot)| slot.offer.is_some());
        let (mut newest, mut holders) = (None::<&NewestFile>, Vec::new());
        for held in present.flat_map(|(range, _)| live.holds.among(&key, range)) {
            let Some(file) = listed.newest_files.get(held) else { continue };
            let of_slot = live.holders.slots.get(held).into_iter().flatten().map(|one| &**one);
            let of_claims = self.claims_on(listed).into_iter().flat_map(|claim| &claim.holders);
            let all = Vec::from_iter(of_slot.chain(of_claims));
            let is_older = |holder: &&&ContainerRef| {
                let start = live.container_starts.of(holder);
                file.needs_new_pod || start.map_or(file.is_replugged, |start| start < file.created)
            };
            let stale = Vec::from_iter(all.iter().filter(is_older).map(|one| (*one).clone()));
            if !stale.is_empty() || (all.is_empty() && file.is_replugged) {
                newest = newest.filter(|other| other.needs_new_pod).or(Some(file));
                holders.extend(stale);
            }
        }
        holders.sort();
        holders.dedup();
        let NewestFile { path, created, needs_new_pod, .. } = newest?;
        let age_s = created.elapsed().unwrap_or_default().as_secs();
        Some(Replugged { path: path.clone(), age_s, holders, needs_new_pod: *needs_new_pod })
    }
}
