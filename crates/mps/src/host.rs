//! This module prepares the host's directories and mounts for MPS.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{XattrFlags, lsetxattr};
use tracing::warn;

use devplug_mps_files::{MpsRoot, Request};

/// SELinux lets any container use files with this label.
const CONTAINER_LABEL: &[u8] = b"system_u:object_r:container_file_t:s0";
const NONE: Option<&str> = None;

/// Mounts the memory that the control daemons share with their clients, and makes it this thread's
/// `/dev/shm`. A mount that is already there is kept, because running pods have it.
pub(crate) fn mount_shared_memory(root: &MpsRoot) -> io::Result<()> {
    let dir = root.shm_dir();
    fs::create_dir_all(&dir)?;
    if dir.metadata()?.dev() == root.0.metadata()?.dev() {
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        mount(Some("shm"), &dir, Some("tmpfs"), flags, Some("size=50%"))?;
        share_with_containers(&dir);
    }
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    Ok(mount(Some(&dir), "/dev/shm", NONE, MsFlags::MS_BIND, NONE)?)
}

/// Makes a resource's directories. They are never removed, because running pods have one mounted.
pub(crate) fn make_resource_dirs(root: &MpsRoot, resource: &str) -> io::Result<()> {
    fs::create_dir_all(root.log_dir(resource))?;
    fs::create_dir_all(root.pipe_dir(resource))?;
    share_with_containers(&root.pipe_dir(resource));
    Ok(())
}

/// Links the driver's files into directories of their own. The driver's own directories may also
/// have a glibc, which does not fit this process's loader.
pub(crate) fn link_driver(root: &MpsRoot, request: &Request) -> io::Result<()> {
    link_all(&root.program_dir(), &request.programs)?;
    link_all(&root.library_dir(), &request.libraries)
}

fn link_all(dir: &Path, files: &BTreeMap<String, PathBuf>) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    for (name, file) in files {
        let link = dir.join(name);
        if fs::read_link(&link).ok().as_ref() != Some(file) {
            let _ = fs::remove_file(&link);
            symlink(file, link)?;
        }
    }
    Ok(())
}

fn share_with_containers(dir: &Path) {
    if Path::new("/sys/fs/selinux").exists()
        && let Err(error) = lsetxattr(dir, "security.selinux", CONTAINER_LABEL, XattrFlags::empty())
    {
        warn!(dir = dir.to_str(), %error, "cannot set the SELinux label that containers need");
    }
}
