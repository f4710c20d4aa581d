//! This module reads the attributes and symbolic links of one sysfs directory.

use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::{fs, io};

use devplug_sdk::text::natural_key;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, readlinkat};
use nix::sys::stat::{FileStat, Mode, fstatat};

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
#[derive(Debug, Clone)]
pub struct Dir {
    path: PathBuf,
    /// If the directory is open, the kernel need not look up its path for each read.
    open: Option<Arc<OwnedFd>>,
}

/// An attribute whose read can wait on a lock or on firmware. It does not equal the same attribute
/// of a later device at the same path.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockingFile {
    dir: PathBuf,
    name: &'static str,
    inode: u64,
}

impl BlockingFile {
    /// Reads the attribute. This can block, so call it through a
    /// [`BackgroundReader`](crate::BackgroundReader).
    pub fn read(&self) -> Result<Option<String>> {
        Dir::new(self.dir.clone()).optional(self.name)
    }
}

impl Dir {
    /// Returns the directory at `path`.
    pub fn new(path: PathBuf) -> Self {
        Self { path, open: None }
    }

    /// Returns the same directory, for many reads in a row. It keeps a file descriptor, and does not
    /// follow its path to a later directory.
    pub fn opened(&self) -> Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let open = self.at("", |dir, path| Ok(openat(dir, path, flags, Mode::empty())?))?;
        Ok(Self { path: self.path.clone(), open: Some(open.into()) })
    }

    /// Returns the path of the directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the last part of the path, which is the kernel's name for a device.
    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// Returns the inode, or 0 if the directory is gone. The inode distinguishes the directory from
    /// a later one of the same name, after a replug or a reboot.
    pub fn inode(&self) -> u64 {
        self.status("").map_or(0, |dir| dir.st_ino)
    }

    /// Returns the directory at a path below this one.
    #[must_use]
    pub fn join(&self, name: &str) -> Self {
        Self::new(self.path.join(name))
    }

    /// Returns the directory that this one is in.
    #[must_use]
    pub fn parent(&self) -> Self {
        Self::new(self.path.with_file_name("").components().collect())
    }

    /// Returns whether the directory has this entry.
    pub fn has(&self, name: &str) -> bool {
        self.status(name).is_some()
    }

    /// Returns the status of an entry, without following it if it is a symbolic link. The empty name
    /// stands for the directory.
    pub(crate) fn status(&self, name: &str) -> Option<FileStat> {
        self.call(name, |dir, path| fstatat(dir, path, AtFlags::AT_SYMLINK_NOFOLLOW)).ok()
    }

    pub(crate) fn blocking_file(&self, name: &'static str) -> Option<BlockingFile> {
        let inode = self.status(name)?.st_ino;
        Some(BlockingFile { dir: self.path.clone(), name, inode })
    }

    pub(crate) fn resolved(&self) -> Result<Self> {
        let failure = |source| Error { path: self.path.clone(), source };
        fs::canonicalize(&self.path).map(Self::new).map_err(failure)
    }

    /// Reads an attribute that must exist, without its newline. Bytes that are not UTF-8 are
    /// replaced.
    pub fn read(&self, name: &str) -> Result<String> {
        self.at(name, |dir, path| {
            // An attribute arrives whole in the first read, so this saves two of the five system
            // calls of `fs::read`.
            let file = openat(dir, path, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
            let (mut file, mut page) = (fs::File::from(file), [0; 4096]);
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
        if_present(self.at(name, |dir, path| Ok(readlinkat(dir, path)?.into())))
    }

    /// Returns the last part of a symbolic link's target, such as the name behind `driver`.
    pub fn link_name(&self, name: &str) -> Result<Option<String>> {
        Ok(self.link(name)?.map(|target| Self::new(target).name().to_owned()))
    }

    /// Returns the names in a subdirectory in natural order, or none if it is absent.
    pub fn entries(&self, name: &str) -> Result<Vec<String>> {
        let mut names = self.unsorted_entries(name)?;
        names.sort_by_cached_key(|name| natural_key(name));
        Ok(names)
    }

    pub(crate) fn unsorted_entries(&self, name: &str) -> Result<Vec<String>> {
        let list = |dir: BorrowedFd, path: &Path| {
            let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
            let entries = nix::dir::Dir::openat(dir, path, flags, Mode::empty())?.into_iter();
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        };
        let mut names: Vec<String> = if_present(self.at(name, list))?.unwrap_or_default();
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    pub(crate) fn malformed(&self, name: &str, text: &str) -> Error {
        self.invalid(name, &format!("unexpected {text:?}"))
    }

    pub(crate) fn invalid(&self, name: &str, reason: &str) -> Error {
        let source = io::Error::new(io::ErrorKind::InvalidData, reason);
        Error { path: self.path.join(name), source }
    }

    fn at<T>(
        &self,
        name: &str,
        read: impl FnOnce(BorrowedFd, &Path) -> io::Result<T>,
    ) -> Result<T> {
        self.call(name, read).map_err(|source| Error { path: self.path.join(name), source })
    }

    /// Passes the entry `name` to a system call such as `openat`.
    fn call<T>(&self, name: &str, call: impl FnOnce(BorrowedFd, &Path) -> T) -> T {
        match &self.open {
            Some(open) => call(open.as_fd(), Path::new(if name.is_empty() { "." } else { name })),
            None => call(AT_FDCWD, &self.path.join(name)),
        }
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
