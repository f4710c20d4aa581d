//! This module creates an Event for each problem that is new, on the node and on the pods that it
//! hits.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::text;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::core::Request;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::context::{Context, Writing};
use super::model::{DeviceGroup, NodeReport, PodName, ProblemKind};
use super::writer::Writer;
use super::{condition, pods};
use crate::client::ApiError;

/// One round tells the node of at most this many problems. NodeDevices has the rest.
const MAX_NODE_EVENTS: usize = 8;
const MAX_NOTE_BYTES: usize = 1024;
const MAX_INSTANCE_BYTES: usize = 128;

/// What tells one problem from another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    pod: Option<PodName>,
    reason: &'static str,
    resource: Option<String>,
    cause: String,
}

struct Notice<'a> {
    key: Key,
    devices: &'a [String],
    note: String,
}

pub(super) struct EventWriter {
    /// The problems that have had their Event and still last, each with its devices.
    announced: BTreeMap<Key, BTreeSet<String>>,
    was_unhealthy: bool,
    /// This number goes into an Event's name. It changes only once a round has succeeded, so a
    /// write whose reply was lost leaves no duplicate.
    round: u64,
}

fn notices(report: &NodeReport) -> Vec<Notice<'_>> {
    fn of_devices(pod: Option<PodName>, group: &DeviceGroup) -> Notice<'_> {
        let (reason, resource) = (ProblemKind::DeviceUnhealthy.into(), group.resource.clone());
        let key = Key { pod, reason, resource, cause: group.reason.clone() };
        Notice { key, devices: &group.devices, note: group.message() }
    }
    let others = report.problems.iter().map(|problem| Notice {
        key: Key {
            pod: None,
            reason: problem.kind.into(),
            resource: None,
            cause: problem.message.clone(),
        },
        devices: &[],
        note: problem.message.clone(),
    });
    let of_node = report.unhealthy.iter().map(|group| of_devices(None, group));
    let of_pods =
        report.pod_problems.iter().map(|one| of_devices(Some(one.pod.clone()), &one.devices));
    others.chain(of_node).chain(of_pods).collect()
}

impl EventWriter {
    /// Creates the writer of a new leader. If the stored condition already tells of the devices'
    /// problems, then the previous leader has announced them.
    pub(super) fn new(context: &Context, report: &NodeReport) -> Self {
        let node = context.node.get().unwrap_or_default();
        let stored = condition::stored(&node);
        let is_own = condition::owner(&node) == Some(&context.identity.instance);
        let was_unhealthy = is_own && stored["status"] == "False";
        let mut writer =
            Self { announced: BTreeMap::new(), was_unhealthy, round: fastrand::u64(..) };
        if was_unhealthy
            && report.health().is_some_and(|health| stored["message"] == health.message)
        {
            let others = [ProblemKind::ConfigRefused, ProblemKind::Misconfigured].map(<&str>::from);
            let told = notices(report).into_iter().filter(|one| !others.contains(&one.key.reason));
            told.for_each(|notice| writer.record(notice));
        }
        writer
    }

    fn record(&mut self, notice: Notice) {
        self.announced.insert(notice.key, notice.devices.iter().cloned().collect());
    }

    async fn announce(&self, writing: &Writing<'_>, notice: &Notice<'_>) -> Result<(), ApiError> {
        let regarding = match &notice.key.pod {
            None => node_reference(writing.context),
            Some(pod) => {
                let Some(uid) = pods::uid(writing.context, pod).await? else {
                    return Ok(());
                };
                pod_reference(pod, &uid)
            }
        };
        let event =
            Event { regarding, kind: "Warning", reason: notice.key.reason, note: &notice.note };
        event.create(writing, self.round).await
    }
}

impl Writer for EventWriter {
    const OBJECT: &str = "events";
    /// This is enough for one problem to reach as many pods as a node usually may have.
    const BURST: usize = 128;

    async fn write(
        &mut self,
        writing: &Writing<'_>,
        report: &NodeReport,
    ) -> Result<Option<Instant>, ApiError> {
        let notices = notices(report);
        let current = BTreeSet::from_iter(notices.iter().map(|notice| &notice.key));
        self.announced.retain(|key, _| current.contains(key));
        let (mut outcome, mut node_events) = (Ok(None), 0);
        for notice in notices {
            let known = self.announced.get(&notice.key);
            let is_new =
                known.is_none_or(|known| notice.devices.iter().any(|id| !known.contains(id)));
            let is_of_node = notice.key.pod.is_none();
            node_events += usize::from(is_new && is_of_node);
            if is_new && (!is_of_node || node_events <= MAX_NODE_EVENTS) {
                match self.announce(writing, &notice).await {
                    Ok(()) => {}
                    // One namespace may refuse Events, for example while it is being deleted.
                    Err(error @ ApiError { code: Some(403), .. }) if !is_of_node => {
                        outcome = Err(error);
                        continue;
                    }
                    Err(error) => return Err(error),
                }
            }
            self.record(notice);
        }
        if let Some(health) = report.health() {
            if self.was_unhealthy && health.status == "True" {
                let regarding = node_reference(writing.context);
                let event = Event {
                    regarding,
                    kind: "Normal",
                    reason: health.reason,
                    note: &health.message,
                };
                event.create(writing, self.round).await?;
            }
            self.was_unhealthy = health.status == "False";
        }
        self.round = self.round.wrapping_add(1);
        outcome
    }
}

/// The kubelet, too, gives a node's name in place of its UID, and `kubectl describe` looks for
/// that.
fn node_reference(context: &Context) -> Value {
    let name = &context.identity.node;
    json!({ "apiVersion": "v1", "kind": "Node", "name": name, "uid": name })
}

pub(super) fn pod_reference(pod: &PodName, uid: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": uid })
}

pub(super) struct Event<'a> {
    pub(super) regarding: Value,
    /// The Event's type, which is `Normal` or `Warning`.
    pub(super) kind: &'static str,
    pub(super) reason: &'static str,
    pub(super) note: &'a str,
}

impl Event<'_> {
    /// Creates the Event, unless an equal one of the same `round` exists.
    pub(super) async fn create(&self, writing: &Writing<'_>, round: u64) -> Result<(), ApiError> {
        let Self { regarding, kind, reason, note } = self;
        let cut = |text: &str, bytes: usize| text[..text.floor_char_boundary(bytes)].to_owned();
        let namespace = regarding["namespace"].as_str().unwrap_or("default");
        let subject = cut(regarding["name"].as_str().unwrap_or_default(), 200);
        let digest = text::digest(&format!("{round} {regarding} {reason} {note}"));
        let event = json!({
            "apiVersion": "events.k8s.io/v1", "kind": "Event",
            "metadata": { "name": format!("{}.{digest}", subject.trim_end_matches(['.', '-'])) },
            "eventTime": format!("{:.6}", Timestamp::now()),
            "reportingController": "devplugd.io/devplugd",
            "reportingInstance": cut(&writing.context.identity.node, MAX_INSTANCE_BYTES),
            "type": kind, "action": "ReportDevices", "reason": reason, "regarding": regarding,
            "note": cut(&note.replace(char::is_control, " "), MAX_NOTE_BYTES),
        });
        let collection =
            Request::new(format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events"));
        match writing
            .send(
                "create an Event",
                collection.create(&PostParams::default(), event.to_string().into()),
            )
            .await
        {
            Ok(_) | Err(ApiError { code: Some(409), .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
