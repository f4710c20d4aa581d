//! This module has a backend prepare the devices of containers that are about to start.

use std::convert::Infallible;

use devplug_node::PreparationRequest;
use devplug_sdk::{DeviceId, ExtendedEditsRequest, Options, PrepareRequest, ResourceName};
use devplug_worker::{Outage, Supervisor};
use tokio::sync::mpsc;
use tracing::info;

/// Carries out one preparation. `assigned` has the devices that the last scan gave to each entry.
/// If this returns an outage, the caller must stop the worker.
pub(super) async fn prepare(
    supervisor: &mut Supervisor,
    assigned: &[ExtendedEditsRequest],
    PreparationRequest { resource, devices, options, mut done }: PreparationRequest,
) -> Result<(), Outage> {
    if done.is_closed() {
        return Ok(());
    }
    let outcome = tokio::select! {
        outcome = call(supervisor, assigned, &resource, &devices, options) => outcome,
        () = done.closed() => return Err(Outage::Ended("nobody waits for its `prepare` any more".into())),
    };
    let _ = done.send(outcome.as_ref().map_or_else(|outage| Err(outage.to_string()), Clone::clone));
    outcome.map(drop)
}

/// Tells each container why it cannot start while the backend is down.
pub(super) async fn refuse(
    queue: &mut mpsc::Receiver<PreparationRequest>,
    outage: &Outage,
) -> Infallible {
    while let Some(preparation) = queue.recv().await {
        let _ = preparation.done.send(Err(format!("its backend is down: {outage}")));
    }
    std::future::pending().await
}

/// Calls the backend's `prepare` once for each entry that took some of the devices.
async fn call(
    supervisor: &mut Supervisor,
    assigned: &[ExtendedEditsRequest],
    resource: &ResourceName,
    devices: &[DeviceId],
    options: Option<Options>,
) -> Result<Result<(), String>, Outage> {
    let entries =
        assigned.iter().map(|entry| &entry.request).filter(|entry| entry.resource == *resource);
    if let Some(gone) =
        devices.iter().find(|id| !entries.clone().any(|entry| entry.devices.contains(id)))
    {
        return Ok(Err(format!("{gone} is gone")));
    }
    // A device that a claim has with options of its own is in a later request too.
    let mut left = devices.to_vec();
    for entry in entries {
        let request = PrepareRequest {
            resource: resource.clone(),
            options: options.as_ref().unwrap_or(&entry.options).clone(),
            devices: left.extract_if(.., |id| entry.devices.contains(id)).collect(),
        };
        if !request.devices.is_empty()
            && let Err(error) = supervisor.prepare(request).await?
        {
            return Ok(Err(error.to_string()));
        }
    }
    info!(%resource, devices = Vec::from_iter(devices.iter().map(DeviceId::as_str)).join(","), "prepared");
    Ok(Ok(()))
}
