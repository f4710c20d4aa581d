//! This module lists what is in `/dev`, which has more than sysfs knows of.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use devplug_sysfs::HostPaths;
use walkdir::os::unix::FileTypeExt as _;
use walkdir::{DirEntry, WalkDir};

/// These directories have terminals, other programs' files, or one link for each device number.
const SKIPPED: [&str; 6] = ["pts", "shm", "mqueue", "hugepages", "char", "block"];

/// The content of `/dev` at one moment.
pub(crate) struct DevDir {
    /// The paths of the device files.
    pub(crate) files: Vec<String>,
    /// The paths of the symbolic links, by the path that they lead to.
    links: BTreeMap<String, Vec<String>>,
    /// Whether this is a copy of a node's `/dev`. Making a device file needs root, so a copy has
    /// only plain files.
    is_copy: bool,
}

impl DevDir {
    pub(crate) fn read(host: &HostPaths) -> Self {
        let is_wanted =
            |entry: &DirEntry| is_searched(&entry.file_name().to_string_lossy(), entry.depth());
        let walk = WalkDir::new(&host.dev_root).min_depth(1).sort_by_file_name();
        let entries = Vec::from_iter(walk.into_iter().filter_entry(is_wanted).flatten());
        let is_copy = !entries.iter().any(is_device_entry);
        let mut dir = Self { files: Vec::new(), links: BTreeMap::new(), is_copy };
        for entry in entries {
            let name = entry.path().strip_prefix(&host.dev_root).ok().and_then(Path::to_str);
            let Some(path) = name.map(|name| format!("/dev/{name}")) else { continue };
            if dir.lists_device_file(&entry) {
                dir.files.push(path);
            } else if entry.file_type().is_symlink()
                // A link such as `stdin` leads through `/proc` to this process's own files.
                && std::fs::read_link(entry.path()).is_ok_and(|to| !to.starts_with("/proc"))
                && let Ok((target, _)) = host.resolve(Path::new(&path))
            {
                dir.links.entry(target.display().to_string()).or_default().push(path);
            }
        }
        dir
    }

    /// Returns whether a listing would have a device file at this path.
    pub(crate) fn covers(path: &str) -> bool {
        let below = path.strip_prefix("/dev/");
        below.is_some_and(|below| below.split('/').zip(1..).all(|(name, n)| is_searched(name, n)))
    }

    pub(crate) fn lists_device_file(&self, entry: &DirEntry) -> bool {
        is_device_entry(entry) || (self.is_copy && entry.file_type().is_file())
    }

    pub(crate) fn is_device_file(&self, file: &Metadata) -> bool {
        is_device(file) || (self.is_copy && file.is_file())
    }

    pub(crate) fn links_to(&self, path: &str) -> &[String] {
        self.links.get(path).map_or(&[], Vec::as_slice)
    }

    /// Returns whether this is the `/dev` of a running system, which no copy or part of one is.
    pub(crate) fn is_live(&self) -> bool {
        !self.is_copy && self.files.iter().any(|path| path == "/dev/null")
    }
}

fn is_searched(name: &str, depth: usize) -> bool {
    !name.starts_with('.') && (depth > 1 || !SKIPPED.contains(&name))
}

fn is_device_entry(entry: &DirEntry) -> bool {
    entry.file_type().is_char_device() || entry.file_type().is_block_device()
}

pub(crate) fn is_device(file: &Metadata) -> bool {
    file.file_type().is_char_device() || file.file_type().is_block_device()
}
