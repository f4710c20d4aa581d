//! This module looks up the host's paths, which a daemon in a container sees under other roots.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;

/// The kernel follows as many symbolic links in one path.
const MAX_LINKS: usize = 40;

/// The places at which this process sees the host's files.
#[derive(Debug, Clone)]
pub struct HostPaths {
    /// The host's `/dev`.
    pub dev_root: PathBuf,
    /// The host's `/`.
    pub host_root: PathBuf,
}

impl HostPaths {
    /// Returns the path at which this process sees the host's `path`.
    pub fn local(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("/dev") {
            Ok(rest) => self.dev_root.join(rest),
            Err(_) => self.host_root.join(path.strip_prefix("/").unwrap_or(path)),
        }
    }

    /// Follows the symbolic links in `path` as the host would, and returns the host's path that
    /// they lead to. The kernel would look up a link's
    /// absolute target in this process's own root.
    pub fn resolve(&self, path: &Path) -> io::Result<(PathBuf, Metadata)> {
        self.resolve_visiting(path, |_| {})
    }

    /// Works like [`resolve`](Self::resolve), and calls `visit` with the host's path of each
    /// directory in which it looks up a name.
    pub fn resolve_visiting(
        &self,
        path: &Path,
        mut visit: impl FnMut(&Path),
    ) -> io::Result<(PathBuf, Metadata)> {
        let (mut resolved, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
        loop {
            let mut components = rest.components();
            match components.next() {
                None => return Ok((resolved.clone(), fs::metadata(self.local(&resolved))?)),
                Some(Component::CurDir) => {}
                Some(Component::ParentDir) => drop(resolved.pop()),
                Some(component) => resolved.push(component),
            }
            rest = components.as_path().to_owned();
            resolved.parent().inspect(|dir| visit(dir));
            let target = match fs::read_link(self.local(&resolved)) {
                // The host's root need not be mounted for a path in `/dev`.
                Err(error)
                    if error.kind() == io::ErrorKind::NotFound && resolved.parent().is_some() =>
                {
                    return Err(error);
                }
                other => other,
            };
            if let Ok(target) = target {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::ELOOP.into());
                }
                resolved.pop();
                let in_dev =
                    target.strip_prefix(&self.dev_root).map(|at| Path::new("/dev").join(at));
                rest = in_dev.unwrap_or(target).join(rest);
            }
        }
    }
}
