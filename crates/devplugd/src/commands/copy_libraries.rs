//! `devplugd copy-libraries`. The image has no `cp`, and so neither has a vendor's.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::Path;

use tracing::{error, info, warn};

use crate::Exit;

pub fn copy_libraries(from: &Path, to: &Path) -> Exit {
    let overlap = |(from, to): (&Path, &Path)| to.starts_with(from) || from.starts_with(to);
    let [source, target] =
        [from, to].map(|dir| dir.canonicalize().or_else(|_| std::path::absolute(dir)));
    if source.as_deref().ok().zip(target.as_deref().ok()).is_some_and(overlap) {
        error!(from = from.to_str(), to = to.to_str(), "one directory is inside the other");
        return Exit::BadUsage;
    }
    copy_dir(from, to).map_or(Exit::Failed, |()| Exit::Fine)
}

/// Logs its own error, with the place.
fn copy_dir(from: &Path, to: &Path) -> Result<(), ()> {
    let log = |from: &Path, to: &Path, error: io::Error| {
        error!(from = from.to_str(), to = to.to_str(), %error, "cannot copy");
    };
    let entries = fs::read_dir(from).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let made = |entries| DirBuilder::new().recursive(true).mode(0o755).create(to).map(|()| entries);
    for entry in entries.and_then(made).map_err(|error| log(from, to, error))? {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() && !from.is_symlink() {
            copy_dir(&from, &to)?;
        } else {
            copy_file(&from, &to).map_err(|error| log(&from, &to, error))?;
            info!(file = from.to_str(), "copied");
        }
    }
    Ok(())
}

/// An init container may run twice, so what is there already is replaced.
fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    if to.symlink_metadata().is_ok() {
        if fs::read(from).ok() != fs::read(to).ok() {
            warn!(file = from.to_str(), "replacing another image's file of this name");
        }
        fs::remove_file(to)?;
    }
    if from.is_symlink() {
        return symlink(fs::read_link(from)?, to);
    }
    fs::copy(from, to)?;
    // The daemon refuses a library that others may write.
    fs::set_permissions(
        to,
        PermissionsExt::from_mode(from.metadata()?.permissions().mode() & 0o755),
    )
}
