//! Replaces files so that no reader sees half of one.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use tempfile::Builder;

/// Makes `path` hold `contents`, and its directory if need be. An equal file is left untouched.
pub fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    replace(path, contents, 0o644, File::sync_all)
}

/// The same for a file that others only read. It need not reach the disk: each start writes it.
pub(super) fn publish(path: &Path, contents: &[u8]) -> io::Result<()> {
    replace(path, contents, 0o444, |_| Ok(()))
}

fn replace(
    path: &Path,
    contents: &[u8],
    mode: u32,
    flush: fn(&File) -> io::Result<()>,
) -> io::Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    let mut file = Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(parent(path)?)
        .map_err(without_temporary_name)?;
    file.write_all(contents).map_err(without_temporary_name)?;
    flush(file.as_file())?;
    file.persist(path)?;
    Ok(())
}

pub(super) fn link_atomically(path: &Path, target: &Path) -> io::Result<()> {
    if fs::read_link(path).is_ok_and(|old| old == target) {
        return Ok(());
    }
    let link = Builder::new().make_in(parent(path)?, |temporary| symlink(target, temporary))?;
    link.persist(path)?;
    Ok(())
}

fn parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(parent)?;
    Ok(parent)
}

/// The random name would make one lasting failure look like a new one at each attempt.
fn without_temporary_name(error: io::Error) -> io::Error {
    error.kind().into()
}
