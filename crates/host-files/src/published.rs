//! This module records what a backend has published, since neither a resource's name nor a file for
//! another program shows which instance it is from. All of its functions block.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::directory::entries;
use devplug_node::FileVersion;
use devplug_node::Layout;
use devplug_node::atomic_write;
use devplug_node::state::{Stored, file};

const EXTENSION: &str = "published";

/// What one backend has published on the node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// The names of the backend's device plugin resources.
    pub resources: BTreeSet<String>,
    /// The host path of each file for other programs, with the time at which it was written.
    pub(crate) files: BTreeMap<String, SystemTime>,
}

impl Stored for Published {
    const VERSION: u32 = 1;
    const NAME: &str = "the record of what a backend has published";
}

impl Published {
    /// Returns the record of each backend of an instance.
    pub fn read_all(layout: &Layout) -> Vec<Self> {
        let is_record = |path: &PathBuf| path.extension().is_some_and(|one| one == EXTENSION);
        entries(&layout.instance_dir()).filter(is_record).flat_map(|path| read(&path)).collect()
    }

    /// Returns the record of one backend.
    pub(crate) fn read(layout: &Layout, backend: &str) -> Option<Self> {
        read(&path(layout, backend))
    }

    /// Returns the files that no other program has written since.
    pub fn files(&self, layout: &Layout) -> impl Iterator<Item = PathBuf> {
        let all = self.files.iter().map(|(path, written)| (layout.host_file(path), *written));
        all.filter(|(path, written)| modified(path) == Some(*written)).map(|(path, _)| path)
    }
}

/// The writer of one backend's record.
#[derive(Debug, Default)]
pub(crate) struct Recorder {
    /// What was last written, and the version that this gave the file.
    last: Option<(Published, FileVersion)>,
}

impl Recorder {
    /// Returns whether the record is there, and has been written for `current`. This only asks for
    /// the status of a file in the plugin directory.
    pub(crate) fn is_current(&self, layout: &Layout, backend: &str, current: &Published) -> bool {
        self.last.as_ref().is_some_and(|(last, version)| {
            last == current && FileVersion::of(&path(layout, backend)) == Some(*version)
        })
    }

    /// Writes the record. A write that fails is tried again by the next check.
    pub(crate) fn write(&mut self, layout: &Layout, backend: &str, current: Published) {
        // Only the kubelet may create the plugin directory.
        if !layout.plugin_dir.is_dir() {
            return;
        }
        let path = path(layout, backend);
        // The files of devices that went away while no daemon ran are still this instance's.
        let mut all = read(&path).unwrap_or_default();
        all.files.retain(|file, written| modified(&layout.host_file(file)) == Some(*written));
        all.files.extend(current.files.clone());
        all.resources.clone_from(&current.resources);
        let is_written =
            file::encode(&all).is_ok_and(|bytes| atomic_write::publish(&path, &bytes).is_ok());
        self.last = FileVersion::of(&path).filter(|_| is_written).map(|version| (current, version));
    }
}

fn path(layout: &Layout, backend: &str) -> PathBuf {
    layout.instance_path(&format!("{backend}.{EXTENSION}"))
}

fn read(path: &Path) -> Option<Published> {
    file::decode(&fs::read(path).ok()?).ok()
}

pub(crate) fn modified(path: &Path) -> Option<SystemTime> {
    fs::symlink_metadata(path).and_then(|file| file.modified()).ok()
}
