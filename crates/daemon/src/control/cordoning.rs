//! This module carries out `cordon` and `uncordon`, and answers once the kubelet's lists reflect
//! them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use devplug_inventory::Cordon;
use devplug_sdk::{DeviceId, Fault};
use devplug_status::{BackendView, NodeSnapshot};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use tracing::info;

use super::protocol::{CordonChange, DeviceState, Target};
use crate::backends::ClearFaultsRequest;
use crate::daemon::Daemon;

/// `uncordon` waits this long for a backend that is busy in a call to clear its faults.
const CLEAR_FAULTS_TIMEOUT: Duration = Duration::from_secs(20);
/// A command waits this long for its change to reach the device lists.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn cordon(
    daemon: &Arc<Daemon>,
    target: &Target,
    reason: String,
) -> Result<CordonChange, String> {
    let (backend, device) = resolve(daemon, target, false)?;
    info!(backend, device, reason, "an admin cordoned a device");
    let cordon = Cordon::new(backend.clone(), device.clone(), reason, SystemTime::now());
    let change = record(daemon, backend, device, Some(cordon)).await;
    wait_until_published(daemon, change, None).await
}

pub(super) async fn uncordon(
    daemon: &Arc<Daemon>,
    target: &Target,
) -> Result<CordonChange, String> {
    let (backend, device) = resolve(daemon, target, true)?;
    let outcome = timeout(CLEAR_FAULTS_TIMEOUT, clear_faults(daemon, &backend, &device)).await;
    let outcome =
        outcome.map_err(|_| format!("backend {backend} is stuck in a call; try again"))?;
    let (faults, cleared_at) =
        outcome.map_or((Vec::new(), None), |(faults, at)| (faults, Some(at)));
    let change = record(daemon, backend, device, None).await;
    if change.was_cordoned {
        info!(backend = change.backend, device = change.device, "an admin uncordoned a device");
    }
    let cleared = faults.into_iter().map(|fault| fault.reason).collect();
    wait_until_published(daemon, CordonChange { cleared, ..change }, cleared_at).await
}

/// Returns the backend's name and the device ID that `target` refers to, if a command may change
/// its cordon.
fn resolve(
    daemon: &Daemon,
    target: &Target,
    is_uncordon: bool,
) -> Result<(String, String), String> {
    if !daemon.is_leader() {
        return Err("this daemon is not the leader; ask the one that is".to_owned());
    }
    let node = daemon.snapshot();
    let (backend, device) = node.find_for_cordon(
        &node.device_views(),
        &target.device,
        target.backend.as_deref(),
        is_uncordon,
    )?;
    let is_in_spec = |one: &Cordon| one.is_on(&backend, &device) && one.in_node_devices.is_some();
    if daemon.cordons.current().iter().any(is_in_spec) {
        let advice = "remove it from `spec.cordons` with `kubectl edit nodedevices`";
        return Err(format!("its cordon comes from the node's NodeDevices object; {advice}"));
    }
    Ok((backend, device))
}

async fn record(
    daemon: &Daemon,
    backend: String,
    device: String,
    new: Option<Cordon>,
) -> CordonChange {
    let was_cordoned = daemon.cordons.current().iter().any(|old| old.is_on(&backend, &device));
    let saved = daemon.cordons.set(&backend, &device, new).await;
    CordonChange { backend, device, was_cordoned, cleared: Vec::new(), saved, devices: Vec::new() }
}

/// Clears the faults of the device and of its parts.
async fn clear_faults(
    daemon: &Daemon,
    backend: &str,
    device: &str,
) -> Option<(Vec<Fault>, Instant)> {
    let parts =
        device_and_parts(&daemon.snapshot(), backend, device).into_iter().map(|outcome| outcome.id);
    let devices: Vec<DeviceId> =
        parts.chain([device.to_owned()]).flat_map(|id| id.parse()).collect();
    let requests = daemon.backends.fault_requests.borrow().get(backend)?.clone();
    let (done, outcome) = oneshot::channel();
    requests.send(ClearFaultsRequest { devices, done }).await.ok()?;
    outcome.await.ok()
}

/// Waits until the lists reflect the change, and until a scan has begun since `cleared_at`.
async fn wait_until_published(
    daemon: &Daemon,
    change: CordonChange,
    cleared_at: Option<Instant>,
) -> Result<CordonChange, String> {
    let is_current = |view: &BackendView| {
        let has_scanned = view.report.scanned >= cleared_at || view.report.down.is_some();
        Arc::ptr_eq(&view.cordons, &daemon.cordons.current()) && has_scanned
    };
    let mut views = daemon.backends.views.subscribe();
    let published = views.wait_for(|views| views.get(&change.backend).is_none_or(is_current));
    if timeout(PUBLISH_TIMEOUT, published).await.is_err() {
        return Err(
            "it is recorded, but has not reached the lists yet; see `devplugd status`".into()
        );
    }
    if !daemon.is_leader() {
        return Err("another daemon took over meanwhile; run this again".to_owned());
    }
    Ok(CordonChange {
        devices: device_and_parts(&daemon.snapshot(), &change.backend, &change.device),
        ..change
    })
}

/// Returns the state of the device and of its parts.
fn device_and_parts(node: &NodeSnapshot, backend: &str, device: &str) -> Vec<DeviceState> {
    let all = node.device_views();
    let views = all.iter().filter(|view| {
        let parent = view.device.and_then(|device| device.parent.as_ref());
        view.backend_name() == backend
            && (view.id == device || parent.is_some_and(|id| id.as_str() == device))
    });
    let explanations = views.map(|view| node.explain_device(view, None));
    explanations
        .map(|explanation| DeviceState {
            id: explanation.id,
            healthy: explanation.healthy,
            summary: explanation.summary,
        })
        .collect()
}
