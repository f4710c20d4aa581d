//! This module reads the mounts of this process, which show whether its view of the host is still
//! good, and which pod it runs in.

use std::path::{Path, PathBuf};

use procfs_core::process::MountInfo;

/// One line of `/proc/self/mountinfo`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    id: i32,
    /// The directory of the mounted file system that the mount shows.
    root: String,
    point: PathBuf,
}

fn mounts() -> Vec<Mount> {
    parse(&String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo").unwrap_or_default()))
}

fn parse(table: &str) -> Vec<Mount> {
    let mount = |MountInfo { mnt_id, root, mount_point, .. }| {
        // The kernel escapes spaces, and procfs leaves them so.
        Mount {
            id: mnt_id,
            root,
            point: mount_point.to_string_lossy().replace("\\040", " ").into(),
        }
    };
    table.lines().flat_map(MountInfo::from_line).map(mount).collect()
}

impl Mount {
    /// The mount that `dir` is on, unless that is the root file system.
    pub fn of(dir: &Path) -> Option<Self> {
        let dir = dir.canonicalize().ok()?;
        let above = mounts().into_iter().filter(|mount| dir.starts_with(&mount.point));
        above
            .max_by_key(|mount| mount.point.as_os_str().len())
            .filter(|mount| mount.point != Path::new("/"))
    }

    /// Whether the host has deleted or moved the directory that it shows. A new directory of the
    /// same name will never appear in it.
    pub fn is_dead(&self) -> bool {
        mounts().iter().any(|now| {
            now.id == self.id && (now.root != self.root || now.root.ends_with("//deleted"))
        })
    }
}

/// The UID of the pod that this process runs in. The kubelet mounts two files from the pod's own
/// directory into each container.
pub(crate) fn pod_uid() -> Option<String> {
    uid_in(&mounts())
}

fn uid_in(mounts: &[Mount]) -> Option<String> {
    let kubelets = |mount: &&Mount| {
        ["/etc/hosts", "/dev/termination-log"].iter().any(|file| mount.point == Path::new(file))
    };
    let uid =
        |mount: &Mount| Some(mount.root.split_once("/pods/")?.1.split_once('/')?.0.to_owned());
    mounts.iter().filter(kubelets).find_map(uid)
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
