//! This module removes our devices' names from the CDI specs of other instances.
//!
//! A spec outlives its daemon, for the pods that still run. If the backend chose the CDI kind, a
//! later instance uses the same names, and a runtime resolves no name that is in two specs.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use serde_json::Value;
use tracing::info;

use devplug_node::atomic_write;

/// Removes `names` from the spec at `path`, and removes the spec if no device is left. A file that
/// is not a spec of this `kind` is left alone.
pub(crate) fn take_over(path: &Path, kind: &str, names: &BTreeSet<String>) -> io::Result<()> {
    let spec = fs::read(path).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    let Some(mut spec) = spec.filter(|spec| spec["kind"] == kind) else { return Ok(()) };
    let Some(devices) = spec["devices"].as_array_mut() else { return Ok(()) };
    let before = devices.len();
    devices.retain(|device| !device["name"].as_str().is_some_and(|name| names.contains(name)));
    let taken = before - devices.len();
    match (taken, devices.len()) {
        (0, _) => return Ok(()),
        (_, 0) => fs::remove_file(path)?,
        _ => atomic_write::publish(path, &serde_json::to_vec_pretty(&spec)?)?,
    }
    info!(path = path.to_str(), devices = taken, "took over devices of another CDI spec");
    Ok(())
}
