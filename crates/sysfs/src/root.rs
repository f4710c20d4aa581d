//! This module opens the root of a sysfs tree.

use std::path::PathBuf;

use nix::sys::statfs::{SYSFS_MAGIC, statfs};

use crate::dir::{Dir, Result};

/// A mounted sysfs, or a copy of one.
#[derive(Debug, Clone)]
pub struct Sysfs {
    pub(crate) root: Dir,
}

impl Sysfs {
    /// Opens the tree at `root`. Fails if that is not a sysfs, because it would otherwise look like
    /// a machine with no hardware.
    pub fn open(root: impl Into<PathBuf>) -> Result<Self> {
        let root = Dir::new(root.into()).resolved()?;
        if !["bus", "class", "devices"].iter().any(|name| root.join(name).path().is_dir()) {
            return Err(root.invalid("", "it is no sysfs: it has no `bus`, `class` or `devices`"));
        }
        Ok(Self { root })
    }

    /// Returns whether this is the running kernel's sysfs, and not a copy.
    pub fn is_live(&self) -> bool {
        statfs(self.root.path()).is_ok_and(|mount| mount.filesystem_type() == SYSFS_MAGIC)
    }

    /// Returns the machine's model, if its firmware names one.
    pub fn product_name(&self) -> Option<String> {
        self.root.optional("class/dmi/id/product_name").ok()?
    }

    /// Returns the directories that the links in a class or on a bus lead to. It leaves out a device
    /// that is removed meanwhile.
    pub(crate) fn resolved_entries(&self, dir: &str) -> Result<Vec<Dir>> {
        let dir = self.root.join(dir);
        Ok(dir.entries("")?.iter().filter_map(|name| dir.join(name).resolved().ok()).collect())
    }

    /// Returns the directory at a path below the root, such as `class/kfd/kfd`.
    pub fn dir(&self, path: &str) -> Dir {
        self.root.join(path)
    }

    /// Returns whether a class has this device, such as `misc` and `tun`.
    pub fn has_device(&self, class: &str, name: &str) -> bool {
        self.root.has(&format!("class/{class}/{name}"))
    }
}
