//! This module refuses a library that another user could change, since its code runs as the daemon
//! does.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::unistd::{Group, User, geteuid};

/// This is the kernel's own limit on the symbolic links in one path.
const MAX_LINKS: u32 = 40;

/// Returns the file that `path` leads to, if only root and this user can change that file or any
/// step on the way. The caller puts the path in front of an error's text.
pub(crate) fn resolve(path: &Path) -> Result<PathBuf, String> {
    if !path.is_absolute() {
        return Err("is not an absolute path".to_owned());
    }
    let file = walk(PathBuf::new(), path, &mut 0)?;
    if file.is_file() { Ok(file) } else { Err("is not a regular file".to_owned()) }
}

/// Checks every step while it follows links. `fs::canonicalize` would not show the steps.
fn walk(mut at: PathBuf, path: &Path, links: &mut u32) -> Result<PathBuf, String> {
    let unreadable = |error: std::io::Error| match error.kind() {
        ErrorKind::NotFound => "does not exist".to_owned(),
        _ => format!("cannot be read: {error}"),
    };
    for part in path.components() {
        match part {
            Component::ParentDir => drop(at.pop()),
            Component::CurDir => {}
            step => at.push(step),
        }
        let entry = at.symlink_metadata().map_err(unreadable)?;
        check(&at, &entry)
            .map_err(|why| format!("is refused, because others may change it: {why}"))?;
        if entry.is_symlink() {
            *links += 1;
            if *links > MAX_LINKS {
                return Err("is a loop of links".to_owned());
            }
            let target = fs::read_link(&at).map_err(unreadable)?;
            at.pop();
            at = walk(at, &target, links)?;
        }
    }
    Ok(at)
}

fn check(path: &Path, entry: &Metadata) -> Result<(), String> {
    let (path, mode) = (path.display(), entry.mode());
    if entry.uid() != 0 && entry.uid() != geteuid().as_raw() {
        return Err(format!("{path} belongs to user {}; give it to root", entry.uid()));
    }
    // In a sticky directory other users can add entries, which they then own, but cannot replace
    // any.
    let is_mode_irrelevant = entry.is_symlink() || (entry.is_dir() && mode & 0o1000 != 0);
    if !is_mode_irrelevant && (mode & 0o002 != 0 || (mode & 0o020 != 0 && !is_private(entry.gid())))
    {
        return Err(format!("{path} has mode {:o}; run `chmod go-w` on it", mode & 0o7777));
    }
    Ok(())
}

/// Returns whether `group` contains only this user. Many systems give each user such a group, and a
/// umask that lets it write. Root's group does not count, because containers' users are often in
/// it.
fn is_private(group: u32) -> bool {
    let (user, group) = (User::from_uid(geteuid()), Group::from_gid(group.into()));
    matches!((user, group), (Ok(Some(user)), Ok(Some(group)))
        if !user.uid.is_root() && group.name == user.name && group.mem.iter().all(|m| *m == user.name))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, chown, symlink};

    use super::*;

    #[test]
    fn every_step_counts_on_both_sides_of_a_link() {
        let temp = tempfile::tempdir_in("/tmp").unwrap();
        let at = |name: &str| temp.path().canonicalize().unwrap().join(name);
        let chmod = |name, mode| fs::set_permissions(at(name), PermissionsExt::from_mode(mode));
        ["real", "links"].iter().for_each(|dir| fs::create_dir(at(dir)).unwrap());
        fs::write(at("real/lib.so"), "").unwrap();
        symlink("../real/lib.so", at("links/lib.so")).unwrap();
        symlink("loop", at("loop")).unwrap();
        let steps = [".", "links", "real", "real/lib.so"];
        steps.iter().for_each(|name| chmod(name, 0o755).unwrap());
        let outcome = || resolve(&at("links/lib.so"));

        for name in steps {
            chmod(name, 0o757).unwrap();
            assert!(outcome().unwrap_err().contains("has mode 757"), "{name}");
            chmod(name, 0o1757).unwrap();
            assert_eq!(outcome().is_ok(), name != "real/lib.so", "{name}");
            chmod(name, 0o755).unwrap();
        }
        assert_eq!(outcome(), Ok(at("real/lib.so")));
        for (name, error) in [("loop", "loop"), ("real", "regular"), ("none", "not exist")] {
            assert!(resolve(&at(name)).unwrap_err().contains(error), "{name}");
        }
        if geteuid().is_root() {
            chmod("real", 0o775).unwrap();
            assert!(outcome().unwrap_err().contains("has mode 775"));
            chown(at("links"), Some(1234), None).unwrap();
            assert!(outcome().unwrap_err().contains("belongs to user 1234"));
        }
    }
}
