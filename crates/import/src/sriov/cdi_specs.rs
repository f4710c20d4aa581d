//! This module removes the CDI specs that the SR-IOV plugin leaves behind if it is killed. They
//! name the same devices as devplugd's specs, and a container runtime does not resolve a name that
//! is in two specs.

use std::path::Path;

use tracing::{info, warn};

pub(crate) fn remove_cdi_specs(cdi_dir: &Path) {
    let files = std::fs::read_dir(cdi_dir).into_iter().flatten().flatten();
    for file in files.filter(|file| file.file_name().to_string_lossy().starts_with("sriov-dp-")) {
        let path = file.path();
        match std::fs::remove_file(&path) {
            Ok(()) => info!(path = path.to_str(), "removed the other plugin's CDI spec"),
            Err(error) => {
                warn!(path = path.to_str(), %error, "cannot remove the other plugin's CDI spec")
            }
        }
    }
}
