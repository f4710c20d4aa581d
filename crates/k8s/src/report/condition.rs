//! This module writes the Node's condition `DevicesHealthy`.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::api::Patch;
use kube::core::Request;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::context::{MANAGER_PREFIX, Writing, managed_fields, patch_params};
use super::model::{Health, NodeReport};
use super::other_instance::OtherInstance;
use super::writer::Writer;
use crate::client::ApiError;

const TYPE: &str = "DevicesHealthy";
const HEARTBEAT: Duration = Duration::from_secs(300);

pub(super) struct ConditionWriter {
    /// The time between two heartbeats. Its random part spreads the nodes that wrote together.
    interval: Duration,
    other_instance: OtherInstance,
}

pub(super) fn stored(node: &Value) -> &Value {
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == TYPE).unwrap_or(&Value::Null)
}

/// Returns the instance that last wrote the condition.
pub(super) fn owner(node: &Value) -> Option<&str> {
    let key = format!(r#"k:{{"type":"{TYPE}"}}"#);
    let mut managers = managed_fields(node).filter(|(_, fields)| {
        !fields["f:status"]["f:conditions"][&key]["f:lastHeartbeatTime"].is_null()
    });
    managers.find_map(|(manager, _)| manager.strip_prefix(MANAGER_PREFIX))
}

async fn patch(writing: &Writing<'_>, what: &str, condition: Value) -> Result<(), ApiError> {
    let context = writing.context;
    // Only a strategic merge leaves the other conditions alone.
    let patch = Patch::Strategic(json!({ "status": { "conditions": [condition] } }));
    let params = patch_params(context.manager());
    let request = Request::new(&context.node.collection).patch_subresource(
        "status",
        &context.identity.node,
        &params,
        &patch,
    );
    context.node.update(writing.send(&format!("{what} the condition {TYPE}"), request).await?);
    Ok(())
}

/// Removes the condition, if this instance wrote it.
pub(super) async fn remove(writing: &Writing<'_>) -> Result<(), ApiError> {
    let context = writing.context;
    if context.node.get().is_some_and(|node| owner(&node) == Some(&context.identity.instance)) {
        patch(writing, "remove", json!({ "type": TYPE, "$patch": "delete" })).await?;
    }
    Ok(())
}

impl Default for ConditionWriter {
    fn default() -> Self {
        let interval = HEARTBEAT + Duration::from_millis(fastrand::u64(1_000..60_000));
        Self { interval, other_instance: OtherInstance::default() }
    }
}

impl Writer for ConditionWriter {
    const OBJECT: &str = "condition";

    async fn write(
        &mut self,
        writing: &Writing<'_>,
        report: &NodeReport,
    ) -> Result<Option<Instant>, ApiError> {
        let context = writing.context;
        let Some((node, Health { status, reason, message })) =
            context.node.get().zip(report.health())
        else {
            return Ok(None);
        };
        self.other_instance.check(&context.identity, owner(&node), "condition")?;
        let (stored, now) = (stored(&node), Timestamp::now());
        let is_same = [("status", status), ("reason", reason), ("message", &message)]
            .iter()
            .all(|(key, value)| stored[key] == *value);
        // The stored time counts, so that a restart writes nothing.
        let age = stored["lastHeartbeatTime"]
            .as_str()
            .and_then(|time| time.parse().ok())
            .map(|last| now.duration_since(last).unsigned_abs());
        if let Some(rest) = age.and_then(|age| self.interval.checked_sub(age)).filter(|_| is_same) {
            return Ok(Some(Instant::now() + rest));
        }
        let now = json!(format!("{now:.0}"));
        let transition =
            if stored["status"] == status { &stored["lastTransitionTime"] } else { &now };
        let condition = json!({
            "type": TYPE, "status": status, "reason": reason, "message": message,
            "lastHeartbeatTime": now, "lastTransitionTime": transition,
        });
        patch(writing, "set", condition).await?;
        Ok(Some(Instant::now() + self.interval))
    }
}
