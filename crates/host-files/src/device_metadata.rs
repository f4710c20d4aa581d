//! This module writes the files in which a container finds the attributes of its claims' devices.
//! Kubernetes defines their format, and KubeVirt reads them.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Deserializer, Value, json};

/// A file has one object for each version, newest first. KubeVirt knows only the last.
const VERSIONS: [&str; 2] = ["v1beta1", "v1alpha1"];

/// Writes `document` unless the file has it already. The file is changed in place, because it is
/// mounted in running containers.
pub(crate) fn write(path: &Path, document: &Value) -> io::Result<()> {
    let old = fs::read(path).unwrap_or_default();
    let first: Option<Value> =
        Deserializer::from_slice(&old).into_iter().next().and_then(Result::ok);
    let generation = first.and_then(|first| first["metadata"]["generation"].as_u64()).unwrap_or(0);
    if old == render(document, generation).as_bytes() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, render(document, generation.saturating_add(1)))?;
    fs::set_permissions(path, Permissions::from_mode(0o644))
}

fn render(document: &Value, generation: u64) -> String {
    let objects = VERSIONS.iter().map(|version| {
        let mut object = document.clone();
        object["apiVersion"] = json!(format!("metadata.resource.k8s.io/{version}"));
        object["kind"] = json!("DeviceMetadata");
        object["metadata"]["generation"] = json!(generation);
        format!("{object}\n")
    });
    objects.collect()
}
