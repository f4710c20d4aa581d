//! This module finds the root directory that the driver is installed in, and resolves paths in it.
//! These paths are absolute, as the driver sees them.

use std::path::{Path, PathBuf};
use std::{fs, io};

use devplug_sdk::{AbsolutePath, Setup, Value};
use devplug_sysfs::{HostPaths, VisitedPaths};

/// The GPU operator's driver container mounts its root here, unless it is told otherwise.
const OPERATOR_ROOT: &str = "/run/nvidia/driver";
/// From release 24.6, the operator's validator says here where it has found the driver.
const OPERATOR_FINDINGS: &str = "/run/nvidia/validations/driver-ready";

#[derive(Debug, Clone)]
pub(crate) struct Root {
    /// The path at which this process sees the root.
    pub(crate) local_dir: PathBuf,
    /// The path of the root on the host.
    pub(crate) host: PathBuf,
    /// If this is set, it collects the directories that lookups depend on.
    pub(crate) visited: Option<VisitedPaths>,
}

impl Root {
    /// Returns the host's own root.
    pub(crate) fn of_host(setup: &Setup) -> Self {
        Self { local_dir: setup.host_root.clone(), host: "/".into(), visited: None }
    }

    /// Returns the root that the config names, or else the host's.
    pub(crate) fn configured(setup: &Setup) -> Self {
        let local_dir = path_option(setup, "driver_root");
        let host = path_option(setup, "host_driver_root").or(local_dir.clone());
        Self {
            local_dir: local_dir.unwrap_or_else(|| setup.host_root.clone()),
            host: host.unwrap_or_else(|| "/".into()),
            visited: None,
        }
    }

    /// Returns the roots in which to look for the driver, with the likeliest first.
    pub(crate) fn candidates(setup: &Setup) -> Vec<Self> {
        if is_configured(setup) {
            return vec![Self::configured(setup)];
        }
        let host = Self::of_host(setup);
        let paths = operator_finding(setup, "NVIDIA_DRIVER_ROOT").into_iter();
        let mut roots: Vec<Self> = Vec::new();
        for path in paths.chain(["/".into(), OPERATOR_ROOT.into()]) {
            let is_new = roots.iter().all(|root| root.host != path);
            let local_dir = host.resolve(&path).filter(|_| is_new).map(|dir| host.local(dir));
            roots.extend(local_dir.map(|local_dir| Self { local_dir, host: path, visited: None }));
        }
        roots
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
        let paths = HostPaths { dev_root: self.local("/dev"), host_root: self.local_dir.clone() };
        let (found, file) =
            self.found(paths.resolve_visiting(path.as_ref(), |dir| self.visit(dir)))?;
        // The caller may list the directory, or look into it by itself.
        if file.is_dir() {
            self.visit(&found);
        }
        Some(found)
    }

    /// Records that the result of a search depends on the resolved `path`.
    pub(crate) fn visit(&self, path: &Path) {
        self.visited.iter().for_each(|visited| visited.insert(self.local(path)));
    }

    /// Returns the value of a lookup, and records its error if it has failed.
    pub(crate) fn found<T>(&self, result: io::Result<T>) -> Option<T> {
        result.inspect_err(|error| self.visited.iter().for_each(|all| all.record_error(error))).ok()
    }

    /// Returns the contents of a file, if it can be read.
    pub(crate) fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        fs::read(self.local(self.resolve(path)?)).ok()
    }

    /// Returns the sorted names in a directory.
    pub(crate) fn names(&self, dir: impl AsRef<Path>) -> Vec<String> {
        let entries = self.resolve(dir).and_then(|dir| self.found(fs::read_dir(self.local(dir))));
        let names = entries.into_iter().flatten().filter_map(|entry| self.found(entry));
        let mut names: Vec<String> =
            names.filter_map(|e| e.file_name().into_string().ok()).collect();
        names.sort();
        names
    }
}

/// Returns the host's directory whose `dev` has the device files, if the config or the operator
/// names one.
pub(crate) fn chosen_dev_root(setup: &Setup) -> Option<PathBuf> {
    let found = || operator_finding(setup, "NVIDIA_DEV_ROOT").filter(|_| !is_configured(setup));
    path_option(setup, "host_dev_root").or_else(found)
}

pub(crate) fn path_option(setup: &Setup, name: &str) -> Option<PathBuf> {
    setup.options.get(name).and_then(Value::as_str).map(PathBuf::from)
}

fn is_configured(setup: &Setup) -> bool {
    ["driver_root", "host_driver_root"].iter().any(|name| setup.options.contains_key(*name))
}

fn operator_finding(setup: &Setup, name: &str) -> Option<PathBuf> {
    let bytes = Root::of_host(setup).read(OPERATOR_FINDINGS)?;
    let text = String::from_utf8_lossy(&bytes);
    let (_, value) =
        text.lines().filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == name)?;
    Some(PathBuf::from(value.trim().trim_matches('"'))).filter(|path| path.is_absolute())
}

pub(crate) fn join_below(root: &Path, path: &Path) -> PathBuf {
    let mut joined = root.to_owned();
    joined.extend(path.strip_prefix("/").unwrap_or(path));
    joined
}

/// Returns the paths below `dir` that match the glob `pattern`, relative to `dir`.
pub(crate) fn glob_below(dir: &Path, pattern: &str) -> Vec<String> {
    let escaped = glob::Pattern::escape(&dir.to_string_lossy());
    let paths = glob::glob(&format!("{escaped}/{pattern}")).into_iter().flatten().flatten();
    paths.filter_map(|path| Some(path.strip_prefix(dir).ok()?.to_str()?.to_owned())).collect()
}
