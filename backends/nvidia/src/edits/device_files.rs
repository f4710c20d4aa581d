//! This module finds the driver's device files.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use devplug_sdk::{Error, Node, Setup};

use crate::driver::root::{Root, chosen_dev_root, glob_below, join_below};
use crate::nvml::MigDevice;

const CONTROL: &str = "nvidiactl";
pub(super) const UVM: &str = "nvidia-uvm";
const MIG_MINORS: &str = "/proc/driver/nvidia-caps/mig-minors";

/// The directory of the driver's device files. All names are relative to `/dev`.
pub(super) struct DeviceFiles {
    /// The path at which this process sees the directory.
    local_dir: PathBuf,
    /// The part of the host's path that comes before `/dev`.
    host_root: PathBuf,
}

impl DeviceFiles {
    /// Finds the directory. A driver container has its device files in its own root, and other
    /// drivers have theirs in the host's root.
    pub(super) fn find(setup: &Setup, root: &Root) -> Self {
        let chosen = chosen_dev_root(setup);
        let own = root.local("/dev");
        if !root.is_own()
            && own.join(CONTROL).exists()
            && chosen.as_ref().is_none_or(|dir| *dir == root.host)
        {
            return Self { local_dir: own, host_root: root.host.clone() };
        }
        Self { local_dir: setup.dev_root.clone(), host_root: chosen.unwrap_or_else(|| "/".into()) }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.local_dir.join(name).exists()
    }

    /// Returns the device files with these names, whether or not they exist.
    pub(super) fn all(&self, names: &[String]) -> Result<Vec<Node>, Error> {
        names.iter().map(|name| self.device_file(name)).collect()
    }

    fn device_file(&self, name: &str) -> Result<Node, Error> {
        let path = format!("/dev/{name}");
        let host_path = join_below(&self.host_root, path.as_ref()).to_string_lossy().parse()?;
        Ok(Node { host_path, ..Node::new(path.parse()?) })
    }

    /// Returns those device files among `names` that exist.
    pub(super) fn present<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Vec<Node> {
        names
            .into_iter()
            .filter(|name| self.has(name))
            .flat_map(|name| self.device_file(name))
            .collect()
    }

    /// Returns the device files that serve all cards.
    pub(super) fn control(&self) -> Vec<Node> {
        self.present([CONTROL, UVM, "nvidia-uvm-tools", "nvidia-modeset"])
    }

    /// Returns the device files whose names match the glob `pattern`.
    pub(super) fn matching(&self, pattern: &str) -> Vec<Node> {
        self.matching_names(pattern).iter().flat_map(|name| self.device_file(name)).collect()
    }

    /// A runtime refuses a directory as a device file, so none is among the names.
    pub(super) fn matching_names(&self, pattern: &str) -> Vec<String> {
        let mut names = glob_below(&self.local_dir, pattern);
        names.retain(|name| self.local_dir.join(name).metadata().is_ok_and(|file| !file.is_dir()));
        names
    }
}

/// The minor numbers of the device files that give access to MIG instances. The driver lists all
/// that can exist, so the list is read once.
#[derive(Default)]
pub(super) struct Capabilities(OnceCell<BTreeMap<String, String>>);

impl Capabilities {
    /// Returns the names of a MIG device's two device files.
    pub(super) fn names(
        &self,
        root: &Root,
        minor: u32,
        mig_device: &MigDevice,
    ) -> Result<Vec<String>, Error> {
        let minors = match self.0.get() {
            Some(minors) => minors,
            None => {
                let text = fs::read_to_string(root.local(MIG_MINORS))
                    .or_else(|_| fs::read_to_string(MIG_MINORS));
                let text = text
                    .map_err(|error| Error::Failed(format!("cannot read {MIG_MINORS}: {error}")))?;
                let pairs = text.lines().filter_map(|line| line.trim().split_once(' '));
                self.0
                    .get_or_init(|| pairs.map(|(key, n)| (key.to_owned(), n.to_owned())).collect())
            }
        };
        let instance = format!("gpu{minor}/gi{}", mig_device.gpu_instance);
        let keys = [
            format!("{instance}/access"),
            format!("{instance}/ci{}/access", mig_device.compute_instance),
        ];
        let name = |key: &String| match minors.get(key) {
            Some(minor) => Ok(format!("nvidia-caps/nvidia-cap{minor}")),
            None => Err(Error::Failed(format!("{MIG_MINORS} lacks {key}"))),
        };
        keys.iter().map(name).collect()
    }
}
