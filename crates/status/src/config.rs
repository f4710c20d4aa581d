//! The reports show the config through this view.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Instant;

use devplug_config::{Config, Diagnostic, Unselected};

/// The config in force, and the errors of a newer config that was refused.
#[derive(Debug, Clone)]
pub struct ConfigView {
    /// The path of the config file.
    pub file: String,
    /// The config as TOML.
    pub text: String,
    /// When the config came into force.
    pub since: Instant,
    /// The warnings about the config in force.
    pub warnings: Vec<Diagnostic>,
    /// The errors of a newer config that was refused, and when that happened.
    pub refused: Option<(Vec<Diagnostic>, Instant)>,
    /// Whether the daemon started with a refused config, so that the last good one is in force.
    pub is_fallback: bool,
    /// The address on which the metrics are served.
    pub metrics: Option<SocketAddr>,
    /// The backends and entries that are for other nodes.
    pub unselected: Vec<Unselected>,
    /// The line numbers of each backend's entries, by the backend's name.
    pub lines: BTreeMap<String, Vec<usize>>,
}

impl ConfigView {
    /// Returns the view of `config`, which came from `file`. `is_imported` says that the file is in
    /// another plugin's format.
    pub fn new(config: &Config, file: &Path, is_imported: bool) -> Self {
        Self {
            file: file.display().to_string(),
            text: config.text.clone(),
            since: Instant::now(),
            warnings: config.warnings.clone(),
            refused: None,
            is_fallback: false,
            metrics: config.metrics,
            unselected: config.unselected.clone(),
            // The line numbers of the converted TOML do not apply to another plugin's file.
            lines: if is_imported { BTreeMap::new() } else { config.lines.clone() },
        }
    }
}
