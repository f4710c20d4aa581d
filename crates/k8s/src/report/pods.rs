//! This module looks up the pods that hold devices. The kubelet tells only their names, and an
//! Event or an eviction needs the UID.

use kube::api::GetParams;

use super::context::Context;
use super::model::PodName;
use crate::client::{ApiError, pods_of};

/// Returns the pod's UID, or `None` if the pod has ended or is ending. A pod on another node only
/// has the name of the one that the kubelet told of.
pub(super) async fn uid(context: &Context, pod: &PodName) -> Result<Option<String>, ApiError> {
    let request = pods_of(&pod.namespace).get(&pod.name, &GetParams::default());
    let stored = match context.api.json(&format!("read the pod {pod}"), request).await {
        Err(ApiError { code: Some(404), .. }) => return Ok(None),
        other => other?,
    };
    let (metadata, phase) = (&stored["metadata"], &stored["status"]["phase"]);
    let is_same = stored["spec"]["nodeName"] == context.identity.node;
    let is_ending =
        !metadata["deletionTimestamp"].is_null() || phase == "Succeeded" || phase == "Failed";
    Ok(metadata["uid"].as_str().filter(|_| is_same && !is_ending).map(str::to_owned))
}
