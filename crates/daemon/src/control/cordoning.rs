//! Carries out `cordon` and `uncordon`, and answers once the kubelet's lists reflect them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use devplug_inventory::Cordon;
use devplug_sdk::{DeviceId, Fault};
use devplug_status::{BackendView, NodeSnapshot, some_of};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use tracing::info;

use super::protocol::{Change, Outcome, Target};
use crate::backends::ClearFaultsRequest;
use crate::daemon::Daemon;

/// How long a backend's call may keep its faults from being cleared.
const BUSY_LIMIT: Duration = Duration::from_secs(20);
const EFFECT_LIMIT: Duration = Duration::from_secs(5);

pub(super) async fn cordon(
    daemon: &Arc<Daemon>,
    target: &Target,
    reason: String,
) -> Result<Change, String> {
    let (backend, device) = resolve(daemon, target, false)?;
    info!(backend, device, reason, "an admin cordoned a device");
    let since = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let cordon = Cordon { backend: backend.clone(), device: device.clone(), reason, since };
    let change = record(daemon, backend, device, Some(cordon)).await;
    conclude(daemon, change, None).await
}

pub(super) async fn uncordon(daemon: &Arc<Daemon>, target: &Target) -> Result<Change, String> {
    let (backend, device) = resolve(daemon, target, true)?;
    let outcome = timeout(BUSY_LIMIT, clear_faults(daemon, &backend, &device)).await;
    let outcome =
        outcome.map_err(|_| format!("backend {backend} is stuck in a call; try again"))?;
    let (faults, cleared_at) =
        outcome.map_or((Vec::new(), None), |(faults, at)| (faults, Some(at)));
    let change = record(daemon, backend, device, None).await;
    if change.was_cordoned {
        info!(backend = change.backend, device = change.device, "an admin uncordoned a device");
    }
    let cleared = faults.into_iter().map(|fault| fault.reason).collect();
    conclude(daemon, Change { cleared, ..change }, cleared_at).await
}

/// The backend and the ID. A cordon is found although its device is gone.
fn resolve(daemon: &Daemon, target: &Target, is_lifting: bool) -> Result<(String, String), String> {
    if !daemon.is_leader() {
        return Err("this daemon does not serve; ask the one that does".to_owned());
    }
    let node = daemon.snapshot();
    let (all, name) = (node.device_views(), target.device.trim());
    let is_meant = |backend: &str| target.backend.as_deref().is_none_or(|meant| meant == backend);
    let cordoned = node.cordons.iter().map(|cordon| (&*cordon.backend, &*cordon.device));
    let parents = all
        .iter()
        .filter_map(|seen| Some((seen.backend_name(), seen.device?.parent.as_ref()?.as_str())));
    let mut found = Vec::from_iter(cordoned.chain(parents).filter(|(_, id)| *id == name));
    match node.find(&all, name) {
        Ok(seen) => found.extend(seen.iter().map(|seen| (seen.backend_name(), seen.id))),
        Err(error) if found.is_empty() => return Err(error),
        Err(_) => {}
    }
    found.retain(|(backend, _)| is_meant(backend));
    if found.iter().any(|(_, id)| *id == name) {
        found.retain(|(_, id)| *id == name);
    }
    let is_cordoned =
        |(backend, id): &(&str, &str)| node.cordons.iter().any(|c| c.is_on(backend, id));
    if is_lifting && found.iter().any(is_cordoned) {
        found.retain(is_cordoned);
    }
    found.sort();
    found.dedup();
    match found[..] {
        [(backend, id)] => Ok((backend.to_owned(), id.to_owned())),
        [] => {
            Err(format!("it is no device of backend {:?}", target.backend.as_deref().unwrap_or("")))
        }
        _ => {
            let names =
                Vec::from_iter(found.iter().map(|(backend, id)| format!("{id} of {backend}")));
            let names = some_of(names.iter().map(String::as_str));
            Err(format!("that may be {names}; give one ID, or --backend"))
        }
    }
}

async fn record(daemon: &Daemon, backend: String, device: String, new: Option<Cordon>) -> Change {
    let was_cordoned = daemon.cordons.current().iter().any(|old| old.is_on(&backend, &device));
    let saved = daemon.cordons.set(&backend, &device, new).await;
    Change { backend, device, was_cordoned, cleared: Vec::new(), saved, devices: Vec::new() }
}

/// Clears the faults of the device and of its parts.
async fn clear_faults(
    daemon: &Daemon,
    backend: &str,
    device: &str,
) -> Option<(Vec<Fault>, Instant)> {
    let parts = family(&daemon.snapshot(), backend, device).into_iter().map(|outcome| outcome.id);
    let devices: Vec<DeviceId> =
        parts.chain([device.to_owned()]).flat_map(|id| id.parse()).collect();
    let requests = daemon.backends.fault_requests.borrow().get(backend)?.clone();
    let (done, outcome) = oneshot::channel();
    requests.send(ClearFaultsRequest { devices, done }).await.ok()?;
    outcome.await.ok()
}

/// Waits for the lists, and for a scan after faults were `cleared_at`.
async fn conclude(
    daemon: &Daemon,
    change: Change,
    cleared_at: Option<Instant>,
) -> Result<Change, String> {
    let is_current = |view: &BackendView| {
        let has_scanned = view.report.scanned >= cleared_at || view.report.down.is_some();
        Arc::ptr_eq(&view.cordons, &daemon.cordons.current()) && has_scanned
    };
    let mut views = daemon.backends.views.subscribe();
    let effect = views.wait_for(|views| views.get(&change.backend).is_none_or(is_current));
    if timeout(EFFECT_LIMIT, effect).await.is_err() {
        return Err(
            "it is recorded, but has not reached the lists yet; see `devplugd status`".into()
        );
    }
    if !daemon.is_leader() {
        return Err("another daemon took over meanwhile; run this again".to_owned());
    }
    Ok(Change { devices: family(&daemon.snapshot(), &change.backend, &change.device), ..change })
}

/// The device and its parts.
fn family(node: &NodeSnapshot, backend: &str, device: &str) -> Vec<Outcome> {
    let all = node.device_views();
    let kin = all.iter().filter(|seen| {
        let parent = seen.device.and_then(|device| device.parent.as_ref());
        seen.backend_name() == backend
            && (seen.id == device || parent.is_some_and(|id| id.as_str() == device))
    });
    let stories = kin.map(|seen| node.explain_device(seen, None));
    stories
        .map(|story| Outcome { id: story.id, healthy: story.healthy, summary: story.summary })
        .collect()
}
