//! This module writes the state of a claim's devices into the claim's status.

use k8s_openapi::jiff::Timestamp;
use kube::api::{GetParams, Patch, PatchParams};
use kube::core::Request;
use serde_json::{Map, Value, json};

use crate::client::{ApiClient, ApiError, claims_path};

const CONDITION: &str = "Ready";
/// These fields tie an entry of the status to a result of the allocation.
const KEYS: [&str; 4] = ["driver", "pool", "device", "shareID"];

/// The state of one allocated device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeviceState {
    /// The reason and the message of the condition `Ready`, if that is false.
    pub problem: Option<(&'static str, String)>,
    /// The entry's `data`, or null to leave that as it is.
    pub data: Value,
}

/// What has become of a status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StatusOutcome {
    /// The claim is gone, or needed no change.
    Unchanged,
    /// The server has stored the status.
    Stored,
    /// The server has dropped the status, because its feature gate is off.
    Dropped,
}

/// Brings the entries of `driver` up to date. `state` gets the pool and the name of each device.
/// Other drivers' entries stay, and so does whatever else other programs have put in ours.
pub async fn write_status(
    api: &ApiClient,
    (namespace, name, uid): (&str, &str, &str),
    driver: &str,
    state: impl Fn(&str, &str) -> Option<DeviceState>,
) -> Result<StatusOutcome, ApiError> {
    let claims = Request::new(claims_path(namespace));
    let claim = match api.json("read the claim", claims.get(name, &GetParams::default())).await {
        Ok(claim) if claim["metadata"]["uid"] == uid => claim,
        Ok(_) | Err(ApiError { code: Some(404), .. }) => return Ok(StatusOutcome::Unchanged),
        Err(error) => return Err(error),
    };
    let stored = claim["status"]["devices"].as_array().map_or(&[][..], Vec::as_slice);
    let results = claim["status"]["allocation"]["devices"]["results"].as_array();
    let mut entries = stored.to_vec();
    for result in results.into_iter().flatten().filter(|one| one["driver"] == driver) {
        let text = |key: &str| result[key].as_str().unwrap_or_default();
        let Some(state) = state(text("pool"), text("device")) else { continue };
        let is_same = |entry: &Value| KEYS.iter().all(|key| entry[key] == result[key]);
        let new = || {
            let keys =
                KEYS.iter().filter_map(|key| Some(((*key).to_owned(), result.get(key)?.clone())));
            Value::Object(Map::from_iter(keys))
        };
        update(find_or_add(&mut entries, is_same, new), state);
    }
    if entries == stored {
        return Ok(StatusOutcome::Unchanged);
    }
    // The patch replaces the whole list, so it must be of the version that was read.
    let version = &claim["metadata"]["resourceVersion"];
    let patch =
        json!({ "metadata": { "resourceVersion": version }, "status": { "devices": entries } });
    let request =
        claims.patch_subresource("status", name, &PatchParams::default(), &Patch::Merge(patch));
    let written = api.json("write a claim's status", request).await?;
    Ok(match written["status"]["devices"].is_null() {
        true => StatusOutcome::Dropped,
        false => StatusOutcome::Stored,
    })
}

fn update(entry: &mut Value, DeviceState { problem, data }: DeviceState) {
    let status = if problem.is_none() { "True" } else { "False" };
    let (reason, message) = problem.unwrap_or(("Prepared", String::new()));
    let mut conditions = entry["conditions"].as_array().cloned().unwrap_or_default();
    let ready = find_or_add(&mut conditions, |one| one["type"] == CONDITION, || Value::Null);
    let now = json!(format!("{:.0}", Timestamp::now()));
    let since = if ready["status"] == status { &ready["lastTransitionTime"] } else { &now };
    *ready = json!({
        "type": CONDITION, "status": status, "reason": reason, "message": message,
        "lastTransitionTime": since,
    });
    entry["conditions"] = conditions.into();
    if !data.is_null() {
        entry["data"] = data;
    }
}

fn find_or_add(
    items: &mut Vec<Value>,
    is_it: impl Fn(&Value) -> bool,
    new: impl FnOnce() -> Value,
) -> &mut Value {
    match items.iter().position(is_it) {
        Some(index) => &mut items[index],
        None => items.push_mut(new()),
    }
}
