//! This module evicts the pods whose devices have failed for as long as their resource allows.
//!
//! It uses the Eviction API, so the API server enforces each pod's disruption budget. A node that
//! has such pods labels its NodeDevices object, by which the nodes can count each other.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch, PostParams};
use kube::core::Request;
use serde_json::json;
use tokio::time::Instant;
use tracing::warn;

use super::context::{Context, Writing, patch_params};
use super::events::{Event, pod_reference};
use super::model::{NodeReport, PodName, PodProblem};
use super::pods;
use super::writer::Writer;
use crate::client::ApiError;

const EVICTING: &str = "devplugd.io/evicting";

#[derive(Default)]
pub(super) struct Evictor {
    /// The pods that have a failed device, each with that device's resource.
    pending: BTreeMap<(PodName, Option<String>), Pending>,
}

struct Pending {
    /// When this daemon first saw the failure. A new leader starts over, which errs on the pod's side.
    since: Instant,
    wall_clock: Timestamp,
    is_done: bool,
}

fn key(problem: &PodProblem) -> (PodName, Option<String>) {
    (problem.pod.clone(), problem.devices.resource.clone())
}

/// Holding back is shown like a refusal by the server, since it too needs an admin to look.
fn holding_back(why: &str) -> ApiError {
    ApiError { code: Some(403), reason: format!("evictions are held back: {why}") }
}

impl Writer for Evictor {
    const OBJECT: &str = "evictions";

    async fn write(
        &mut self,
        writing: &Writing<'_>,
        report: &NodeReport,
    ) -> Result<Option<Instant>, ApiError> {
        let problems = Vec::from_iter(
            report.pod_problems.iter().filter(|problem| problem.evict_after.is_some()),
        );
        self.pending.retain(|known, _| problems.iter().any(|problem| key(problem) == *known));
        let (now, mut due, mut next) = (Instant::now(), Vec::new(), None::<Instant>);
        for problem in problems {
            let new = || Pending { since: now, wall_clock: Timestamp::now(), is_done: false };
            let pending = self.pending.entry(key(problem)).or_insert_with(new);
            let at = pending.since + problem.evict_after.unwrap_or_default();
            match at <= now {
                true => due.extend((!pending.is_done).then_some(problem)),
                false => next = Some(next.map_or(at, |next| next.min(at))),
            }
        }
        set_label(writing, !self.pending.is_empty()).await?;
        if due.iter().any(|problem| problem.eviction_obstacle.is_none()) {
            check_other_nodes(writing.context).await?;
        }
        let mut outcome = Ok(next);
        for problem in due {
            let Some(pending) = self.pending.get_mut(&key(problem)).filter(|one| !one.is_done)
            else {
                continue;
            };
            match evict(writing, problem, pending.wall_clock).await {
                Ok(()) => pending.is_done = true,
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }
}

async fn set_label(writing: &Writing<'_>, is_evicting: bool) -> Result<(), ApiError> {
    let context = writing.context;
    let is_outdated = context.node_devices.get().is_some_and(|stored| {
        stored["status"]["instance"] == context.identity.instance
            && stored["metadata"]["labels"][EVICTING].is_null() == is_evicting
    });
    if is_outdated {
        let patch = Patch::Merge(
            json!({ "metadata": { "labels": { EVICTING: is_evicting.then_some("true") } } }),
        );
        let request = Request::new(context.node_devices.collection).patch(
            &context.identity.node,
            &patch_params(context.manager()),
            &patch,
        );
        context.node_devices.update(writing.send("label the NodeDevices object", request).await?);
    }
    Ok(())
}

/// Fails if so many nodes have pods to evict that the cause is hardly their devices.
async fn check_other_nodes(context: &Context) -> Result<(), ApiError> {
    if !context.settings.node_devices {
        return Ok(());
    }
    let max = context.settings.max_evicting_nodes;
    let params =
        ListParams::default().labels(EVICTING).limit((max + 1).try_into().unwrap_or(u32::MAX));
    let request = Request::new(context.node_devices.collection).list_metadata(&params);
    let list = context.api.json("count the nodes that have pods to evict", request).await?;
    match list["items"].as_array().map_or(0, Vec::len) > max {
        true => Err(holding_back(&format!("more than {max} nodes have pods on failed devices"))),
        false => Ok(()),
    }
}

async fn evict(
    writing: &Writing<'_>,
    problem: &PodProblem,
    seen: Timestamp,
) -> Result<(), ApiError> {
    let (context, pod) = (writing.context, &problem.pod);
    if let Some(why) = &problem.eviction_obstacle {
        return Err(holding_back(why));
    }
    let Some(uid) = pods::uid(context, pod, seen).await? else { return Ok(()) };
    let eviction = json!({
        "apiVersion": "policy/v1", "kind": "Eviction",
        "metadata": { "name": pod.name, "namespace": pod.namespace },
        "deleteOptions": { "preconditions": { "uid": uid } },
    });
    let request = pods::collection(pod).create_subresource(
        "eviction",
        &pod.name,
        &PostParams::default(),
        eviction.to_string().into(),
    );
    match writing.send(&format!("evict the pod {pod}"), request).await {
        Ok(_) => {}
        Err(ApiError { code: Some(404), .. }) => return Ok(()),
        // A disruption budget refuses with the code of an overloaded server, but may last.
        Err(error @ ApiError { code: Some(429), .. }) => {
            return Err(ApiError { code: Some(403), ..error });
        }
        Err(error) => return Err(error),
    }
    let note = format!("evicted, because a device has failed: {}", problem.devices.message());
    warn!(%pod, reason = problem.devices.message(), "evicted a pod from a failed device");
    if context.settings.events {
        let event = Event {
            regarding: pod_reference(pod, &uid),
            kind: "Warning",
            reason: "DeviceEviction",
            note: &note,
        };
        event.create(writing, 0).await?;
    }
    Ok(())
}
