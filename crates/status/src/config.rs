//! The reports show the config through this view.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Instant;

use devplug_config::{Config, Diagnostic};

/// The config in force, and what became of a later one.
#[derive(Debug, Clone)]
pub struct ConfigView {
    pub file: String,
    pub text: String,
    pub since: Instant,
    pub warnings: Vec<Diagnostic>,
    pub refused: Option<(Vec<Diagnostic>, Instant)>,
    /// The daemon started with a refused config, and this is the last good one.
    pub is_fallback: bool,
    pub metrics: Option<SocketAddr>,
    /// Where each backend's entries stand in the file.
    pub lines: BTreeMap<String, Vec<usize>>,
}

impl ConfigView {
    /// Shows `config`, which came from `file` and may be imported from another plugin's format.
    pub fn new(config: &Config, file: &Path, is_imported: bool) -> Self {
        Self {
            file: file.display().to_string(),
            text: config.text.clone(),
            since: Instant::now(),
            warnings: config.warnings.clone(),
            refused: None,
            is_fallback: false,
            metrics: config.metrics,
            // Another plugin's file has other lines than the TOML that is made of it.
            lines: if is_imported { BTreeMap::new() } else { config.lines.clone() },
        }
    }
}
