//! This module reads which devices the kubelet has from all plugins. It changes nothing, and calls
//! no plugin.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use devplug_inventory::{HeldSlot, Holds, KubeletRecords, ObservedGrant, SlotId};
use devplug_sdk::ResourceName;

use crate::observed_grants;
use devplug_node::Layout;
use devplug_node::checkpoint::{self, Recorded};
use devplug_node::{Holders, PodResourcesClient};

/// A command can wait longer than the daemon for a busy kubelet's long answer.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The kubelet's devices at one moment.
#[derive(Debug)]
pub struct KubeletDevices {
    /// The resources in which the kubelet has a healthy or a held device.
    pub resources: BTreeMap<ResourceName, KubeletResource>,
    /// The containers that hold each slot.
    pub holders: Arc<Holders>,
    /// The holds that a daemon would find if it started now.
    pub holds: Holds,
    layout: Arc<Layout>,
    recorded: Recorded,
}

/// The slots of one resource. The kubelet does not show a slot that is unhealthy and free.
#[derive(Debug, Default)]
pub struct KubeletResource {
    /// The healthy slots.
    pub healthy: BTreeSet<SlotId>,
    /// The slots that pods hold, healthy or not.
    pub held: BTreeSet<SlotId>,
    /// Whether the resource's plugin is away, so that `healthy` is its last list in the checkpoint.
    pub is_from_checkpoint: bool,
}

impl KubeletDevices {
    /// Asks PodResources, and reads the checkpoint. The checkpoint alone is not enough, because it
    /// stays on the disk after the kubelet has stopped.
    pub async fn read(layout: &Arc<Layout>) -> Result<Self, String> {
        let socket = layout.pod_resources_socket();
        let failure = |cause: String| {
            format!(
                "cannot ask the kubelet at {}: {cause} (it must be running, and --kubelet-root must lead to it)",
                socket.display()
            )
        };
        let mut client = PodResourcesClient::new(socket.clone());
        client.timeout = CALL_TIMEOUT;
        let allocatable = client.get_allocatable(&mut None).await.map_err(failure)?;
        let running = client.list().await.map_err(failure)?;
        let (recorded, last_healthy) = checkpoint::read_all(&layout.plugin_dir);

        let mut resources: BTreeMap<ResourceName, KubeletResource> = BTreeMap::new();
        for (name, slots) in &allocatable {
            resources.entry(name.clone()).or_default().healthy.extend(slots.ids());
        }
        // When a plugin leaves, its devices turn unhealthy, but the checkpoint keeps them until its
        // next write.
        for (key, slot) in last_healthy {
            if !allocatable.contains_key(&key.name) {
                let resource = resources.entry(key.name).or_default();
                resource.healthy.insert(slot);
                resource.is_from_checkpoint = true;
            }
        }
        // The checkpoint also names pods that have ended, so its holds count only for the daemon
        // that would have to allow for them.
        for (key, slot) in &running {
            resources.entry(key.name.clone()).or_default().held.insert(slot.clone());
        }
        let records = KubeletRecords {
            running: Some(running),
            recorded: Some(recorded.keys().cloned().collect()),
            ..KubeletRecords::default()
        };
        let mut holds = Holds::default();
        holds.observe(&records, Instant::now());
        Ok(Self {
            resources,
            holders: client.holders(),
            holds,
            layout: Arc::clone(layout),
            recorded,
        })
    }

    /// Returns whether the reply for a held slot names a link of this instance, or a CDI kind of
    /// which it has a spec. This blocks.
    pub fn names_our_files(&self, held: &HeldSlot) -> bool {
        let Some(Some(reply)) = self.recorded.get(held) else { return false };
        let mut paths = reply.grant.nodes.iter().map(|node| Path::new(&node.host_path));
        let mut kinds = reply.cdi_names().filter_map(|name| Some(name.split_once('=')?.0));
        paths.any(|path| path.starts_with(self.layout.instance_dir()))
            || kinds.any(|kind| self.layout.has_spec_of(kind))
    }

    /// Returns the device files that each hold's container was granted, as `backend` would find
    /// them. This blocks.
    pub fn observed_grants(
        &self,
        backend: &str,
    ) -> impl Iterator<Item = (HeldSlot, ObservedGrant)> {
        self.holds.iter().map(move |held| {
            let reply = self.recorded.get(held).and_then(Option::as_ref);
            (held.clone(), observed_grants::of_device_files(&self.layout, backend, held, reply))
        })
    }
}
