//! This module finds the earlier releases that `tests/lab/releases` has built.

use std::path::PathBuf;

/// The directory with a release's source and its build.
#[derive(Debug, Clone)]
pub struct Release(PathBuf);

impl Release {
    /// Returns the releases that the environment variable `RELEASES` names, oldest first.
    pub fn all() -> Vec<Self> {
        let dirs = std::env::var_os("RELEASES");
        dirs.iter().flat_map(std::env::split_paths).map(Self).collect()
    }

    /// Returns the path of a file in the release's directory.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.join(relative)
    }

    /// Returns the path of the release's `devplugd`.
    pub fn binary(&self) -> PathBuf {
        self.path("devplugd")
    }
}
