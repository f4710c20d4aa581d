//! This module defines the one type through which the rest of the daemon uses every importer.

use std::path::Path;

use devplug_config::{Config, Diagnostic, Features};

use crate::{generic, nvidia, rdma, sriov, translate};

/// The plugin whose config is imported, with the settings that it takes from outside its config
/// file.
#[derive(Debug, Clone)]
pub enum Importer {
    /// The SR-IOV network device plugin.
    Sriov(sriov::Flags),
    /// NVIDIA's device plugin.
    Nvidia(nvidia::Environment),
    /// generic-device-plugin.
    Generic(generic::Flags),
    /// The RDMA shared device plugin.
    Rdma,
}

impl Importer {
    /// Reads the plugin's config from a file that is or contains it. `key` chooses among several.
    /// The `text` of the returned config is the generated TOML.
    pub fn load(
        &self,
        path: &Path,
        key: Option<&str>,
        features: Features,
    ) -> Result<Config, Vec<Diagnostic>> {
        match self {
            Self::Sriov(flags) => translate::load(flags, path, key, features),
            Self::Nvidia(environment) => translate::load(environment, path, key, features),
            Self::Generic(flags) => translate::load(flags, path, key, features),
            Self::Rdma => translate::load(&rdma::RdmaPlugin, path, key, features),
        }
    }

    /// Removes the files that the plugin left behind and that would conflict with those of a daemon
    /// that replaces it.
    pub fn remove_leftovers(&self, cdi_dir: &Path) {
        if let Self::Sriov(sriov::Flags { use_cdi: Some(true), .. }) = self {
            sriov::remove_cdi_specs(cdi_dir);
        }
    }
}
