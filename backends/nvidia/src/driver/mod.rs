//! This module finds the driver's files on the node, wherever its distribution puts them.

pub(crate) mod layout;
pub(crate) mod root;

use std::path::PathBuf;

/// The installed driver.
#[derive(Debug, Clone)]
pub(crate) enum Driver {
    Nvml {
        /// The path of NVML within the driver's root.
        library: PathBuf,
        version: String,
    },
    Tegra,
    /// On WSL 2 the driver belongs to Windows, which shares its libraries in this directory.
    Wsl(PathBuf),
}
