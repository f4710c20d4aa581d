//! These types tell whether a path still leads to the same file, and whether that file has changed.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

/// This tells a file from a later one of the same name. Inode numbers alone are reused at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileId {
    device: u64,
    inode: u64,
    born: Option<SystemTime>,
}

impl FileId {
    /// Returns `None` if there is no such file.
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
    /// `touch` changes every time but the birth time, which only old kernels and file systems lack.
    fn from(file: Metadata) -> Self {
        Self {
            device: file.dev(),
            inode: file.ino(),
            born: file.created().or(file.modified()).ok(),
        }
    }
}

/// This changes whenever a file is written or replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileVersion {
    id: FileId,
    length: u64,
    changed: (i64, i64),
}

impl FileVersion {
    /// Returns `None` if there is no such file.
    pub fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(Self {
            length: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
            id: file.into(),
        })
    }
}
