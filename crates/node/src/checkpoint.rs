//! This module reads the allocations in the kubelet's checkpoint. The file is internal to the
//! kubelet, so an unknown format counts as no evidence.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use devplug_inventory::HeldSlot;
use devplug_sdk::ResourceName;
use devplug_sysfs::FileVersion;
use prost::Message;
use serde::Deserialize;

use crate::blocking::BlockingQueue;
use crate::proto::device_plugin::ContainerAllocateResponse;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CheckpointFile<Data> {
    data: Data,
}

/// The daemon does not read this part, which can be megabytes long.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Registrations {
    registered_devices: BTreeMap<String, Option<Vec<String>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CheckpointData {
    /// Go writes an empty list as `null`, but a missing key means another format.
    #[serde(deserialize_with = "Option::deserialize")]
    pod_device_entries: Option<Vec<Allocation>>,
}

#[derive(Deserialize)]
struct Allocation {
    #[serde(rename = "ResourceName")]
    resource: String,
    #[serde(rename = "DeviceIDs")]
    ids_by_numa_node: BTreeMap<String, Vec<String>>,
    /// The plugin's reply, as protobuf in base64.
    #[serde(rename = "AllocResp")]
    reply: Option<String>,
}

/// A reply to Allocate. The kubelet replays it whenever the container that holds the slot starts.
#[derive(Debug, Clone, PartialEq)]
pub struct Reply {
    /// The reply as the plugin gave it.
    pub grant: Arc<ContainerAllocateResponse>,
    /// Whether the reply covers other devices besides that of the slot.
    pub has_other_devices: bool,
    /// The NUMA node with which the slot was listed.
    pub numa_node: Option<u32>,
}

impl Reply {
    /// Returns the qualified names of the CDI devices in the reply.
    pub fn cdi_names(&self) -> impl Iterator<Item = &str> {
        let annotated = self.grant.annotations.values().flat_map(|names| names.split(','));
        self.grant.cdi_devices.iter().map(|device| &*device.name).chain(annotated)
    }
}

/// The slots that the checkpoint names, each with its reply if that can be decoded.
pub type Recorded = BTreeMap<HeldSlot, Option<Reply>>;

/// A reader of the checkpoint, which reads the file again only when it has changed.
#[derive(Debug)]
pub(crate) struct Checkpoint {
    path: PathBuf,
    queue: BlockingQueue,
    /// The version of the file that was last read to its end.
    read: Option<FileVersion>,
    recorded: Option<Arc<Recorded>>,
}

impl Checkpoint {
    pub(crate) fn new(plugin_dir: &Path) -> Self {
        let path = path(plugin_dir);
        Self { path, queue: BlockingQueue::default(), read: None, recorded: None }
    }

    /// Returns what the checkpoint records, or `None` if it cannot be read or has an unknown
    /// format.
    pub(crate) async fn recorded(&mut self) -> Option<Arc<Recorded>> {
        let current = FileVersion::of(&self.path);
        if current != self.read {
            let path = self.path.clone();
            let read = move || std::fs::read(path).map(|bytes| parse(&bytes));
            let outcome = self.queue.run(BlockingQueue::TIMEOUT, read).await.flatten();
            self.read = current.filter(|_| outcome.is_ok());
            self.recorded = outcome.ok().flatten().map(Arc::new);
        }
        self.recorded.clone()
    }
}

/// Returns the path of the checkpoint.
pub fn path(plugin_dir: &Path) -> PathBuf {
    plugin_dir.join("kubelet_internal_checkpoint")
}

/// Returns the checkpoint's allocations, and the slots that were healthy when it was written. This
/// blocks.
pub fn read_all(plugin_dir: &Path) -> (Recorded, Vec<HeldSlot>) {
    let bytes = std::fs::read(path(plugin_dir)).unwrap_or_default();
    let file = serde_json::from_slice::<CheckpointFile<Registrations>>(&bytes);
    let registered = file.iter().flat_map(|file| &file.data.registered_devices);
    let healthy = registered.flat_map(|(name, ids)| held_slots(name, ids.iter().flatten()));
    (parse(&bytes).unwrap_or_default(), healthy.collect())
}

/// Returns the allocations in a checkpoint, or `None` if its format is unknown.
pub fn parse(bytes: &[u8]) -> Option<Recorded> {
    let file: CheckpointFile<CheckpointData> = serde_json::from_slice(bytes).ok()?;
    let mut recorded = Recorded::new();
    for Allocation { resource, ids_by_numa_node, reply } in
        file.data.pod_device_entries.unwrap_or_default()
    {
        let slots = Vec::from_iter(held_slots(&resource, ids_by_numa_node.values().flatten()));
        let devices = BTreeSet::from_iter(slots.iter().map(|(_, slot)| slot.device()));
        let grant = reply.and_then(|text| {
            ContainerAllocateResponse::decode(&*BASE64_STANDARD.decode(text).ok()?).ok()
        });
        let (grant, has_other_devices) = (grant.map(Arc::new), devices.len() > 1);
        for (numa_node, ids) in &ids_by_numa_node {
            let numa_node = numa_node.parse().ok();
            let reply = grant.clone().map(|grant| Reply { grant, has_other_devices, numa_node });
            recorded.extend(held_slots(&resource, ids).map(|held| (held, reply.clone())));
        }
    }
    Some(recorded)
}

/// Converts the kubelet's device IDs to slots. A resource name that is not valid cannot be one of
/// ours, and yields no slots.
pub(crate) fn held_slots<'a>(
    resource: &str,
    ids: impl IntoIterator<Item = &'a String>,
) -> impl Iterator<Item = HeldSlot> {
    let name = resource.parse::<ResourceName>().ok();
    ids.into_iter().filter_map(move |id| Some((name.clone()?.into(), id.as_str().into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_checkpoint_is_evidence_and_an_unknown_one_is_not() {
        let entry = r#"{"PodUID":"u","ResourceName":"a.com/b","DeviceIDs":{"-1":["x"],"0":["y"]}}"#;
        let file =
            |entries: &str| format!(r#"{{"Data":{{"PodDeviceEntries":{entries}}},"Checksum":1}}"#);
        let name: devplug_sdk::ResourceName = "a.com/b".parse().unwrap();
        let slots = ["x", "y"].map(|id| ((name.clone().into(), id.into()), None));
        assert_eq!(parse(file(&format!("[{entry}]")).as_bytes()), Some(slots.into()));
        assert_eq!(parse(file("null").as_bytes()), Some(Recorded::new()));
        assert_eq!(parse(br#"{"Data":{"Allocations":[]}}"#), None);
        assert_eq!(parse(b"{\"Da"), None);
    }

    #[test]
    fn a_reply_names_its_host_paths_and_one_that_is_damaged_costs_only_those() {
        let path = |reply: &str| {
            let entry = format!(
                r#"{{"ResourceName":"a.com/b","DeviceIDs":{{"0":["x"]}},"AllocResp":{reply}}}"#
            );
            let recorded =
                parse(format!(r#"{{"Data":{{"PodDeviceEntries":[{entry}]}}}}"#).as_bytes());
            let reply = recorded.unwrap().into_values().next().unwrap();
            reply.map(|reply| reply.grant.nodes[0].host_path.clone())
        };
        assert_eq!(path("\"GhQKBi9kZXYvYRIGL2Rldi9iGgJydw==\"").as_deref(), Some("/dev/b"));
        assert_eq!([path("\"GhQK\""), path("\"?\""), path("null")], [None, None, None]);
    }
}
