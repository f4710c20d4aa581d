//! This module makes the disk of a [`Rig`]'s daemons fail, with no need for root. `faults.c`
//! describes the faults.

use std::process::Command;

use crate::{Rig, put};

const SCRIPT: &str = "faults";

impl Rig {
    /// Applies each fault to its path within the rig, and ends all other faults. The first call
    /// must come before the start of any daemon that should be affected.
    pub fn faults(&self, faults: &[(&str, &str)]) {
        let line =
            |(fault, path): &(&str, &str)| format!("{fault} {}\n", self.path(path).display());
        put(&self.path(SCRIPT), faults.iter().map(line).collect::<String>());
    }

    /// Returns, in order, the paths that were synced below a path with the fault `traced`.
    pub fn synced(&self) -> Vec<String> {
        let text = std::fs::read_to_string(self.path(SCRIPT).with_extension("synced"));
        text.unwrap_or_default().lines().map(str::to_owned).collect()
    }

    pub(crate) fn preload_faults(&self, command: &mut Command) {
        if self.path(SCRIPT).exists() {
            command.env("LD_PRELOAD", concat!(env!("OUT_DIR"), "/faults.so"));
            command.env("FAULTS_SCRIPT", self.path(SCRIPT));
        }
    }
}
