//! Several checks ask whether the daemon could write a directory.

use std::io;
use std::path::Path;

use nix::unistd::{AccessFlags, access};

/// Checks that this process may create files in `dir`, or may create `dir` if it is missing.
pub(super) fn may_write(dir: &Path) -> io::Result<()> {
    let existing = dir.ancestors().find(|dir| dir.exists()).unwrap_or(".".as_ref());
    if !existing.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    Ok(access(existing, AccessFlags::W_OK)?)
}
