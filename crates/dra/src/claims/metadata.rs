//! This module makes the metadata file of one request, which tells a container the attributes of the
//! request's devices.

use devplug_inventory::Offer;
use devplug_k8s::names;
use devplug_k8s::resource_slices::attributes;
use serde_json::{Value, json};

use crate::record::{Claim, ClaimDevice};

const DIR: &str = "/var/run/kubernetes.io/dra-device-attributes";

/// Returns the file's path in the container. A pod knows a claim from a template only by the name
/// that it gives it.
pub(super) fn container_path(claim: &Claim, request: &str) -> String {
    let (kind, name) = match &claim.pod_claim_name {
        Some(name) => ("resourceclaimtemplates", name),
        None => ("resourceclaims", &claim.name),
    };
    format!("{DIR}/{kind}/{name}/{request}/{}-metadata.json", claim.driver)
}

/// Returns the file's contents, apart from what depends on the format's version.
pub(super) fn document<'a>(
    Claim { name, namespace, uid, driver, pod_claim_name, .. }: &Claim,
    request: &str,
    devices: impl Iterator<Item = (&'a ClaimDevice, &'a Offer)>,
) -> Value {
    let devices = devices.map(|(ClaimDevice { pool, backend, id, .. }, offer)| {
        json!({ "driver": driver, "pool": pool, "name": names::device(id), "attributes": attributes(backend, offer) })
    });
    let mut document = json!({
        "metadata": { "name": name, "namespace": namespace, "uid": uid },
        "requests": [{ "name": request, "devices": Vec::from_iter(devices) }],
    });
    if let Some(name) = pod_claim_name {
        document["podClaimName"] = json!(name);
    }
    document
}
