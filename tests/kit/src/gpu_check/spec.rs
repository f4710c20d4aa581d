//! This module reads the daemon's CDI specs as a container runtime would.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::findings::text;

/// What a container gets with one CDI device.
#[derive(Debug, Default)]
pub(super) struct ContainerEdits {
    /// The source of each device file and mount, by its path in the container.
    pub(super) paths: BTreeMap<String, PathBuf>,
    pub(super) env: Vec<(String, String)>,
}

/// Returns the edits of each CDI device in `dir`, by its full name. `host` stands for `/` in the
/// paths of device files.
pub(super) fn read_all(dir: &Path, host: &Path) -> BTreeMap<String, ContainerEdits> {
    let mut all = BTreeMap::new();
    for file in fs::read_dir(dir).into_iter().flatten().flatten() {
        let spec: Value = serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap();
        for device in spec["devices"].as_array().unwrap() {
            let items = |key: &'static str| {
                [&spec, device]
                    .into_iter()
                    .flat_map(move |part| part["containerEdits"][key].as_array())
                    .flatten()
            };
            let nodes = items("deviceNodes")
                .map(|node| (text(&node["path"]), host.join(&text(&node["hostPath"])[1..])));
            let mounts = items("mounts")
                .map(|mount| (text(&mount["containerPath"]), text(&mount["hostPath"]).into()));
            let env = items("env").filter_map(|variable| variable.as_str()?.split_once('='));
            let edits = ContainerEdits {
                paths: nodes.chain(mounts).collect(),
                env: env.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            };
            all.insert(format!("{}={}", text(&spec["kind"]), text(&device["name"])), edits);
        }
    }
    all
}
