//! `devplugd copy-libraries` copies a directory. It exists because devplugd's image has no `cp`,
//! and neither has a vendor's image that is built on it.

use std::error::Error;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::Path;

use tracing::{error, info, warn};
use walkdir::WalkDir;

use super::exit::Exit;

pub fn copy_libraries(from: &Path, to: &Path) -> Exit {
    let overlap = |(from, to): (&Path, &Path)| to.starts_with(from) || from.starts_with(to);
    let [source, target] =
        [from, to].map(|dir| dir.canonicalize().or_else(|_| std::path::absolute(dir)));
    if source.as_deref().ok().zip(target.as_deref().ok()).is_some_and(overlap) {
        error!(from = from.to_str(), to = to.to_str(), "one directory is inside the other");
        return Exit::BadUsage;
    }
    match copy_dir(from, to) {
        Ok(()) => Exit::Success,
        Err(error) => {
            error!(
                from = from.to_str(),
                to = to.to_str(),
                error = error.to_string(),
                "cannot copy"
            );
            Exit::Failed
        }
    }
}

/// The error names the file.
fn copy_dir(from: &Path, to: &Path) -> Result<(), Box<dyn Error>> {
    // The trailing slash makes it an error if the source is not a directory.
    for entry in WalkDir::new(from.join("")) {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.path().strip_prefix(from)?));
        let copied = match entry.file_type().is_dir() {
            true => DirBuilder::new().recursive(true).mode(0o755).create(&target),
            false => {
                copy_file(source, &target).inspect(|()| info!(file = source.to_str(), "copied"))
            }
        };
        copied.map_err(|error| format!("{}: {error}", target.display()))?;
    }
    Ok(())
}

/// Copies one file. An init container may run twice, so an existing file is replaced.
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
