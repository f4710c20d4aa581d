//! Reads the allocations in the kubelet's checkpoint. The file is internal to the kubelet, so a
//! format that we do not know counts as no evidence.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use devplug_inventory::Held;
use devplug_sdk::ResourceName;
use serde::Deserialize;

use crate::plugin_dir::Identity;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct File {
    data: Data,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Data {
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
}

/// The checkpoint, read again only when it has been replaced.
#[derive(Debug)]
pub(crate) struct Checkpoint {
    path: PathBuf,
    identity: Option<Identity>,
    recorded: Option<BTreeSet<Held>>,
}

impl Checkpoint {
    pub(crate) fn new(plugin_dir: &Path) -> Self {
        Self {
            path: plugin_dir.join("kubelet_internal_checkpoint"),
            identity: None,
            recorded: None,
        }
    }

    pub(crate) async fn recorded(&mut self) -> Option<BTreeSet<Held>> {
        let identity = Identity::of(&self.path);
        if identity != self.identity {
            let path = self.path.clone();
            let read = tokio::task::spawn_blocking(move || parse(&std::fs::read(path).ok()?));
            self.recorded = read.await.ok().flatten();
            self.identity = identity;
        }
        self.recorded.clone()
    }
}

fn parse(bytes: &[u8]) -> Option<BTreeSet<Held>> {
    let file: File = serde_json::from_slice(bytes).ok()?;
    let mut recorded = BTreeSet::new();
    for allocation in file.data.pod_device_entries.unwrap_or_default() {
        recorded.extend(held(&allocation.resource, allocation.ids_by_numa_node.values().flatten()));
    }
    Some(recorded)
}

/// A name that is not valid cannot be one of ours, and yields nothing.
pub(crate) fn held<'a>(
    resource: &str,
    ids: impl IntoIterator<Item = &'a String>,
) -> impl Iterator<Item = Held> {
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
        let slots = ["x", "y"].map(|id| (name.clone().into(), id.into()));
        assert_eq!(parse(file(&format!("[{entry}]")).as_bytes()), Some(slots.into()));
        assert_eq!(parse(file("null").as_bytes()), Some(BTreeSet::new()));
        assert_eq!(parse(br#"{"Data":{"Allocations":[]}}"#), None);
        assert_eq!(parse(b"{\"Da"), None);
    }
}
