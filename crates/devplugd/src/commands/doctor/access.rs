//! Several checks ask whether the daemon could write a directory.

/// Whether this process may make files in `dir`, or make `dir`.
pub(super) fn may_write(dir: &std::path::Path) -> std::io::Result<()> {
    let existing = dir.ancestors().find(|dir| dir.exists()).unwrap_or(".".as_ref());
    if !existing.is_dir() {
        return Err(std::io::ErrorKind::NotADirectory.into());
    }
    Ok(nix::unistd::access(existing, nix::unistd::AccessFlags::W_OK)?)
}
