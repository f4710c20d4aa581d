//! Replaces files so that no reader sees half of one.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::SystemTime;

use tempfile::Builder;

/// Makes `path` hold `contents` also after a power cut, and makes its directory if need be.
pub(crate) fn write_durably(path: &Path, contents: &[u8], modified: SystemTime) -> io::Result<()> {
    // A name lasts only once the directory that has it is synced, and that goes for a new directory.
    let existing = path.ancestors().skip(1).position(Path::exists).unwrap_or(0);
    replace(path, contents, 0o644, |file| {
        file.set_modified(modified).and_then(|()| file.sync_all())
    })?;
    let mut dirs = path.ancestors().skip(1).take(existing + 1).filter(|dir| *dir != Path::new(""));
    dirs.try_for_each(|dir| File::open(dir)?.sync_all())
}

/// Writes a file that others only read, unless it is equal. It need not reach the disk: each start
/// writes it.
pub(crate) fn publish(path: &Path, contents: &[u8]) -> io::Result<()> {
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
    let mut file = Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(parent(path)?)
        .map_err(without_temporary_name)?;
    file.write_all(contents).map_err(without_temporary_name)?;
    finish(file.as_file())?;
    file.persist(path)?;
    Ok(())
}

/// Replaces a JSON file within the blocks that it has, which a full disk allows. That is one write
/// but not atomic, so it is for when replacing has failed.
pub(crate) fn overwrite(path: &Path, json: &[u8]) -> io::Result<File> {
    let about = fs::metadata(path)?;
    let length = usize::try_from(about.len()).ok().filter(|length| *length >= json.len());
    let mut padded = json.to_vec();
    padded.resize(length.ok_or(io::ErrorKind::StorageFull)?, b'\n');
    // Without its capabilities, not even root may write a read-only file.
    fs::set_permissions(path, Permissions::from_mode(0o644))?;
    let file = File::options().write(true).open(path);
    fs::set_permissions(path, about.permissions())?;
    let mut file = file?;
    file.write_all(&padded)?;
    Ok(file)
}

pub(crate) fn link_atomically(path: &Path, target: &Path) -> io::Result<()> {
    let link = Builder::new().make_in(parent(path)?, |temporary| symlink(target, temporary));
    link.map_err(without_temporary_name)?.persist(path)?;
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
