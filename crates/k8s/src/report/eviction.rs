//! This module evicts the pods whose devices have failed for as long as their resource allows.
//!
//! It uses the Eviction API, so the API server enforces each pod's disruption budget. A node that
//! has such pods labels its NodeDevices object, by which the nodes can count each other.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch, PostParams};
use kube::core::Request;
use serde_json::json;
use tokio::time::Instant;
use tracing::warn;

use super::context::{Context, Writing, patch_params};
use super::events::{Event, pod_reference};
use super::model::{Eviction, NodeReport, PodName, PodProblem};
use super::pods;
use super::writer::{Reports, Writer};
use crate::client::{ApiError, pods_of};

/// The label's value is a Unix time, so that a node which has died stops counting.
const EVICTING: &str = "devplugd.io/evicting";
const RENEW_LABEL_AFTER: Duration = Duration::from_secs(20 * 60);
const LABEL_LIFETIME: Duration = Duration::from_secs(60 * 60);
/// Evictions are held back if at least this many of a resource's devices have failed, and they are
/// at least this percentage. Kubernetes has the same thresholds for the nodes of a zone.
const MANY_DEVICES: usize = 3;
const MANY_PERCENT: usize = 55;

/// A pod, with the resource of its failed device.
type Key = (PodName, Option<String>);

pub(super) struct Evictor {
    reports: Reports,
    pending: BTreeMap<Key, Pending>,
}

struct Pending {
    /// When this daemon first saw the failure. A new leader starts over, which errs on the pod's
    /// side.
    since: Instant,
    /// The most devices that the resource has had since then. Free devices that are gone soon
    /// leave its list, and have failed all the same.
    devices: usize,
    is_done: bool,
}

fn to_evict(report: &NodeReport) -> impl Iterator<Item = (Key, &PodProblem, Eviction)> {
    report.pod_problems.iter().filter_map(|problem| {
        Some(((problem.pod.clone(), problem.devices.resource.clone()), problem, problem.eviction?))
    })
}

/// Holding back is shown like a refusal by the server, since it too needs an admin to look.
fn holding_back(why: &str) -> ApiError {
    ApiError { code: Some(403), reason: format!("evictions are held back: {why}") }
}

impl Pending {
    /// Fails if the cause is more likely a switch or a driver than the pod's own device.
    fn check(&self, (_, resource): &Key, eviction: Eviction) -> Result<(), ApiError> {
        let (all, resource) = (self.devices, resource.as_deref().unwrap_or_default());
        let failed = all.saturating_sub(eviction.working);
        if eviction.is_backend_down {
            Err(holding_back(&format!("the backend of {resource} is down")))
        } else if failed >= MANY_DEVICES && failed * 100 >= all * MANY_PERCENT {
            Err(holding_back(&format!("{failed} of the {all} devices of {resource} have failed")))
        } else {
            Ok(())
        }
    }
}

impl Evictor {
    pub(super) fn new(reports: Reports) -> Self {
        Self { reports, pending: BTreeMap::new() }
    }
}

impl Writer for Evictor {
    const OBJECT: &str = "evictions";
    /// This is enough to evict as many pods as a node usually may have, each with an Event.
    const BURST: usize = 256;

    async fn write(
        &mut self,
        writing: &Writing<'_>,
        report: &NodeReport,
    ) -> Result<Option<Instant>, ApiError> {
        let all = BTreeMap::from_iter(
            to_evict(report).map(|(key, problem, eviction)| (key, (problem, eviction))),
        );
        self.pending.retain(|key, _| all.contains_key(key));
        let now = Instant::now();
        let (mut due, mut next) = (Vec::new(), now + RENEW_LABEL_AFTER);
        let mut outcome = Ok(());
        for (key, (problem, eviction)) in all {
            let pending = self.pending.entry(key.clone()).or_insert(Pending {
                since: now,
                devices: 0,
                is_done: false,
            });
            pending.devices = pending.devices.max(eviction.devices);
            match pending.check(&key, eviction) {
                _ if pending.is_done => {}
                _ if now < pending.since + eviction.after => {
                    next = next.min(pending.since + eviction.after)
                }
                Ok(()) => due.push((key, problem)),
                Err(error) => outcome = Err(error),
            }
        }
        set_label(writing, !self.pending.is_empty()).await?;
        if !due.is_empty() {
            check_other_nodes(writing.context).await?;
        }
        for (key, problem) in due {
            let Some(pending) = self.pending.get_mut(&key) else { continue };
            // The device may recover, or others may fail, while earlier pods are evicted.
            let is_still_due = || {
                let latest = self.reports.borrow().clone().unwrap_or_default();
                to_evict(&latest).any(|(other, _, eviction)| {
                    other == key && pending.check(&key, eviction).is_ok()
                })
            };
            match evict(writing, problem, is_still_due).await {
                Ok(is_done) => pending.is_done = is_done,
                Err(error) => outcome = Err(error),
            }
        }
        outcome.map(|()| (!self.pending.is_empty()).then_some(next))
    }
}

/// Returns the Unix time of `age` ago.
fn seconds_ago(age: Duration) -> i64 {
    Timestamp::now().as_second().saturating_sub_unsigned(age.as_secs())
}

async fn set_label(writing: &Writing<'_>, is_evicting: bool) -> Result<(), ApiError> {
    let context = writing.context;
    let is_outdated = context.node_devices.get().is_some_and(|stored| {
        let label = stored["metadata"]["labels"][EVICTING].as_str();
        let is_old =
            label.and_then(|time| time.parse().ok()) <= Some(seconds_ago(RENEW_LABEL_AFTER));
        stored["status"]["instance"] == context.identity.instance
            && if is_evicting { is_old } else { label.is_some() }
    });
    if is_outdated {
        let patch = Patch::Merge(
            json!({ "metadata": { "labels": { EVICTING: is_evicting.then(|| seconds_ago(Duration::ZERO).to_string()) } } }),
        );
        let request = Request::new(&context.node_devices.collection).patch(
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
    let recent = format!("{EVICTING}>{}", seconds_ago(LABEL_LIFETIME));
    let params =
        ListParams::default().labels(&recent).limit((max + 1).try_into().unwrap_or(u32::MAX));
    let request = Request::new(&context.node_devices.collection).list_metadata(&params);
    let list = match context.api.json("count the nodes that have pods to evict", request).await {
        // A cluster that does not know NodeDevices has none to count.
        Err(ApiError { code: Some(404), .. }) => return Ok(()),
        other => other?,
    };
    match list["items"].as_array().map_or(0, Vec::len) > max {
        true => Err(holding_back(&format!("more than {max} nodes have pods on failed devices"))),
        false => Ok(()),
    }
}

/// Returns whether the pod is gone or going.
async fn evict(
    writing: &Writing<'_>,
    problem: &PodProblem,
    is_still_due: impl FnOnce() -> bool,
) -> Result<bool, ApiError> {
    let (context, pod) = (writing.context, &problem.pod);
    writing.pace().await;
    let Some(uid) = pods::uid(context, pod).await? else { return Ok(true) };
    if !is_still_due() {
        return Ok(false);
    }
    let eviction = json!({
        "apiVersion": "policy/v1", "kind": "Eviction",
        "metadata": { "name": pod.name, "namespace": pod.namespace },
        "deleteOptions": { "preconditions": { "uid": uid } },
    });
    let request = pods_of(&pod.namespace).create_subresource(
        "eviction",
        &pod.name,
        &PostParams::default(),
        eviction.to_string().into(),
    );
    match writing.send_now(&format!("evict the pod {pod}"), request).await {
        Ok(_) => {}
        Err(ApiError { code: Some(404), .. }) => return Ok(true),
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
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evictions_are_held_back_when_most_of_several_devices_have_failed() {
        let key = (PodName { namespace: "a".into(), name: "b".into() }, None);
        let may_evict = |most: usize, devices: usize, working: usize, is_backend_down: bool| {
            let pending = Pending { since: Instant::now(), devices: most, is_done: false };
            let eviction = Eviction { after: Duration::ZERO, devices, working, is_backend_down };
            pending.check(&key, eviction).is_ok()
        };
        assert!(may_evict(2, 2, 0, false) && may_evict(8, 8, 4, false));
        assert!(!may_evict(3, 3, 0, false) && !may_evict(8, 8, 3, false));
        assert!(!may_evict(64, 2, 0, false), "the free ones have left the list");
        assert!(!may_evict(8, 8, 7, true));
    }
}
