//! This module defines the result of reading a config file.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::backend::BackendConfig;
use crate::dra::DraConfig;
use crate::features::Features;
use crate::problem::Diagnostic;

/// A valid config.
#[derive(Debug)]
pub struct Config {
    /// The TOML that the config was read from.
    pub text: String,
    /// The file that diagnostics name.
    pub path: PathBuf,
    /// The features that the config was checked against.
    pub features: Features,
    /// The backends that are turned on, in the file's order.
    pub backends: Vec<BackendConfig>,
    /// The line number of each entry, by backend name. Default resources have no line.
    pub lines: BTreeMap<String, Vec<usize>>,
    /// The address at which to serve metrics.
    pub metrics: Option<SocketAddr>,
    /// The table `[dra]`.
    pub dra: Option<DraConfig>,
    /// The problems that do not make the config invalid.
    pub warnings: Vec<Diagnostic>,
}

/// Returns the errors of a config that is refused, or the warnings of one that is not.
pub fn diagnostics(loaded: &Result<Config, Vec<Diagnostic>>) -> &[Diagnostic] {
    loaded.as_ref().map_or_else(|errors| errors, |config| &config.warnings)
}
