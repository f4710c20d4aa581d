//! This module writes the CDI specs and the metadata files of one DRA claim.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use devplug_inventory::Grant;
use devplug_node::{BlockingQueue, Layout, atomic_write};
use devplug_sdk::{AbsolutePath, DeviceId, Edits, Invalid, Merge, Mount, Variable};
use serde_json::Value;

use crate::cdi::SpecBuilder;
use crate::device_metadata;
use crate::directory::cannot_write;

/// No backend's name has a dot, so this names no backend's spec or directory.
const NAME: &str = "claim.d";

/// What a claim's containers need in addition to each device's own CDI entry.
#[derive(Debug)]
pub struct ClaimSpec {
    layout: Arc<Layout>,
    key: String,
    devices: Vec<(DeviceId, Edits)>,
    /// The CDI devices that have a spec to themselves, with that spec's environment variables.
    applied_once: Vec<(DeviceId, Vec<Variable>)>,
    metadata_files: Vec<(PathBuf, Value)>,
    /// Until the claim has ended, its metadata files may be mounted in containers.
    has_ended: bool,
}

impl ClaimSpec {
    /// Returns a spec with no devices. `key` must be unique to the claim, and valid in a file name.
    pub fn new(layout: &Arc<Layout>, key: &str) -> Self {
        let (devices, applied_once, metadata_files, has_ended) = Default::default();
        Self {
            layout: Arc::clone(layout),
            key: key.to_owned(),
            devices,
            applied_once,
            metadata_files,
            has_ended,
        }
    }

    /// Returns a spec whose write removes all of the claim's files.
    pub fn ended(layout: &Arc<Layout>, key: &str) -> Self {
        Self { has_ended: true, ..Self::new(layout, key) }
    }

    /// Adds a CDI device with the grant's device files, mounts and environment variables. Returns
    /// the qualified name of that CDI device.
    pub fn add(&mut self, suffix: &str, Grant { device_files, mounts, env, .. }: Grant) -> String {
        let edits = Edits {
            nodes: device_files.into_values().collect(),
            mounts: mounts.into_values().collect(),
            env: variables(env),
            ..Edits::default()
        };
        let (id, name) = self.device(suffix);
        self.devices.push((id, edits));
        name
    }

    /// Adds a CDI device that sets `env` only where a container's list of CDI devices first names it.
    /// CDI does so with the edits of a whole spec, so the device gets a spec to itself.
    pub fn add_applied_once(&mut self, env: BTreeMap<String, String>) -> String {
        let (id, name) = self.device(&format!("once{}", self.applied_once.len()));
        self.applied_once.push((id, variables(env)));
        name
    }

    /// Adds a metadata file, and returns the mount that shows it at `container_path`.
    pub fn add_metadata(
        &mut self,
        container_path: AbsolutePath,
        document: Value,
    ) -> Result<Mount, Invalid> {
        let path = self.metadata_dir().join(format!("{}.json", self.metadata_files.len()));
        let host_path = path.to_string_lossy().parse()?;
        self.metadata_files.push((path, document));
        Ok(Mount { host_path, container_path, read_only: true })
    }

    /// Writes the claim's files, or removes its CDI specs if it has no devices.
    pub async fn write(self, queue: &mut BlockingQueue) -> Result<(), String> {
        let path = self.path(None);
        let result = queue.run(BlockingQueue::TIMEOUT, move || self.write_now()).await;
        result.map_err(|error| cannot_write(&path, &error))?
    }

    fn write_now(&self) -> Result<(), String> {
        for (path, document) in &self.metadata_files {
            device_metadata::write(path, document).map_err(|error| cannot_write(path, &error))?;
        }
        let none = Edits::default();
        for (index, (id, env)) in self.applied_once.iter().enumerate() {
            let mut builder = SpecBuilder::default();
            builder.add_device(id, &none);
            builder.set_shared_env(env);
            self.publish(Some(index), &builder)?;
        }
        let mut builder = SpecBuilder::default();
        self.devices.iter().for_each(|(id, edits)| builder.add_device_with_env(id, edits));
        self.publish(None, &builder)?;

        // What is left over does no harm, because no other claim uses its names.
        let surplus = (self.applied_once.len()..).map(|index| self.path(Some(index)));
        surplus.map(fs::remove_file).take_while(Result::is_ok).for_each(drop);
        if self.has_ended {
            let _ = fs::remove_dir_all(self.metadata_dir());
        }
        Ok(())
    }

    fn publish(&self, index: Option<usize>, builder: &SpecBuilder) -> Result<(), String> {
        let path = self.path(index);
        let written = match builder.render(&self.kind()) {
            Some(spec) => {
                spec.map_err(io::Error::from).and_then(|spec| atomic_write::publish(&path, &spec))
            }
            None if path.exists() => fs::remove_file(&path),
            None => Ok(()),
        };
        written.map_err(|error| cannot_write(&path, &error))
    }

    fn kind(&self) -> String {
        format!("devplugd.{}/claim", self.layout.instance)
    }

    /// Returns the ID and the qualified name of one of the claim's CDI devices.
    fn device(&self, suffix: &str) -> (DeviceId, String) {
        let id = DeviceId::fit(&format!("{}-{suffix}", self.key));
        let name = format!("{}={}", self.kind(), id.file_name());
        (id, name)
    }

    /// Returns the path of the main spec, or of the one with this index in `applied_once`.
    fn path(&self, index: Option<usize>) -> PathBuf {
        let suffix = index.map(|index| format!("-{index}")).unwrap_or_default();
        self.layout.cdi_spec(NAME, &format!("{}{suffix}", self.key))
    }

    fn metadata_dir(&self) -> PathBuf {
        self.layout.instance_path(NAME).join(&self.key)
    }
}

fn variables(env: BTreeMap<String, String>) -> Vec<Variable> {
    env.into_iter().flat_map(|(name, value)| Variable::new(&name, value, Merge::Set)).collect()
}
