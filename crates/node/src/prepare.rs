//! This module asks a backend to prepare devices, for PreStartContainer or for a DRA claim. Unlike
//! admission, a preparation delays only the containers that need those devices.

use std::time::Duration;

use devplug_inventory::SlotId;
use devplug_sdk::{DeviceId, Options, ResourceName};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

/// The kubelet gives up after 30 s, and would then not show our reason for the failure.
const TIMEOUT: Duration = Duration::from_secs(28);

/// A front end sends its requests to a backend's pipeline through this channel.
pub type PreparationSender = mpsc::Sender<PreparationRequest>;

/// A request that a backend prepare the devices of a container that is about to start.
#[derive(Debug)]
pub struct PreparationRequest {
    /// The resource under which the devices were granted.
    pub resource: ResourceName,
    /// The devices to prepare. The container shares none of them.
    pub devices: Vec<DeviceId>,
    /// The options of a claim that has its own, in place of the entry's.
    pub options: Option<Options>,
    /// The channel for the outcome. Once it is closed, another daemon may let the container start,
    /// so the work must stop.
    pub done: oneshot::Sender<Result<(), String>>,
}

impl PreparationRequest {
    /// Asks `preparer` to prepare the devices of these slots, and waits for the outcome.
    pub async fn send_and_wait(
        preparer: &PreparationSender,
        resource: &ResourceName,
        slots: &[SlotId],
        options: Option<Options>,
    ) -> Result<(), String> {
        // Replicas are skipped, because a reset would disturb the device's other containers.
        let whole =
            slots.iter().filter(|slot| !slot.is_replica()).map(|slot| slot.as_str().parse());
        let devices = whole.collect::<Result<Vec<DeviceId>, _>>().map_err(|e| e.to_string())?;
        if devices.is_empty() {
            return Ok(());
        }
        let (done, outcome) = oneshot::channel();
        let exchange = async {
            // If the send fails, `done` is dropped and the next line fails too.
            let _ =
                preparer.send(Self { resource: resource.clone(), devices, options, done }).await;
            outcome.await.unwrap_or_else(|_| Err("the backend was stopped".to_owned()))
        };
        let late = |_| Err(format!("the backend did not finish within {TIMEOUT:?}"));
        timeout(TIMEOUT, exchange).await.unwrap_or_else(late)
    }
}
