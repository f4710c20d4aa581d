//! Has a backend prepare the devices of containers that are about to start.

use std::convert::Infallible;

use devplug_node::Preparation;
use devplug_sdk::{DeviceId, EditsRequest, PrepareRequest, ResourceName};
use devplug_worker::{Outage, Supervisor};
use tokio::sync::mpsc;
use tracing::info;

/// `taken` is what the last scan gave to each entry. After an outage the worker must be stopped.
pub(super) async fn prepare(
    supervisor: &mut Supervisor,
    taken: &[EditsRequest],
    Preparation { resource, devices, mut done }: Preparation,
) -> Result<(), Outage> {
    if done.is_closed() {
        return Ok(());
    }
    let outcome = tokio::select! {
        outcome = call(supervisor, taken, &resource, &devices) => outcome,
        () = done.closed() => return Err(Outage::Ended("nobody waits for its `prepare` any more".into())),
    };
    let _ = done.send(outcome.as_ref().map_or_else(|outage| Err(outage.to_string()), Clone::clone));
    outcome.map(drop)
}

/// Tells each container why it cannot start while the backend is down.
pub(super) async fn refuse(queue: &mut mpsc::Receiver<Preparation>, outage: &Outage) -> Infallible {
    while let Some(preparation) = queue.recv().await {
        let _ = preparation.done.send(Err(format!("its backend is down: {outage}")));
    }
    std::future::pending().await
}

/// One call for each entry that took some of the devices.
async fn call(
    supervisor: &mut Supervisor,
    taken: &[EditsRequest],
    resource: &ResourceName,
    devices: &[DeviceId],
) -> Result<Result<(), String>, Outage> {
    let entries = taken.iter().filter(|entry| entry.resource == *resource);
    if let Some(gone) = devices.iter().find(|id| !entries.clone().any(|e| e.devices.contains(id))) {
        return Ok(Err(format!("{gone} is gone")));
    }
    for entry in entries {
        let own = devices.iter().filter(|id| entry.devices.contains(id)).cloned().collect();
        let request = PrepareRequest {
            resource: resource.clone(),
            options: entry.options.clone(),
            devices: own,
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
