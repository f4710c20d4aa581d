//! These types tell whether a path still leads to the same file, and whether that file has changed.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

/// This ID tells a file from a later one of the same name. An inode number alone cannot, because it
/// is reused at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileId {
    device: u64,
    inode: u64,
    created: Option<SystemTime>,
}

impl FileId {
    /// Returns the ID of the file at `path`, or `None` if there is no such file.
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().map(Self::from)
    }

    /// Returns the device and inode numbers. They suffice for a file that is open, whose number
    /// cannot be reused.
    pub fn inode(self) -> (u64, u64) {
        (self.device, self.inode)
    }
}

impl From<Metadata> for FileId {
    /// `touch` changes every timestamp but the birth time, which only old kernels and file systems
    /// lack.
    fn from(file: Metadata) -> Self {
        Self {
            device: file.dev(),
            inode: file.ino(),
            created: file.created().or(file.modified()).ok(),
        }
    }
}

/// A file's version changes whenever the file is written or replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileVersion {
    id: FileId,
    length: u64,
    changed: (i64, i64),
}

impl FileVersion {
    /// Returns the version of the file at `path`, or `None` if there is no such file.
    pub fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(Self {
            length: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
            id: file.into(),
        })
    }

    /// Returns the time of the file's last change, in whole seconds since the epoch.
    pub(crate) fn change_time(self) -> i64 {
        self.changed.0
    }
}
