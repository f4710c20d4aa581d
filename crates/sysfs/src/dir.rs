//! This module reads the attributes and symbolic links of one sysfs directory.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fs, io};

use devplug_sdk::text::natural_key;
use nix::errno::Errno;

/// The error of a failed read, with its path.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {source}", path.display())]
pub struct Error {
    path: PathBuf,
    source: io::Error,
}

/// The result of a read.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn errno(&self) -> Option<Errno> {
        self.source.raw_os_error().map(Errno::from_raw)
    }

    /// Returns whether the file does not exist, or its device was removed during the read.
    fn is_gone(&self) -> bool {
        matches!(self.errno(), Some(Errno::ENOENT | Errno::ENODEV | Errno::ENOTDIR))
    }

    /// Returns whether the attribute has no value at present. Drivers report that with these codes,
    /// and so does `readlink` for a file that is not a symbolic link.
    fn is_unset(&self) -> bool {
        matches!(self.errno(), Some(Errno::EINVAL | Errno::ENOTSUP | Errno::ENXIO))
    }
}

impl From<Error> for devplug_sdk::Error {
    fn from(error: Error) -> Self {
        Self::failed(error)
    }
}

/// One directory of sysfs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dir(PathBuf);

/// An attribute whose read can wait on a lock or on firmware. It does not equal the same attribute
/// of a later device at the same path.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockingFile {
    dir: Dir,
    name: &'static str,
    inode: u64,
}

impl BlockingFile {
    /// Reads the attribute. This can block, so call it through a
    /// [`BackgroundReader`](crate::BackgroundReader).
    pub fn read(&self) -> Result<Option<String>> {
        self.dir.optional(self.name)
    }
}

impl Dir {
    /// Returns the directory at `path`.
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// Returns the path of the directory.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Returns the last part of the path, which is the kernel's name for a device.
    pub fn name(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// Returns the inode, or 0 if the directory is gone. The inode distinguishes the directory from
    /// a later one of the same name, after a replug or a reboot.
    pub fn inode(&self) -> u64 {
        self.0.metadata().map_or(0, |dir| std::os::unix::fs::MetadataExt::ino(&dir))
    }

    /// Returns the directory at a path below this one.
    #[must_use]
    pub fn join(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    /// Returns the directory that this one is in.
    #[must_use]
    pub fn parent(&self) -> Self {
        Self(self.0.with_file_name("").components().collect())
    }

    /// Returns whether the directory has this entry.
    pub fn has(&self, name: &str) -> bool {
        self.0.join(name).symlink_metadata().is_ok()
    }

    pub(crate) fn blocking_file(&self, name: &'static str) -> Option<BlockingFile> {
        let inode = self.join(name).inode();
        (inode != 0).then(|| BlockingFile { dir: self.clone(), name, inode })
    }

    pub(crate) fn resolved(&self) -> Result<Self> {
        fs::canonicalize(&self.0).map(Self).map_err(|source| Error { path: self.0.clone(), source })
    }

    /// Reads an attribute that must exist, without its newline. Bytes that are not UTF-8 are
    /// replaced.
    pub fn read(&self, name: &str) -> Result<String> {
        self.at(name, |path| {
            // An attribute arrives whole in the first read, so this saves two of the five system
            // calls of `fs::read`.
            let (mut file, mut page) = (fs::File::open(path)?, [0; 4096]);
            let length = file.read(&mut page)?;
            let mut bytes = page[..length].to_vec();
            if length == page.len() {
                file.read_to_end(&mut bytes)?;
            }
            Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
        })
    }

    /// Reads an attribute that may be absent, unset or empty.
    pub fn optional(&self, name: &str) -> Result<Option<String>> {
        Ok(if_present(self.read(name))?.filter(|text| !text.is_empty()))
    }

    /// Reads an optional attribute that contains a decimal number.
    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: String| text.parse().map_err(|_| self.malformed(name, &text));
        self.optional(name)?.map(parse).transpose()
    }

    /// Reads an attribute that must contain a hex number, with or without `0x`.
    pub fn hex(&self, name: &str) -> Result<u32> {
        let text = self.read(name)?;
        u32::from_str_radix(text.trim_start_matches("0x"), 16)
            .map_err(|_| self.malformed(name, &text))
    }

    pub(crate) fn optional_hex(&self, name: &str) -> Result<Option<u32>> {
        if_present(self.hex(name))
    }

    pub(crate) fn link(&self, name: &str) -> Result<Option<PathBuf>> {
        if_present(self.at(name, |path| fs::read_link(path)))
    }

    /// Returns the last part of a symbolic link's target, such as the name behind `driver`.
    pub fn link_name(&self, name: &str) -> Result<Option<String>> {
        Ok(self.link(name)?.map(|target| Self(target).name().to_owned()))
    }

    /// Returns the names in a subdirectory in natural order, or none if it is absent.
    pub fn entries(&self, name: &str) -> Result<Vec<String>> {
        let list = |path: &Path| -> io::Result<Vec<String>> {
            fs::read_dir(path)?.map(|e| Ok(e?.file_name().to_string_lossy().into_owned())).collect()
        };
        let mut names = if_present(self.at(name, list))?.unwrap_or_default();
        names.sort_by_cached_key(|name| natural_key(name));
        Ok(names)
    }

    pub(crate) fn malformed(&self, name: &str, text: &str) -> Error {
        self.invalid(name, &format!("unexpected {text:?}"))
    }

    pub(crate) fn invalid(&self, name: &str, reason: &str) -> Error {
        let source = io::Error::new(io::ErrorKind::InvalidData, reason);
        Error { path: self.0.join(name), source }
    }

    fn at<T>(&self, name: &str, read: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        let path = self.0.join(name);
        read(&path).map_err(|source| Error { path, source })
    }
}

fn if_present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_gone() || error.is_unset() => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absent_and_empty_attributes_are_no_error_but_garbage_names_its_file() {
        let temp = tempfile::tempdir().unwrap();
        let dir = Dir::new(temp.path().into());
        for (name, text) in [("empty", ""), ("speed", "-1\n"), ("vendor", "0x15b3\n")] {
            fs::write(temp.path().join(name), text).unwrap();
        }
        assert_eq!(dir.number::<i32>("absent").unwrap(), None);
        assert_eq!(dir.number::<i32>("empty").unwrap(), None);
        assert_eq!(dir.number::<i32>("speed").unwrap(), Some(-1));
        assert_eq!(dir.hex("vendor").unwrap(), 0x15b3);
        assert!(dir.hex("absent").unwrap_err().is_gone());
        let error = dir.hex("empty").unwrap_err();
        assert!(!error.is_gone());
        assert_eq!(
            error.to_string(),
            format!("cannot read {}/empty: unexpected \"\"", temp.path().display())
        );
    }
}
