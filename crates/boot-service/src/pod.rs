//! The chart describes the daemon's pod in these terms, because a container cannot see where its
//! mounts come from.

use std::path::PathBuf;
use std::str::FromStr;

use serde::Deserialize;

/// The pod that installs the boot service. A later chart may add keys.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    /// The namespace of the pod's DaemonSet.
    pub namespace: String,
    /// The name of the pod's DaemonSet.
    pub daemon_set: String,
    pub(crate) mounts: Vec<Mount>,
    /// The container's capabilities, or `None` if it is privileged.
    pub(crate) capabilities: Option<Vec<String>>,
    /// The directory that has the image's files.
    #[serde(default = "root")]
    pub(crate) image: PathBuf,
}

/// A directory of the host that the pod mounts.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Mount {
    pub(crate) path: String,
    pub(crate) mount_path: String,
    pub(crate) read_only: bool,
}

fn root() -> PathBuf {
    "/".into()
}

impl FromStr for Pod {
    type Err = String;

    fn from_str(json: &str) -> Result<Self, String> {
        let pod: Self = serde_json::from_str(json).map_err(|error| error.to_string())?;
        let is_unfit = |c: char| c.is_control() || [':', '\\'].contains(&c);
        for path in pod.mounts.iter().flat_map(|mount| [&mount.path, &mount.mount_path]) {
            if !path.starts_with('/') || path.contains(is_unfit) {
                let rule = "a path must be absolute, with no colon or backslash";
                return Err(format!("systemd cannot mount {path:?}; {rule}"));
            }
        }
        Ok(pod)
    }
}
