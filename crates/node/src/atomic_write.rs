//! This module replaces files so that no reader sees half of one.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::SystemTime;

use tempfile::Builder;

/// Writes a file so that it survives a power cut, and creates its directory if need be.
pub fn write_durably(path: &Path, contents: &[u8], modified: SystemTime) -> io::Result<()> {
    // A file's name is durable only once its directory is synced. The same goes for the name of
    // each directory that has to be created.
    let existing = path.ancestors().skip(1).position(Path::exists).unwrap_or(0);
    replace(path, contents, 0o644, |file| {
        file.set_modified(modified).and_then(|()| file.sync_all())
    })?;
    let mut dirs = path.ancestors().skip(1).take(existing + 1).filter(|dir| *dir != Path::new(""));
    dirs.try_for_each(|dir| File::open(dir)?.sync_all())
}

/// Writes a read-only file for other programs, unless it already has these contents. The file need
/// not reach the disk, because each start of the daemon writes it.
pub fn publish(path: &Path, contents: &[u8]) -> io::Result<()> {
    match fs::read(path).is_ok_and(|old| old == contents) {
        true => Ok(()),
        false => replace(path, contents, 0o444, |_| Ok(())),
    }
}

fn replace(
    path: &Path,
    contents: &[u8],
    mode: u32,
    finish: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    let create =
        |dir: &Path| Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(dir);
    let mut file = in_parent(path, create)?;
    file.write_all(contents).map_err(without_temporary_name)?;
    finish(file.as_file())?;
    file.persist(path)?;
    Ok(())
}

/// Overwrites a JSON file within the blocks that it already has, which works on a full disk. The
/// single write is not atomic, so this is only for when an atomic replacement has failed.
pub fn overwrite(path: &Path, json: &[u8]) -> io::Result<File> {
    let metadata = fs::metadata(path)?;
    let length = usize::try_from(metadata.len()).ok().filter(|length| *length >= json.len());
    let mut padded = json.to_vec();
    padded.resize(length.ok_or(io::ErrorKind::StorageFull)?, b'\n');
    // Without its capabilities, not even root may write a read-only file.
    fs::set_permissions(path, Permissions::from_mode(0o644))?;
    let file = File::options().write(true).open(path);
    fs::set_permissions(path, metadata.permissions())?;
    let mut file = file?;
    file.write_all(&padded)?;
    Ok(file)
}

/// Creates or replaces the symbolic link at `path`.
pub fn link_atomically(path: &Path, target: &Path) -> io::Result<()> {
    let create = |dir: &Path| Builder::new().make_in(dir, |temporary| symlink(target, temporary));
    in_parent(path, create)?.persist(path)?;
    Ok(())
}

/// Creates a temporary file in the directory of `path`, and that directory if need be.
fn in_parent<T>(path: &Path, create: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    let parent = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create(parent).or_else(|_| {
        fs::create_dir_all(parent)?;
        create(parent).map_err(without_temporary_name)
    })
}

/// Drops the temporary file's name from an error. The random name would make one lasting failure
/// look like a new one at each attempt.
fn without_temporary_name(error: io::Error) -> io::Error {
    error.kind().into()
}
