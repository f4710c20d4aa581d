//! This module writes the CDI spec of one DRA claim.

use std::path::PathBuf;
use std::{fs, io};

use devplug_inventory::Grant;
use devplug_sdk::{DeviceId, Edits, Merge, Variable};

use crate::cdi::SpecBuilder;
use devplug_node::BlockingQueue;
use devplug_node::Layout;
use devplug_node::atomic_write;

/// A spec with what a claim's containers need in addition to each device's own CDI entry.
#[derive(Debug)]
pub struct ClaimSpec {
    path: PathBuf,
    kind: String,
    key: String,
    devices: Vec<(DeviceId, Edits)>,
}

impl ClaimSpec {
    /// Returns a spec with no devices. `key` must be unique to the claim, and valid in a file name.
    pub fn new(layout: &Layout, key: &str) -> Self {
        Self {
            // No backend's name has a dot, so this cannot be the path of a backend's spec.
            path: layout.cdi_spec("claim.d", key),
            kind: format!("devplugd.{}/claim", layout.instance),
            key: key.to_owned(),
            devices: Vec::new(),
        }
    }

    /// Adds a CDI device with the grant's device files, mounts and environment variables. Returns
    /// the qualified name of that CDI device.
    pub fn add(&mut self, suffix: &str, Grant { device_files, mounts, env, .. }: Grant) -> String {
        let env = env.into_iter().flat_map(|(name, value)| Variable::new(&name, value, Merge::Set));
        let edits = Edits {
            nodes: device_files.into_values().collect(),
            mounts: mounts.into_values().collect(),
            env: env.collect(),
            ..Edits::default()
        };
        let id = DeviceId::fit(&format!("{}-{suffix}", self.key));
        let name = format!("{}={}", self.kind, id.file_name());
        self.devices.push((id, edits));
        name
    }

    /// Writes the spec's file, or removes the file if the spec has no devices.
    pub async fn write(self, queue: &mut BlockingQueue) -> Result<(), String> {
        let path = self.path.display().to_string();
        let result = queue.run(BlockingQueue::TIMEOUT, move || self.write_now()).await;
        result.flatten().map_err(|error| format!("cannot write {path}: {error}"))
    }

    fn write_now(&self) -> io::Result<()> {
        let mut builder = SpecBuilder::default();
        self.devices.iter().for_each(|(id, edits)| builder.add_device_with_env(id, edits));
        match builder.render(&self.kind) {
            Some(spec) => atomic_write::publish(&self.path, &spec?),
            None if self.path.exists() => fs::remove_file(&self.path),
            None => Ok(()),
        }
    }
}
