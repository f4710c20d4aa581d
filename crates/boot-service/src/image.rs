//! This module copies the files of the running container's image.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use devplug_node::mount_points;
use walkdir::{DirEntry, WalkDir};

use crate::error::Error;

/// The chart mounts vendors' libraries here. They are the only mount that belongs to the image.
const LIBRARIES: &str = "/opt/devplugd";
const MAX_BYTES: u64 = 1 << 30;

/// The files, directories and symbolic links of an image, by their relative paths.
pub(crate) struct Image {
    root: PathBuf,
    entries: BTreeMap<PathBuf, Metadata>,
}

impl Image {
    /// Lists the image at `root`. Whatever is mounted in it is left out, such as the pod's token.
    pub(crate) fn list(root: &Path) -> Result<Self, Error> {
        let mounted = mount_points();
        let is_own = |entry: &DirEntry| {
            let path = entry.path();
            path == root || path == LIBRARIES || !mounted.iter().any(|point| point == path)
        };
        let (mut entries, mut bytes) = (BTreeMap::new(), 0);
        for entry in WalkDir::new(root).into_iter().filter_entry(is_own) {
            let entry = entry.map_err(|error| Error(format!("cannot read the image: {error}")))?;
            let metadata =
                entry.path().symlink_metadata().map_err(Error::at("read", entry.path()))?;
            bytes += metadata.len();
            if bytes > MAX_BYTES {
                return Err(Error(format!("the image has over {} GiB", MAX_BYTES >> 30)));
            }
            let is_plain = metadata.is_file() || metadata.is_dir() || metadata.is_symlink();
            let relative = entry.path().strip_prefix(root).ok().filter(|_| is_plain);
            entries.extend(relative.map(|path| (path.to_owned(), metadata)));
        }
        Ok(Self { root: root.to_owned(), entries })
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns whether `dir` has each of the image's files as it is.
    pub(crate) fn is_in(&self, dir: &Path) -> bool {
        self.entries.iter().all(|(path, metadata)| {
            let (ours, theirs) = (self.root.join(path), dir.join(path));
            match metadata.is_file() {
                true => have_same_contents(&ours, &theirs).unwrap_or(false),
                false if metadata.is_dir() => theirs.is_dir(),
                false => fs::read_link(ours).ok() == fs::read_link(theirs).ok(),
            }
        })
    }

    /// Copies the image into `dir`, so that the copy survives a power cut.
    pub(crate) fn copy_to(&self, dir: &Path) -> Result<(), Error> {
        for (path, metadata) in &self.entries {
            let (from, to) = (self.root.join(path), dir.join(path));
            let copied = match metadata.is_file() {
                true => fs::copy(&from, &to).map(drop),
                false if metadata.is_dir() => {
                    DirBuilder::new().recursive(true).mode(0o755).create(&to)
                }
                false => fs::read_link(&from).and_then(|target| symlink(target, &to)),
            };
            copied.map_err(Error::at(&format!("copy {} to", from.display()), &to))?;
        }
        for (path, _) in self.entries.iter().filter(|(_, metadata)| !metadata.is_symlink()) {
            let path = dir.join(path);
            File::open(&path)
                .and_then(|file| file.sync_all())
                .map_err(Error::at("write", &path))?;
        }
        Ok(())
    }
}

/// A vendor's library can be larger than the pod's memory, so the files are compared in parts.
fn have_same_contents(one: &Path, other: &Path) -> io::Result<bool> {
    let (mut one, mut other) =
        (BufReader::with_capacity(1 << 16, File::open(one)?), File::open(other)?);
    let mut theirs: Vec<u8> = Vec::new();
    loop {
        let ours = one.fill_buf()?;
        if ours.is_empty() {
            return Ok(other.read(&mut [0])? == 0);
        }
        theirs.resize(ours.len(), 0);
        other.read_exact(&mut theirs)?;
        if ours != theirs {
            return Ok(false);
        }
        one.consume(theirs.len());
    }
}
