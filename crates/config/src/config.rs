//! This module defines the result of reading a config file.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;

use devplug_inventory::NodeSelector;

use crate::backend::BackendConfig;
use crate::cluster::ClusterConfig;
use crate::dra::DraConfig;
use crate::features::Features;
use crate::problem::Diagnostic;
use crate::selection::{Selection, Unselected};

/// A valid config.
#[derive(Debug)]
pub struct Config {
    /// The TOML that the config was read from.
    pub text: String,
    /// The file that diagnostics name.
    pub path: PathBuf,
    /// The features that the config was checked against.
    pub features: Features,
    /// The backends that are turned on for this node, in the file's order.
    pub backends: Vec<BackendConfig>,
    /// The line number of each entry, by backend name. Default resources have no line.
    pub lines: BTreeMap<String, Vec<usize>>,
    /// The address at which to serve metrics.
    pub metrics: Option<SocketAddr>,
    /// The table `[dra]`.
    pub dra: Option<DraConfig>,
    /// The table `[cluster]`.
    pub cluster: Option<ClusterConfig>,
    /// Every `node_selector` of the text, whether it fits this node or not.
    pub node_selectors: BTreeSet<NodeSelector>,
    /// Which of those selectors fit this node.
    pub selection: Selection,
    /// The backends and entries that the selection leaves out.
    pub unselected: Vec<Unselected>,
    /// The problems that do not make the config invalid.
    pub warnings: Vec<Diagnostic>,
}

impl Config {
    /// Returns what tells this config from any other that a daemon can have in force.
    pub fn identity(&self) -> (String, Selection) {
        (self.text.clone(), self.selection.clone())
    }
}

/// Returns the errors of a config that is refused, or the warnings of one that is not.
pub fn diagnostics(loaded: &Result<Config, Vec<Diagnostic>>) -> &[Diagnostic] {
    loaded.as_ref().map_or_else(|errors| errors, |config| &config.warnings)
}
