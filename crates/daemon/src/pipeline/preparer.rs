//! This module has a backend prepare the devices of containers that are about to start.

use std::collections::BTreeMap;
use std::convert::Infallible;

use devplug_inventory::{Entry, Offers};
use devplug_node::PreparationRequest;
use devplug_sdk::{DeviceId, Options, PrepareRequest, ResourceName};
use devplug_worker::{Outage, Supervisor};
use tokio::sync::mpsc;
use tracing::info;

/// Carries out one preparation. `assigned` has the entries and the offers of the last scan.
/// If this returns an outage, the caller must stop the worker.
pub(super) async fn prepare(
    supervisor: &mut Supervisor,
    assigned: (&[Entry], &Offers),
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
    (entries, offers): (&[Entry], &Offers),
    resource: &ResourceName,
    devices: &[DeviceId],
    options: Option<Options>,
) -> Result<Result<(), String>, Outage> {
    let mut by_entry: BTreeMap<usize, Vec<DeviceId>> = BTreeMap::new();
    for id in devices {
        match offers.find(id.as_str()).filter(|(_, offer)| offer.resource == *resource) {
            Some((entry, _)) => by_entry.entry(entry).or_default().push(id.clone()),
            None => return Ok(Err(format!("{id} is gone"))),
        }
    }
    for (entry, devices) in by_entry {
        let options = options.as_ref().unwrap_or(&entries[entry].options).clone();
        let request = PrepareRequest { resource: resource.clone(), options, devices };
        if let Err(error) = supervisor.prepare(request).await? {
            return Ok(Err(error.to_string()));
        }
    }
    info!(%resource, devices = Vec::from_iter(devices.iter().map(DeviceId::as_str)).join(","), "prepared");
    Ok(Ok(()))
}
