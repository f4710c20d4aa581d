//! This module resolves paths in the root directory that the driver is installed in. These paths
//! are absolute, as the driver sees them.

use std::fs;
use std::path::{Component, Path, PathBuf};

use devplug_sdk::{AbsolutePath, Setup, Value};

/// This is the kernel's own limit on the symbolic links in one path.
const MAX_LINKS: u32 = 40;

#[derive(Debug, Clone)]
pub(crate) struct Root {
    /// The path at which this process sees the root.
    pub(crate) local_dir: PathBuf,
    /// The path of the root on the host.
    pub(crate) host: PathBuf,
}

impl Root {
    pub(crate) fn new(setup: &Setup) -> Self {
        let path = |name: &str| setup.options.get(name).and_then(Value::as_str).map(PathBuf::from);
        let (local_dir, host) = (path("driver_root"), path("host_driver_root"));
        let host = host.or(local_dir.clone()).unwrap_or_else(|| "/".into());
        Self { local_dir: local_dir.unwrap_or_else(|| setup.host_root.clone()), host }
    }

    /// Returns whether the driver's root is this process's own root.
    pub(crate) fn is_own(&self) -> bool {
        self.local_dir == Path::new("/")
    }

    /// Returns where this process can open `path`.
    pub(crate) fn local(&self, path: impl AsRef<Path>) -> PathBuf {
        join_below(&self.local_dir, path.as_ref())
    }

    /// Returns where the host has `path`.
    pub(crate) fn on_host(&self, path: &Path) -> Option<AbsolutePath> {
        join_below(&self.host, path).to_str()?.parse().ok()
    }

    /// Returns the file that `path` leads to, if it exists. The kernel would follow an absolute
    /// symbolic link, such as one of Debian's alternatives, out of the root.
    pub(crate) fn resolve(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        self.walk("/".into(), path.as_ref(), &mut 0)
    }

    /// Returns the sorted names in a directory.
    pub(crate) fn names(&self, dir: impl AsRef<Path>) -> Vec<String> {
        let entries = self.resolve(dir).and_then(|dir| fs::read_dir(self.local(dir)).ok());
        let names = entries.into_iter().flatten().flatten();
        let mut names: Vec<String> =
            names.filter_map(|e| e.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// Follows links within the root. `openat2` can do that too, but only from Linux 5.6, and it
    /// returns a descriptor where a mount needs the path.
    fn walk(&self, mut at: PathBuf, path: &Path, links: &mut u32) -> Option<PathBuf> {
        for part in path.components() {
            match part {
                Component::RootDir => at = "/".into(),
                Component::ParentDir => drop(at.pop()),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => match fs::read_link(self.local(at.join(name))) {
                    Ok(target) if *links < MAX_LINKS => {
                        *links += 1;
                        at = self.walk(at, &target, links)?;
                    }
                    Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => at.push(name),
                    _ => return None,
                },
            }
        }
        Some(at)
    }
}

pub(crate) fn join_below(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// Returns the directory in which Debian and its derivatives keep this architecture's libraries.
pub(crate) fn multiarch_dir() -> String {
    let arch = std::env::consts::ARCH;
    format!("/usr/lib/{}-linux-gnu", if arch == "powerpc64" { "powerpc64le" } else { arch })
}
