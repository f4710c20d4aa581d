//! The plugin leaves its CDI specs behind if it is killed. They name the same devices as ours, and a
//! runtime resolves no name that is in two specs.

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
