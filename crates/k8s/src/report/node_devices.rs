//! This module writes the status of the node's NodeDevices object, and reads its spec.

use devplug_sdk::text::abridge;
use kube::api::{DeleteParams, PostParams};
use kube::core::Request;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::context::{Context, Writing};
use super::model::{DeviceGroup, NodeReport, ProblemKind};
use super::other_instance::OtherInstance;
use super::writer::Writer;
use crate::client::ApiError;

pub(super) const COLLECTION: &str = "/apis/devplugd.io/v1/nodedevices";
/// These limits keep the object small, however many devices the node has.
const MAX_GROUPS: usize = 32;
const MAX_DEVICES: usize = 256;
const MAX_PODS: usize = 8;
const MAX_ITEMS: usize = 64;
const MAX_REASON: usize = 300;
/// The table's columns are cut to this many characters.
const MAX_COLUMN: usize = 100;

/// What an admin asks for in a NodeDevices object.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct NodeDevicesSpec {
    /// The devices to take out of service.
    #[serde(default)]
    pub cordons: Vec<CordonRequest>,
    /// The generation of the object, or `None` if it does not exist.
    #[serde(skip)]
    pub generation: Option<i64>,
}

/// One item of `spec.cordons`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct CordonRequest {
    /// The device, named as for `devplugd cordon`.
    pub device: String,
    /// The device's backend.
    pub backend: Option<String>,
    /// The admin's reason.
    pub reason: Option<String>,
}

impl NodeDevicesSpec {
    pub(super) fn of(object: &Value) -> Self {
        let generation = object["metadata"]["generation"].as_i64();
        Self { generation, ..Self::deserialize(&object["spec"]).unwrap_or_default() }
    }
}

#[derive(Default)]
pub(super) struct NodeDevicesWriter {
    other_instance: OtherInstance,
    /// The status that was last sent, and what the server made of it. An older definition of the
    /// resource drops the fields that it does not know, and writing again would not help.
    last: Option<(Value, Value)>,
}

impl Writer for NodeDevicesWriter {
    const OBJECT: &str = "node_devices";

    async fn write(
        &mut self,
        writing: &Writing<'_>,
        report: &NodeReport,
    ) -> Result<Option<Instant>, ApiError> {
        let context = writing.context;
        let (watch, name) = (&context.node_devices, &context.identity.node);
        let Some(node) = context.node.get().filter(|_| watch.stored.borrow().is_some()) else {
            return Ok(None);
        };
        let (collection, params) = (Request::new(COLLECTION), PostParams::default());
        if watch.get().is_none() {
            let owner = json!({ "apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"] });
            let object = json!({
                "apiVersion": "devplugd.io/v1", "kind": "NodeDevices",
                "metadata": { "name": name, "ownerReferences": [owner] },
            });
            let request = collection.create(&params, object.to_string().into());
            watch.update(writing.send("create the NodeDevices object", request).await?);
            // The next report reflects the new object's generation.
            return Ok(None);
        }
        let mut object = watch.get().as_deref().cloned().unwrap_or_default();
        self.other_instance.check(
            &context.identity,
            object["status"]["instance"].as_str(),
            "node_devices",
        )?;
        let (status, stored) =
            (status(report, &context.identity.instance, refusals(context)), &object["status"]);
        let is_written =
            self.last.as_ref().is_some_and(|(sent, kept)| *sent == status && kept == stored);
        // Each change of the spec is followed by a report that reflects it.
        let is_behind = report.observed_generation != object["metadata"]["generation"].as_i64();
        if status == *stored || is_written || is_behind {
            return Ok(None);
        }
        object["status"] = status.clone();
        let request =
            collection.replace_subresource("status", name, &params, object.to_string().into());
        let object = writing.send("update the NodeDevices object", request).await?;
        self.last = Some((status, object["status"].clone()));
        watch.update(object);
        Ok(None)
    }
}

/// Deletes the object, if this instance wrote it.
pub(super) async fn remove(writing: &Writing<'_>) -> Result<(), ApiError> {
    let Context { api, node_devices, identity, .. } = writing.context;
    match node_devices.read(api).await {
        Err(ApiError { code: Some(403 | 404), .. }) => return Ok(()),
        other => other?,
    };
    if node_devices.get().is_some_and(|stored| stored["status"]["instance"] == identity.instance) {
        let request = Request::new(COLLECTION).delete(&identity.node, &DeleteParams::default());
        writing.send("delete the NodeDevices object", request).await?;
    }
    Ok(())
}

/// Returns what the server refuses the other writers. Failures that pass by themselves are left
/// out, or every node would write after an outage of the server.
fn refusals(context: &Context) -> Vec<String> {
    let errors = context.errors.borrow();
    let others = errors.iter().filter(|(object, _)| !object.starts_with("node"));
    let refusals = others
        .filter_map(|(_, error)| error.as_ref().filter(|one| matches!(one.code, Some(403 | 422))));
    refusals.map(|error| error.reason.clone()).collect()
}

fn status(report: &NodeReport, instance: &str, refusals: Vec<String>) -> Value {
    let messages = |is_wanted: fn(ProblemKind) -> bool| {
        report
            .problems
            .iter()
            .filter(move |problem| is_wanted(problem.kind))
            .map(|problem| problem.message.clone())
    };
    let refused = Vec::from_iter(
        messages(|kind| kind == ProblemKind::ConfigRefused).map(|text| abridge(&text, 1000)),
    );
    let problems = messages(|kind| kind != ProblemKind::ConfigRefused).chain(refusals);
    let problems = Vec::from_iter(problems.take(MAX_ITEMS).map(|text| abridge(&text, 1000)));
    let health = report.health();
    let problem =
        health.as_ref().filter(|health| health.status == "False").map(|health| &health.message);
    let count =
        |groups: &[DeviceGroup]| groups.iter().map(|group| group.devices.len()).sum::<usize>();
    let listed = report.resources.iter().filter(|resource| resource.devices > 0);
    let allocatable = Vec::from_iter(listed.map(|one| format!("{}={}", one.name, one.allocatable)));
    let digest = &report.config_digest;
    let mut status = json!({
        "healthy": health.as_ref().map_or("Unknown", |health| health.status),
        "message": problem.or(refused.first()).or(problems.first()).map(|text| abridge(text, MAX_COLUMN)),
        "allocatable": abridge(&allocatable.join(","), MAX_COLUMN),
        "instance": instance,
        "version": env!("CARGO_PKG_VERSION"),
        "observedGeneration": report.observed_generation,
        "counts": {
            "devices": report.resources.iter().map(|resource| resource.devices).sum::<usize>(),
            "unhealthy": count(&report.unhealthy),
            "missing": report.missing,
            "cordoned": count(&report.cordoned),
            "withheld": count(&report.withheld),
        },
        "config": {
            "summary": if refused.is_empty() { digest.clone() } else { format!("{digest},refused") },
            "digest": digest,
            "refused": refused,
        },
        "problems": problems,
        "backends": Vec::from_iter(report.backends.iter().take(MAX_ITEMS)),
        "resources": Vec::from_iter(report.resources.iter().take(MAX_ITEMS)),
        "unhealthy": groups(&report.unhealthy),
        "cordoned": groups(&report.cordoned),
        "withheld": groups(&report.withheld),
    });
    remove_empty(&mut status);
    status
}

/// Lists the groups within the limits. Each group gets an equal share of the IDs that the smaller
/// groups leave, so that one card's many VFs do not hide a single GPU.
fn groups(all: &[DeviceGroup]) -> Vec<Value> {
    let mut sorted = Vec::from_iter(all);
    sorted.sort_by_key(|group| (group.pods.is_empty(), group.devices.len()));
    let rest = sorted.split_off(sorted.len().min(MAX_GROUPS));
    sorted.sort_by_key(|group| group.devices.len());
    let (mut room, mut listed) = (MAX_DEVICES, Vec::new());
    for (index, group) in sorted.iter().enumerate() {
        let shown = group.devices.len().min(room / (sorted.len() - index));
        room -= shown;
        listed.push(json!({
            "backend": group.backend, "resource": group.resource,
            "reason": abridge(&group.reason, MAX_REASON),
            "count": group.devices.len(), "devices": group.devices[..shown],
            "pods": Vec::from_iter(group.pods.iter().take(MAX_PODS).map(ToString::to_string)),
        }));
    }
    if !rest.is_empty() {
        let reason = format!("{} other reasons, which `devplugd status` shows", rest.len());
        listed.push(json!({ "reason": reason, "count": rest.iter().map(|group| group.devices.len()).sum::<usize>() }));
    }
    listed
}

/// The server drops null fields, and empty lists are noise.
fn remove_empty(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(remove_empty),
        Value::Object(fields) => fields.retain(|_, field| {
            remove_empty(field);
            !field.is_null() && field.as_array().is_none_or(|items| !items.is_empty())
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(reason: String, devices: usize) -> DeviceGroup {
        let devices =
            (0..devices).map(|n| format!("0000:{:02x}:{:02x}.{}", n >> 8, n >> 3 & 31, n & 7));
        DeviceGroup {
            backend: "sriov".into(),
            reason,
            devices: devices.collect(),
            ..Default::default()
        }
    }

    #[test]
    fn ten_thousand_devices_leave_the_status_small_and_hide_no_single_one() {
        let unhealthy = vec![group("the link is down".into(), 10_000), group("XID 79".into(), 1)];
        let withheld = (0..10_000).map(|n| group(format!("{n} {}", "x".repeat(900)), 1)).collect();
        let report = NodeReport { unhealthy, withheld, ..NodeReport::default() };
        let status = status(&report, "default", Vec::new());
        assert!(status.to_string().len() < 20_000, "{}", status.to_string().len());
        assert_eq!(
            (&status["counts"]["unhealthy"], &status["counts"]["withheld"]),
            (&json!(10_001), &json!(10_000))
        );
        assert_eq!(status["unhealthy"][0]["devices"], json!(["0000:00:00.0"]));
        assert_eq!(status["unhealthy"][1]["devices"].as_array().unwrap().len(), MAX_DEVICES - 1);
        assert_eq!(status["withheld"][MAX_GROUPS]["count"], 10_000 - MAX_GROUPS);
    }
}
