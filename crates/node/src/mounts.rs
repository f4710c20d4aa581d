//! This module reads the mounts of this process, which show whether its view of the host is still
//! good, and which pod it runs in.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use procfs_core::process::MountInfo;

/// The boot service has a root like a container's, and says so with this value of systemd's
/// variable `container`.
pub const BOOT_CONTAINER: &str = "devplugd";

/// The UID of this process's pod, and whether the process is in a container. Neither changes, and a
/// node with many pods has a long table of mounts.
static CONTAINER: LazyLock<(Option<String>, bool)> = LazyLock::new(|| {
    let mounts = mounts();
    let is_image = |mount: &Mount| mount.point == Path::new("/") && mount.fs_type == "overlay";
    let uid = uid_in(&mounts);
    let is_in_container = uid.is_some()
        || mounts.iter().any(is_image)
        || std::env::var_os("container").is_some_and(|name| name == BOOT_CONTAINER);
    (uid, is_in_container)
});

/// One line of `/proc/self/mountinfo`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    id: i32,
    /// The directory of the mounted file system that the mount shows.
    root: String,
    point: PathBuf,
    fs_type: String,
}

fn mounts() -> Vec<Mount> {
    parse(&String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo").unwrap_or_default()))
}

fn parse(table: &str) -> Vec<Mount> {
    let mount = |MountInfo { mnt_id, root, mount_point, fs_type, .. }| {
        // The kernel escapes spaces, and procfs does not unescape them.
        Mount {
            id: mnt_id,
            root,
            fs_type,
            point: mount_point.to_string_lossy().replace("\\040", " ").into(),
        }
    };
    table.lines().flat_map(MountInfo::from_line).map(mount).collect()
}

impl Mount {
    /// Returns the mount that `dir` is on, unless that is the root file system.
    pub fn of(dir: &Path) -> Option<Self> {
        let dir = dir.canonicalize().ok()?;
        let above = mounts().into_iter().filter(|mount| dir.starts_with(&mount.point));
        above
            .max_by_key(|mount| mount.point.as_os_str().len())
            .filter(|mount| mount.point != Path::new("/"))
    }

    /// Returns whether this is the kernel's own `/dev`. A container gets a `/dev` of its own unless
    /// it mounts that one.
    pub fn is_devtmpfs(&self) -> bool {
        self.fs_type == "devtmpfs"
    }

    /// Returns whether the host has deleted or moved the directory that the mount shows. A new
    /// directory of the same name will never appear in the mount.
    pub fn is_dead(&self) -> bool {
        mounts().iter().any(|current| {
            current.id == self.id
                && (current.root != self.root || current.root.ends_with("//deleted"))
        })
    }
}

/// Returns the UID of the pod that this process runs in. The UID shows in the paths of two files
/// that the kubelet mounts from the pod's own directory into each container.
pub(crate) fn pod_uid() -> Option<String> {
    CONTAINER.0.clone()
}

/// Returns whether this process's root is that of a container, and not the host's.
pub fn is_in_container() -> bool {
    CONTAINER.1
}

/// Returns the files and directories on which something is mounted.
pub fn mount_points() -> Vec<PathBuf> {
    mounts().into_iter().map(|mount| mount.point).collect()
}

fn uid_in(mounts: &[Mount]) -> Option<String> {
    let is_from_kubelet = |mount: &&Mount| {
        ["/etc/hosts", "/dev/termination-log"].iter().any(|file| mount.point == Path::new(file))
    };
    let uid =
        |mount: &Mount| Some(mount.root.split_once("/pods/")?.1.split_once('/')?.0.to_owned());
    mounts.iter().filter(is_from_kubelet).find_map(uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pod_is_known_by_its_own_mounts_and_not_by_other_pods() {
        let other = "7 1 0:9 /var/lib/kubelet/pods/other/volumes/x /var/lib/kubelet/pods/other/x rw - tmpfs t rw\n";
        let own = "8 1 8:1 /lib/kubelet/pods/1b-2c/etc-hosts /etc/hosts rw - ext4 /dev/sda1 rw\n";
        assert_eq!(uid_in(&parse(other)), None);
        assert_eq!(uid_in(&parse(&format!("{other}{own}"))).as_deref(), Some("1b-2c"));
    }
}
