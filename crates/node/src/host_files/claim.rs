//! The CDI spec of one DRA claim.

use std::path::PathBuf;
use std::{fs, io};

use devplug_inventory::Grant;
use devplug_sdk::{DeviceId, Edits, Merge, Variable};

use super::cdi::Draft;
use crate::atomic_write;
use crate::blocking::BlockingQueue;
use crate::layout::Layout;

/// What a claim's containers need beside the CDI devices of its devices.
#[derive(Debug)]
pub struct ClaimSpec {
    path: PathBuf,
    kind: String,
    key: String,
    devices: Vec<(DeviceId, Edits)>,
}

impl ClaimSpec {
    /// With no devices. `key` tells the claim from all others, and is fit for a file's name.
    pub fn new(layout: &Layout, key: &str) -> Self {
        Self {
            // No backend's name has a dot.
            path: layout.cdi_spec("claim.d", key),
            kind: format!("devplugd.{}/claim", layout.instance),
            key: key.to_owned(),
            devices: Vec::new(),
        }
    }

    /// Adds a device with the grant's nodes, mounts and variables. Returns its full name.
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

    /// Writes the file or, with no devices, removes it.
    pub async fn write(self, queue: &mut BlockingQueue) -> Result<(), String> {
        let path = self.path.display().to_string();
        let result = queue.run(BlockingQueue::PATIENCE, move || self.write_now()).await;
        result.flatten().map_err(|error| format!("cannot write {path}: {error}"))
    }

    fn write_now(&self) -> io::Result<()> {
        let mut draft = Draft::default();
        self.devices.iter().for_each(|(id, edits)| draft.add_with_variables(id, edits));
        match draft.render(&self.kind) {
            Some(spec) => atomic_write::publish(&self.path, &spec?),
            None if self.path.exists() => fs::remove_file(&self.path),
            None => Ok(()),
        }
    }
}
