//! This module reads the table `[cluster]`, and the keys elsewhere that depend on it.

use std::path::PathBuf;

use devplug_inventory::NodeSelector;
use devplug_sdk::AbsolutePath;

use crate::features::Features;
use crate::item::{Item, Table};
use crate::keys;
use crate::problem::Problem;

/// Selectors are compared with each other, which must stay quick.
const MAX_SELECTOR_LEN: usize = 4096;

/// The settings in the table `[cluster]`. The default has every report turned off.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClusterConfig {
    /// Whether the node gets labels.
    pub labels: bool,
    /// The directory of Node Feature Discovery's files, if the labels go there and not to the Node.
    pub nfd_dir: Option<PathBuf>,
    /// Whether Events are created.
    pub events: bool,
    /// Whether the Node gets the condition `DevicesHealthy`.
    pub condition: bool,
    /// Whether the node has a NodeDevices object.
    pub node_devices: bool,
    /// No pod is evicted while more nodes than this have pods to evict.
    pub max_evicting_nodes: usize,
}

pub(crate) fn read(item: Item, features: Features) -> Result<ClusterConfig, Problem> {
    let table = item.table()?;
    if !features.cluster {
        let problem = table.problem("this build has no client for the API server");
        return Err(problem.help("build it with the feature `cluster`"));
    }
    table.deny_unknown_keys(&keys::names(keys::CLUSTER))?;
    let is_on = |key: &str| table.get(key).map_or(Ok(true), Item::boolean);
    let nfd_dir = table.get("nfd_dir").map(Item::parse::<AbsolutePath>).transpose()?;
    Ok(ClusterConfig {
        labels: is_on("labels")?,
        nfd_dir: nfd_dir.map(|dir| dir.to_string().into()),
        events: is_on("events")?,
        condition: is_on("condition")?,
        node_devices: is_on("node_devices")?,
        max_evicting_nodes: table.count("max_evicting_nodes")?.unwrap_or(10),
    })
}

/// Refuses a table that has `key` in a config without `[cluster]`.
pub(crate) fn require_for(table: &Table, key: &str, has_cluster: bool) -> Result<(), Problem> {
    let Some(item) = table.get(key).filter(|_| !has_cluster) else { return Ok(()) };
    let problem = item.problem(format!("`{key}` needs the API server"));
    Err(problem.help("add the table `[cluster]`"))
}

/// Reads a table's `node_selector`, and returns it together with the selector of its backend.
pub(crate) fn read_node_selector(
    table: &Table,
    of_backend: &NodeSelector,
) -> Result<NodeSelector, Problem> {
    let Some(item) = table.get("node_selector") else { return Ok(of_backend.clone()) };
    let help = "write it as for `kubectl get -l`, such as \"example.com/pool=dev\"";
    if item.string().map_err(|problem| problem.help(help))?.len() > MAX_SELECTOR_LEN {
        return Err(item.problem(format!("a selector may have {MAX_SELECTOR_LEN} bytes at most")));
    }
    let selector: NodeSelector = item.parse()?;
    match selector.overlaps(of_backend) {
        true => Ok(selector.and(of_backend)),
        false if selector.overlaps(&selector) => {
            Err(item.problem(format!("no node fits both this and its backend's `{of_backend}`")))
        }
        false => Err(item
            .problem("no node can fit this")
            .help("a comma means \"and\"; for \"or\", write `pool in (a,b)`")),
    }
}
